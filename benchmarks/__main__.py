"""Time a compiled value and gradient against the peers', and print Markdown tables.

README.md beside this file has the models and the method.

A first call starts from an empty kernel cache, and includes recording and compiling. It is that of
a contender's first form. MICROGRID_VECTOR_BITS=256 times microgrid with AVX-512 switched off.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .contenders import CONTENDERS, OURS, PEERS, READ
from .measure import REFERENCE
from .models import ALL_CASES, CASES

SAVED = Path("out/compiled.json")
Result = dict[str, Any]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--case", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--contender", default="", metavar="REGEX", help="only those that match")
    parser.add_argument("--all", action="store_true", help="each size in every dtype and order")
    parser.add_argument(
        "--keep-peers",
        action="store_true",
        help=f"reuse the peers' times in {SAVED}, and add those it lacks",
    )
    options = parser.parse_args()
    cases = matching(options.case, ALL_CASES if options.all else CASES, parser)
    names = matching(options.contender, CONTENDERS, parser)
    saved = json.loads(SAVED.read_text()) if SAVED.exists() else {}
    SAVED.parent.mkdir(exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MICROGRID_CACHE"] = folder
        list(run(folder, REFERENCE, cases))
        for name in names:
            keep = options.keep_peers and name != OURS
            kept = {case for case in saved if keep and "seconds" in saved[case].get(name, {})}
            for case, result in run(folder, name, [case for case in cases if case not in kept]):
                print(f"{name}, {case}: {cell(result) or '-'}", file=sys.stderr)
                saved.setdefault(case, {})[name] = result
                SAVED.write_text(json.dumps(saved, indent=1))

    table = {case: {name: saved[case][name] for name in names} for case in cases}
    report(table, names)
    if options.keep_peers:
        print(f"\nThe peers' times may come from an earlier run: see {SAVED}.")
    return int(any("failed" in result for line in table.values() for result in line.values()))


def matching(pattern: str, names: Iterable[str], parser: argparse.ArgumentParser) -> list[str]:
    try:
        found = [name for name in names if re.search(pattern, name)]
    except re.error as error:
        parser.error(f"{pattern!r} is not a regular expression: {error}")
    if not found:
        parser.error(f"{pattern!r} matches none of: {', '.join(names)}")
    return found


def run(folder: str, contender: str, cases: list[str]) -> Iterator[tuple[str, Result]]:
    """Each case's result as it comes. If the process dies, a new one takes the cases after that."""
    left = list(cases)
    while left:
        command = [sys.executable, "-m", "benchmarks.measure", folder, contender, *left]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                yield left.pop(0), json.loads(line)
        if left:
            yield left.pop(0), {"failed": True}


def report(table: dict[str, dict[str, Result]], names: list[str]) -> None:
    titles = [f"{name} (µs)" for name in names]
    print(row("case", *titles, f"fastest peer / {OURS}", f"{OURS} / {READ}"))
    print(row("---", *["--:"] * (len(names) + 2)))
    ratios = []
    for case, results in table.items():
        times = {name: result.get("seconds") for name, result in results.items()}
        ours, read = times.get(OURS), times.get(READ)
        peer = min(filter(None, map(times.get, PEERS)), default=None)
        print(row(case, *map(cell, results.values()), ratio(peer, ours), ratio(ours, read)))
        if peer and ours:
            ratios.append(peer / ours)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean {mean:.2f}x, worst {min(ratios):.2f}x, of {len(ratios)} case(s).")
    for name in names:
        if firsts := [line[name]["first"] for line in table.values() if "first" in line[name]]:
            mean = statistics.geometric_mean(firsts)
            print(
                f"First call of {name}: geometric mean {mean:.2f} s, longest {max(firsts):.2f} s."
            )
    if OURS in names:
        print("", row("case", "what was fused"), row("---", "---"), sep="\n")
        for case, results in table.items():
            print(row(case, results[OURS].get("fused", "failed")))


def cell(result: Result) -> str:
    if seconds := result.get("seconds"):
        return microseconds(seconds)
    return "failed" if "failed" in result else ""


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}x" if above and below else ""


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
