"""The ways in which the compiler gives up, and leaves a call to the function itself."""

import enum


class Miss(enum.Enum):
    """Why a program gave no answer. A kernel returns these as bits of its status."""

    STALE = 1  # these numbers take another branch, or raise an error
    NONFINITE = 2  # a result came out as NaN or inf
    UNFIT = 4  # it was recorded for other arguments or state, and did not start
    EXPIRED = 8  # it was meant for a number of calls, and those are over


class Untraceable(BaseException):
    """The function must run as it is. Not an Exception, so that the user's code cannot catch it."""
