"""Check each exercise on several seeds, and print a Markdown table of the verdicts.

The exercises were written for this benchmark, in the shapes of well-known courses. Those in
`held_out.py` guided the checker only by their totals, and have rows of their own. `gradcheck` gets
each exercise as it is, and with each slip that changes a gradient at that seed. `assert_gradients`
gets the right code, and its slowest run is given in seconds of processor time.
"""

import argparse
import time
from collections import Counter, defaultdict

from . import exercises

COLUMNS = "pass", "fail", "inconclusive", "spoiled line first", "among the lines"


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5, help="seeds for each exercise")
    parser.add_argument("--only", default="", help="the exercises whose name or file holds this")
    parser.add_argument("--right", action="store_true", help="leave out the spoiled code")
    parser.add_argument("--show", action="store_true", help="print the reports that fall short")
    options = parser.parse_args()
    rows, slowest = defaultdict(Counter), (0.0, "")
    for exercise in exercises():
        if options.only not in exercise.name + exercise.path.stem:
            continue
        group = "held out" if exercise.path.stem == "held_out" else "tuned on"
        for seed in range(options.seed, options.seed + options.count):
            if exercise.slip and (options.right or not exercise.matters(seed)):
                continue
            report = exercise.check(seed)
            if exercise.slip:
                lines = exercise.lines_named(report)
                counts = report.verdict, *COLUMNS[3:4] * any(lines[:1]), *COLUMNS[4:] * any(lines)
                rows[group, "one line spoiled"].update(counts)
                good = any(lines[:1])
            else:
                start = time.process_time()
                verdict = exercise.holds_everywhere(seed)
                slowest = max(slowest, (time.process_time() - start, exercise.name))
                rows[group, "right"][report.verdict] += 1
                rows[group, "right, by `assert_gradients`"][verdict] += 1
                good = report and verdict == "pass"
            if options.show and not good:
                print(f"=== {exercise}, seed {seed}\n{report}", flush=True)
    print("| exercises | code |", " | ".join(COLUMNS), "|\n|---|---|" + "--:|" * len(COLUMNS))
    for titles, counts in rows.items():
        cells = [str(counts[each]) for each in COLUMNS]
        print(
            "|",
            " | ".join([*titles, *(cells if "spoiled" in titles[1] else [*cells[:3], "–", "–"])]),
            "|",
        )
    print(f"\nThe slowest assert_gradients took {slowest[0]:.1f} s, on {slowest[1]}.")


if __name__ == "__main__":
    main()
