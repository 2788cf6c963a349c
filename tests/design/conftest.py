import numpy as np
import pandas as pd
import pytest

from statsmodels_agg.kinds.scan import extract

# A program of its own, which would run if it were imported for its doctests.
collect_ignore = ["oversized.py"]


@pytest.fixture
def people():
    rng, n = np.random.default_rng(1), 3000
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "age": rng.integers(18, 90, n),
            "a": rng.integers(2, size=n),
            "b": rng.integers(2, size=n),
            "k": rng.integers(1, 4, n),
            "g": rng.choice(list("pqr"), n),
            "t": rng.random(n) < 0.4,
            "s": rng.random(n) < 0.5,
            "id": rng.integers(50, size=n),
        }
    )
    return frame.assign(y=np.digitize(frame.x + 0.5 * frame.b + rng.logistic(size=n), [-1, 1]))


@pytest.fixture(params=["frame", "csv", "parquet", "chunks"])
def source(request, tmp_path, monkeypatch):
    """Turn a frame into each kind of source. All but the frame are read in chunks."""
    if request.param != "frame":
        pytest.importorskip("pyarrow")
        monkeypatch.setattr(extract, "SMALL_CELLS", 0)

    def convert(frame):
        if request.param in ("csv", "parquet"):
            getattr(frame, f"to_{request.param}")(path := tmp_path / f"rows.{request.param}", index=False)
            return path
        return frame if request.param == "frame" else [frame.iloc[i : i + 700] for i in range(0, len(frame), 700)]

    return convert
