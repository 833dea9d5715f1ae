"""Errors that the user can fix. Each message names the cause and the remedy."""

from collections.abc import Sequence


class GdperfError(Exception):
    """The command line prints these as one line, with no traceback."""


class InputError(GdperfError, ValueError):
    """The data, a file or an option cannot be used as given."""


class DivergenceError(GdperfError, ValueError):
    """The learning rate is too large for the data.

    Attributes
    ----------
    losses : list of float
        The loss after each epoch that ran, as `loss_curve_` would have held it.
    """

    def __init__(self, message: str, losses: Sequence[float] = ()) -> None:
        super().__init__(message)
        self.losses = list(losses)


class TooLargeError(GdperfError, MemoryError):
    """The operation needs more memory than is free."""


class OverfittingWarning(UserWarning):
    """The solvers were compared on an unregularized fit, and a ridge predicts better."""
