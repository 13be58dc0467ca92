"""Time plain Python loops, compiled, against `jax.jit` with `lax.scan`. Prints a Markdown table."""

import argparse
import os
import statistics
import sys
import tempfile

from .__main__ import cell, matching, ratio, row, run
from .contenders import OURS
from .measure import REFERENCE
from .models import LOOPS

PEER = "jax.jit"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("--case", default="", metavar="REGEX", help="only the cases that match")
    cases = matching(parser.parse_args().case, [case.name for case in LOOPS], parser)
    print(row("case", f"{OURS} (µs)", f"{PEER} (µs)", f"{PEER} / {OURS}", "first call (s)"))
    print(row("---", *["--:"] * 4))
    ratios = []
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["MICROGRID_CACHE"] = folder  # so that the first call finds nothing built
            _, ours, theirs = (
                dict(run(folder, name, [case]))[case] for name in (REFERENCE, OURS, PEER)
            )
        times = theirs.get("seconds"), ours.get("seconds")
        first = f"{ours['first']:.1f}" if "first" in ours else ""
        print(row(case, cell(ours), cell(theirs), ratio(*times), first), flush=True)
        ratios += [times[0] / times[1]] if all(times) else []
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean {mean:.2f}x, worst {min(ratios):.2f}x, of {len(ratios)} case(s).")
    return int(len(ratios) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
