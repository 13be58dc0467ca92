"""Run right and planted-wrong gradients through each checker, and print a Markdown table.

Cases. Each is a random NumPy function of 3 to 8 named steps on matrices of up to 6 by 6: products,
broadcasts, sums, means, tanh, sigmoid, exp, log, ReLU and powers, with some nodes used twice. Half
the inputs are scaled by 1e-6 to 1e6, and half the results by 1e-8 to 1e8, which is hard on any
checker with a fixed step. The backward pass is generated as text, without microgrid, and runs in
the case's dtype.

Bugs. One step gets one of twelve, in equal numbers, and the error flows on: a flipped sign, a
factor of m, 2 or 1.0005, a transpose, a wrong axis, one wrong entry or slice, zeros, a missing
factor or branch, or NaN. The truth is a complex-step derivative in long double. A bug counts if an
input's gradient has the wrong shape, is not finite, or is off by more than both 1e-4 of its largest
true entry and ten times the right pass's rounding error. Any other bug, or one that makes NumPy
raise, is drawn again.

Peers. Each runs at its defaults in its own process, on the same NumPy functions. They take the
inputs' gradients only, while microgrid also gets the intermediates'.

    pytorch  torch.autograd.gradcheck on a custom Function
    jax      jax.test_util.check_grads(order=1, modes=["rev"]) on a custom_vjp, with float64 enabled
    scipy    scipy.optimize.check_grad. It passes at a distance of up to 1e-5 of the gradient's norm

Scores. A false alarm fails a right gradient, and a false pass passes a wrong one. A wrong gradient
that is called inconclusive counts against the blame. The peers always decide, and name no step.
"""

import argparse
import multiprocessing
import sys

from .cases import DTYPES, Case, generate
from .contenders import CONTENDERS, Outcome, run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checkers", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=360, help="right cases, and as many wrong")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--show", action="store_true", help="print the cases microgrid gets wrong")
    options = parser.parse_args()
    cases = generate(options.seed, options.count)

    results = {}
    for name in options.only:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            results[name] = list(zip(cases, process.apply(run, (name, cases)), strict=True))
    for name, pairs in results.items():
        for case, outcome in pairs:
            if outcome.verdict == "crash" or (
                options.show and name == "microgrid" and not is_right(case, outcome)
            ):
                show(name, case, outcome)

    print("| checker | dtype | false alarms | false passes | inconclusive | right step blamed |")
    print("|---|---|--:|--:|--:|--:|")
    for name, pairs in results.items():
        for dtype in DTYPES:
            cells = score([(case, outcome) for case, outcome in pairs if case.dtype == dtype])
            print("|", " | ".join([name, dtype, *cells]), "|")
    return any(outcome.verdict == "crash" for pairs in results.values() for _, outcome in pairs)


def is_right(case: Case, outcome: Outcome) -> bool:
    return (outcome.verdict, outcome.blame) == ("fail" if case.bug else "pass", case.wrong_step)


def score(pairs: list[tuple[Case, Outcome]]) -> list[str]:
    blames = any(outcome.blame for _, outcome in pairs)
    return [
        share([outcome.verdict == "fail" for case, outcome in pairs if not case.bug]),
        share([outcome.verdict == "pass" for case, outcome in pairs if case.bug]),
        share([outcome.verdict == "inconclusive" for _, outcome in pairs]),
        share([is_right(case, outcome) for case, outcome in pairs if case.bug]) if blames else "–",
    ]


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} / {len(flags)}"


def show(name: str, case: Case, outcome: Outcome) -> None:
    truth = f"{case.bug} in {case.wrong_step}" if case.bug else "right"
    print(f"=== {case.label}, {case.dtype}, {truth}. {name}: {outcome.verdict}, {outcome.blame}")
    for argument, value in case.arguments.items():
        print(f"{argument} = np.array({value.tolist()}, np.{case.dtype})")
    print(case.source, outcome.report, "", sep="\n")


if __name__ == "__main__":
    sys.exit(main())
