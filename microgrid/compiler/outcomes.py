"""The ways in which the compiler gives up, and leaves a call to the function itself."""

import enum


class Miss(enum.Enum):
    """Why a program gave no answer. A kernel returns the first two as bits of its status."""

    STALE = 1  # these numbers take another branch, or raise an error
    NONFINITE = 2  # a result came out as NaN or inf
    UNFIT = 4  # it was recorded for other arguments or state, and did not start
    UNTRACEABLE = 8  # it only picks out calls that could not be recorded


class Untraceable(BaseException):
    """The function must run as it is. Not an Exception, so that the user's code cannot catch it.

    The message is a clause that can follow "because".
    """
