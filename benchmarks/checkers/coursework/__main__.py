"""Check each exercise on several seeds, and print a Markdown table of the verdicts."""

import argparse

from . import exercises


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5, help="seeds for each exercise")
    parser.add_argument("--only", default="", help="the exercises whose names hold this")
    parser.add_argument("--show", action="store_true", help="print the reports that fall short")
    options = parser.parse_args()
    right, wrong, named = [], [], []
    for exercise in filter(lambda each: options.only in each.name, exercises()):
        for seed in range(options.seed, options.seed + options.count):
            if exercise.slip and not exercise.matters(seed):
                continue
            report = exercise.check(seed)
            (wrong if exercise.slip else right).append(report.verdict)
            lines = exercise.lines_named(report)
            named += [lines] if exercise.slip else []
            if options.show and not (any(lines[:1]) if exercise.slip else report):
                print(f"=== {exercise}, seed {seed}\n{report}")
    print(
        "| code | passed | failed | inconclusive | spoiled line named first | among those named |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    lines = sum(any(each[:1]) for each in named), sum(map(any, named))
    for title, verdicts, cells in ("right", right, "––"), ("one line spoiled", wrong, lines):
        counts = map(verdicts.count, ("pass", "fail", "inconclusive"))
        print("|", " | ".join(map(str, (title, *counts, *cells))), "|")


if __name__ == "__main__":
    main()
