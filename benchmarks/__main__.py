"""``python -m benchmarks [TABLE ...]`` prints the speed tables of the manual."""

import os

# Hosts pin these to protect old OpenBLAS builds, which would deny the peers their best kernels. They are read when
# NumPy is first imported.
for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(setting, None)

from benchmarks.speed import main  # noqa: E402

main()
