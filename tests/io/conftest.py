from tests.kinds.sources.conftest import assert_same_fit, chunked, either_path, survey  # noqa: F401
