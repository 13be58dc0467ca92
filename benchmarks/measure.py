"""Check and time one contender on some cases, and print a line of JSON for each.

`python -m benchmarks.measure FOLDER CONTENDER CASE...` is the process that the suite starts for
each contender. The contender "reference" runs first, and saves the right answers in `FOLDER`.
"""

import json
import sys
import time
import timeit
import traceback
from contextlib import redirect_stdout
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .case import Case
from .contenders import CONTENDERS, OURS, READ, Call, jax_call
from .models import BY_NAME

REFERENCE = "reference"
SECONDS = 0.25
BATCH_SECONDS = 0.01
TOLERANCE = {"float64": 1e-10, "float32": 1e-3}  # of each result's largest entry


def best_time(call: Call) -> float:
    """The seconds for one call, in the fastest batch. Sizing the batch is the warm-up."""
    timer, calls = timeit.Timer(call), 1
    while min(timer.repeat(2, calls)) < BATCH_SECONDS:
        calls *= 2
    batches = timer.repeat(3, calls)
    while sum(batches) < SECONDS:
        batches.append(timer.timeit(calls))
    return min(batches) / calls


def save_reference(case: Case, answers: Path) -> dict[str, Any]:
    """Save what JAX gives for the textbook form, with the case's numbers widened to float64."""
    params, data = (
        [each.astype(np.float64) if each.dtype.kind == "f" else each for each in group]
        for group in case.inputs()
    )
    (form,) = case.model.forms.get(REFERENCE, [case.model.textbook])  # JAX would unroll a loop
    value, gradients = jax_call(form, params, data)()
    np.savez(answers, value, *gradients)
    return {}


def check(result: Any, answers: Path, dtype: str) -> None:
    """Raise unless the value and every gradient match the reference, in the case's dtype."""
    with np.load(answers) as expected:
        for found, wanted in zip([result[0], *result[1]], expected.values(), strict=True):
            found, wanted = np.asarray(found).ravel(), wanted.ravel()
            margin = TOLERANCE[dtype] * np.max(np.abs(wanted))
            np.testing.assert_allclose(
                found, wanted.astype(dtype), rtol=0, atol=margin, equal_nan=False, strict=True
            )


def measure(case: Case, contender: str, answers: Path) -> dict[str, Any]:
    """The seconds for a call of the contender's fastest form, and what microgrid fused."""
    if contender == REFERENCE:
        return save_reference(case, answers)
    if contender == READ:
        return {"seconds": min(map(best_time, CONTENDERS[READ](case)), default=None)}
    times, notes = [], {}
    for call in CONTENDERS[contender](case):
        start = time.perf_counter()
        first = call()
        notes.setdefault("first", time.perf_counter() - start)
        check(first, answers, case.dtype)
        times.append(best_time(call))
        check(call(), answers, case.dtype)  # later calls may take another path than the first
        if contender == OURS:
            notes["fused"] = first_comment(call.func.source)
    return {"seconds": min(times, default=None), **notes}


def first_comment(source: str) -> str:
    """The first run of comment lines, as one line."""
    lines = dropwhile(lambda line: not line.startswith("#"), map(str.strip, source.splitlines()))
    return " ".join(line.lstrip("# ") for line in takewhile(lambda line: line[:1] == "#", lines))


def main(folder: str, contender: str, *cases: str) -> None:
    for name in cases:
        try:
            with redirect_stdout(sys.stderr):
                result = measure(BY_NAME[name], contender, Path(folder, f"{name}.npz"))
        except Exception:
            traceback.print_exc()
            result = {"failed": True}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
