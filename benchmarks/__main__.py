"""Time microgrid and its peers, each in a process of its own, and print a Markdown table."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .contenders import CONTENDERS, OURS
from .models import CASES

KEPT = Path("out/peers.json")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--case", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--contender", default="", metavar="REGEX", help="only those that match")
    parser.add_argument(
        "--keep-peers",
        action="store_true",
        help=f"reuse the peers' times in {KEPT}, and add those it lacks; delete it to start anew",
    )
    options = parser.parse_args()
    cases = matching(options.case, CASES, parser)
    names = matching(options.contender, CONTENDERS, parser)
    kept = json.loads(KEPT.read_text()) if options.keep_peers and KEPT.exists() else {}

    print(row("case", *(f"{name} (µs)" for name in names), f"fastest peer / {OURS}"))
    print(row("---", *["--:"] * (len(names) + 1)))
    ratios, failed = [], False
    for case in cases:
        times = {name: kept.get(case, {}).get(name) for name in names}
        cells = dict.fromkeys(names, "")
        for name in names:
            if CONTENDERS[name].form in CASES[case].model.forms:
                times[name] = seconds = times[name] or run(case, name)
                cells[name] = microseconds(seconds) if seconds else "failed"
                failed |= not seconds
        peers = {name: time for name, time in times.items() if time and CONTENDERS[name].peer}
        ratio = ""
        if peers and (ours := times.get(OURS)):
            ratios.append(min(peers.values()) / ours)
            ratio = f"{ratios[-1]:.2f}x"
        print(row(case, *cells.values(), ratio), flush=True)
        if options.keep_peers:
            kept.setdefault(case, {}).update(peers)
            KEPT.parent.mkdir(exist_ok=True)
            KEPT.write_text(json.dumps(kept, indent=1))
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean {mean:.2f}x, worst {min(ratios):.2f}x, of {len(ratios)} case(s).")
    if options.keep_peers:
        print(f"\nThe peers' times may come from an earlier run: see {KEPT}.")
    return int(failed)


def matching(pattern: str, names: Iterable[str], parser: argparse.ArgumentParser) -> list[str]:
    try:
        found = [name for name in names if re.search(pattern, name)]
    except re.error as error:
        parser.error(f"{pattern!r} is not a regular expression: {error}")
    if not found:
        parser.error(f"{pattern!r} matches none of: {', '.join(names)}")
    return found


def run(case: str, contender: str) -> float | None:
    """The seconds for a call, or None if the process failed, with its traceback on stderr."""
    command = [sys.executable, "-m", "benchmarks.measure", case, contender]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.split()[-1]) if done.returncode == 0 else None


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
