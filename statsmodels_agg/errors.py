"""The errors and the warning that callers may want to catch."""

import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

from statsmodels.tools.sm_exceptions import PerfectSeparationError

_PACKAGE = os.path.dirname(__file__) + os.sep


class EstimationError(ValueError):
    """The data do not determine the parameters of this model."""


class CollinearityError(EstimationError):
    """Some columns are linear combinations of others."""


class SeparationError(EstimationError, PerfectSeparationError):
    """The likelihood keeps rising as some parameters grow, so no finite estimate exists.

    Attributes
    ----------
    parameters : tuple of str
        The parameters that grow without bound.
    supremum : float
        The value that the log-likelihood approaches.
    """

    def __init__(self, message: str, parameters: tuple[str, ...] = (), supremum: float = float("nan")) -> None:
        super().__init__(message)
        self.parameters = parameters
        self.supremum = supremum

    def without_other_fits(self) -> "SeparationError":
        """Return the error without its advice to penalise or reduce the bias, for a model that can do neither."""
        return SeparationError(
            str(self).partition(", or use fit(")[0].rstrip(".") + ".", self.parameters, self.supremum
        )


class UnsupportedError(ValueError):
    """The request has no valid answer for this model or kind of data."""


class ModelWarning(UserWarning):
    """Something about the data or the fit that the user should know."""


def user_frame() -> tuple[FrameType, int]:
    """Return the nearest calling frame outside this package, and how many frames above the caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning] = ModelWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    warnings.warn(message, category, stacklevel=user_frame()[1] + 1)


def listing(items: Iterable[Any], limit: int = 8) -> str:
    """Name the first few items, for a message."""
    names = [repr(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
