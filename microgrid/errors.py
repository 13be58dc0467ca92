"""The errors and the one warning. Each error is also the built-in that fits."""

from contextvars import ContextVar
from typing import Any

# Those made while a transform calls the user's function, which may catch them and carry on.
refusals: ContextVar[list[Exception] | None] = ContextVar("refusals", default=None)


def as_refusal(error: Exception) -> Exception:
    """`error`, noted as one that plain numbers would not have caused."""
    if (made := refusals.get()) is not None:
        made.append(error)
    return error


class MicrogridError(Exception):
    """The base of every error that microgrid raises."""


class InputError(MicrogridError, ValueError):
    """A shape or a value that does not fit."""


class UnsupportedError(MicrogridError, TypeError):
    """A type or a call that microgrid cannot follow."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        as_refusal(self)


class OutOfRangeError(InputError, IndexError):
    """An index or an axis outside an array."""


class DivergenceError(InputError):
    """Descent blew up. `descent` holds the costs until then, and the params at the last of them."""

    descent: Any


class NonFiniteWarning(RuntimeWarning):
    """A value or a gradient came out as NaN or inf."""
