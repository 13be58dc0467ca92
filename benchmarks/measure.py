"""Check and time one contender on one case, and print the seconds for a call.

`python -m benchmarks.measure CASE CONTENDER` is the process that the suite starts for each cell.
"""

import sys
import timeit
from typing import Any

import numpy as np

from .case import Case
from .contenders import CONTENDERS, Call, Contender
from .models import CASES

BATCHES = 7
BATCH_SECONDS = 0.05
TOLERANCE = {"float64": 1e-10, "float32": 1e-3}  # of each result's largest entry


def measure(case: Case, contender: Contender) -> float:
    """The seconds for one call of the contender's fastest form."""
    params, data = case.inputs()
    expected = case.model.reference(*map(_widened, (*params, *data)))
    if contender.peer:
        params, data = ([case.model.peer_layout(x)[()] for x in group] for group in (params, data))
    times = []
    for form in case.model.forms[contender.form]:
        call = contender.prepare(form, params, data)
        check(call(), expected, case.dtype)
        times.append(best_time(call))
        check(call(), expected, case.dtype)  # later calls may take another path than the first
    return min(times)


def check(result: Any, expected: Any, dtype: str) -> None:
    """Raise unless the value and every gradient match the reference, in the case's dtype."""
    for found, wanted in zip([result[0], *result[1]], [expected[0], *expected[1]], strict=True):
        found, wanted = np.asarray(found).ravel(), np.ravel(wanted)
        margin = TOLERANCE[dtype] * np.max(np.abs(wanted))
        np.testing.assert_allclose(
            found, wanted.astype(dtype), rtol=0, atol=margin, equal_nan=False, strict=True
        )


def best_time(call: Call) -> float:
    """The seconds for one call, in the fastest batch. Sizing the batch is the warm-up."""
    timer, calls = timeit.Timer(call), 1
    while min(timer.repeat(2, calls)) < BATCH_SECONDS:
        calls *= 2
    return min(timer.repeat(BATCHES, calls)) / calls


def _widened(value: Any) -> Any:
    return value.astype(np.float64, copy=False) if value.dtype.kind == "f" else value


if __name__ == "__main__":
    print(measure(CASES[sys.argv[1]], CONTENDERS[sys.argv[2]]))
