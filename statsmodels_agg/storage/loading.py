"""Reading a saved summary."""

import os
from pathlib import Path

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.archive import NewerFormatError, read_archive
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.kinds.summary import Summary


def load(path: str | os.PathLike[str]) -> Summary:
    """Read a summary written by its `save` method.

    Nothing in the file is evaluated or imported. A model takes its expressions from the formula that it is given, and
    only their levels, contrasts and learnt constants from the file.

    Raises
    ------
    ValueError
        If the file is damaged, is no summary, or comes from a newer version.

    Examples
    --------
    >>> import tempfile
    >>> import statsmodels.api as sm
    >>> import statsmodels_agg as sma
    >>> votes = sm.datasets.anes96.load_pandas().data
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sma.histogram("PID ~ age", votes, bins=8).save(f"{folder}/votes.sma")
    ...     loaded = sma.load(f"{folder}/votes.sma")
    >>> sma.formula.ologit("PID ~ age", loaded).fit().nobs == 944
    True
    """
    name = repr(os.fspath(path))
    kinds = {kind.kind: kind for kind in Summary.__subclasses__() if hasattr(kind, "kind")}
    with open(Path(path).expanduser(), "rb") as file:
        try:
            contents = read_archive(file)
            if contents["kind"] not in kinds:
                raise ValueError(f"its kind is {contents['kind']!r}")
            return kinds[contents["kind"]].from_state(Header.from_state(contents["header"]), contents["state"])
        except NewerFormatError as error:
            raise UnsupportedError(f"{name} {error}") from None
        # Damage can surface as nearly any exception, from the zip reader to a kind's own checks.
        except Exception as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(f"{name} is damaged, or is not a saved summary: {cause}.") from error
