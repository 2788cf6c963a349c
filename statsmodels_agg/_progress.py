"""Progress bars for long work."""

from collections.abc import Iterable
from typing import Any

_DELAY_SECONDS = 2.0


def progress_bar(
    items: Iterable[Any] | None = None, *, label: str, unit: str, total: float | None = None, show: bool | None = None
) -> Any:
    """Return a tqdm bar on stderr. With `show=None` it appears only once the work has proved slow."""
    from tqdm import tqdm

    delay = 0.0 if show else _DELAY_SECONDS
    return tqdm(items, desc=label, unit=unit, total=total, delay=delay, disable=show is False, leave=False)
