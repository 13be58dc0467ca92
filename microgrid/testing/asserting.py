"""`assert_gradients`: the checker run at many points, and a failure made small enough to paste."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from ..graph.arrays import Array, Operand
from ..origins.quiet import quietly
from ..transforms import gradients, trees
from ..transforms.function import Argnums, Function, checked_argnums, positions, require_function
from ..transforms.trees import Tree
from .checking import gradcheck, silently
from .problem import as_floats, as_leaf, copied
from .report import Report
from .reproducing import LONG, reproduction

Point = tuple[Tree, ...]  # all the arguments of f
_SCALES = -1, 0, 4, -4, 0.1, 30, -30, 1e-4, 1e3, -1e3, 1e6  # of the example, tried first
_NEAR_POINTS, _FAR_POINTS = 8, 20
_ENOUGH = 5  # decided points: fewer say too little to pass a test on
_SHRINKS = 60  # checks spent on each of the two ways to shrink
_SMALL, _LARGE = 0.01, 2  # between these multiples of the example, overflow is no excuse
_home_lock = threading.RLock()


def assert_gradients(
    f: Function, *args: Tree, grad: Function | None = None, argnums: Argnums = 0
) -> None:
    """Raise `AssertionError` unless `mg.gradcheck` agrees at `args` and at inputs like them.

    The arguments at `argnums` vary in sign and scale, and keep their structure, shapes and dtypes.
    Any argument may be a Hypothesis strategy instead. Points outside the domain of `f` are skipped,
    and it is a failure if too few are left. The search is seeded, so each run is the same.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    search = _Search(f, args, grad, argnums)
    silently(search.run)
    if search.failure:
        point, report = search.failure
        caller = sys._getframe(1)
        code = reproduction(f, point, grad, argnums, caller.f_globals | dict(caller.f_locals))
        raise AssertionError(f"{report}\n\nTo reproduce:\n\n{code}")
    if search.decided < min(_ENOUGH, search.tried):
        raise AssertionError(
            f"Too few points were decided: {search.decided} of {search.tried}. At the first of the "
            f"others: {search.undecided}\nPass a strategy that stays where f is defined and smooth."
        )


class _Search:
    """The points tried, and the simplest failure among them."""

    def __init__(self, f: Function, args: Point, grad: Function | None, argnums: Argnums) -> None:
        from hypothesis.strategies import SearchStrategy

        require_function(f)
        self.f, self.grad, self.argnums = f, grad, checked_argnums(argnums)
        self.chosen = positions(self.argnums, len(args))
        self.drawn = {
            at
            for at, argument in enumerate(args)
            if not trees.is_table(argument)
            and any(isinstance(leaf, SearchStrategy) for leaf in trees.flatten(argument))
        }
        self.varied = [at for at in self.chosen if at not in self.drawn]
        self.example = tuple(
            trees.transform(_varied, argument) if at in self.varied else argument
            for at, argument in enumerate(args)
        )
        self.tried = self.decided = 0
        self.undecided = ""
        self.failure: tuple[Point, Report] | None = None

    def run(self) -> None:
        """Try the example, multiples of it, points near it and points far off, until one fails."""
        if self.drawn or not self.fails(self.example):
            for factor in () if self.drawn else _SCALES:
                if self.fails(self.scaled(factor)):
                    break
            for near, count in (True, _NEAR_POINTS), (False, _FAR_POINTS * (1 + bool(self.drawn))):
                if not self.failure:
                    self.explore(near, count)
        if self.failure:
            self.simplify()

    def scaled(self, factor: float) -> Point:
        """The example times `factor`. Zeros, the usual start for weights, are filled in first."""
        random = np.random.default_rng(0)

        def scale(leaf: Operand) -> Operand:
            values = leaf if np.any(leaf) else random.uniform(0.5, 1, np.shape(leaf))
            return as_leaf(np.multiply(values, factor) + 0.0, leaf)

        return tuple(
            trees.transform(scale, argument) if at in self.varied else argument
            for at, argument in enumerate(self.example)
        )

    def explore(self, near: bool, count: int) -> None:
        """Let Hypothesis look for a failure, and shrink it."""
        import hypothesis
        from hypothesis import errors
        from hypothesis import strategies as st

        from .strategies import like

        @st.composite
        def points(draw: st.DrawFn) -> Point:
            def fill(leaf: Operand) -> Operand:
                return draw(leaf) if isinstance(leaf, st.SearchStrategy) else leaf

            point = list(self.example)
            for at in sorted(self.drawn):
                point[at] = trees.transform(fill, point[at])
            for at in self.varied:
                point[at] = draw(like(point[at], near=near))
            return tuple(point)

        budget = iter(range(_SHRINKS))

        def fails(point: Point) -> bool:
            return (not self.failure or next(budget, None) is not None) and self.fails(point)

        phases = [hypothesis.Phase.generate, hypothesis.Phase.shrink]
        settings = hypothesis.settings(
            max_examples=count, database=None, deadline=None, phases=phases
        )
        # Once the budget is spent, nothing fails any more, which Hypothesis reports as flaky.
        with _temporary_home(), contextlib.suppress(errors.NoSuchExample, errors.Flaky):
            hypothesis.find(points(), fails, settings=settings, random=Random(0))

    def fails(self, point: Point) -> bool:
        """Check one point, and keep count."""
        self.tried += 1
        report = self.check(point)
        if isinstance(report, str):
            self.undecided = self.undecided or report
            return False
        self.decided += 1
        if not report:
            self.failure = point, report
        return not report

    def check(self, point: Point) -> Report | str:
        """The report on a point, or why there is no verdict."""
        given = point is self.example
        if not given:
            try:
                if not _finite(self.f(*copied(point))):
                    return "f is NaN or infinite."
            except Exception as error:  # f may guard its domain with any exception
                return f"f raised {error!r}."
        try:
            report = gradcheck(self.f, *point, grad=self.grad, argnums=self.argnums)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            if given:
                raise
            return f"the gradient raised {error!r}."
        if report.verdict == "inconclusive":
            return str(report)
        if not report and not given and self.is_extreme(point) and self.overflows(point):
            return "the gradient overflows."
        return report

    def is_extreme(self, point: Point) -> bool:
        """Whether some argument is far from the example's size, or from 1 where it has none."""
        for at in self.chosen:
            leaves = trees.flatten(point[at])
            usual = [1] * len(leaves) if at in self.drawn else trees.flatten(self.example[at])
            for leaf, other in zip(leaves, usual, strict=True):
                if not _SMALL < _size(leaf) / (_size(other) or 1) < _LARGE:
                    return True
        return False

    def overflows(self, point: Point) -> bool:
        """Whether a failure is only an overflow, as in `exp(z) / (1 + exp(z))` at 800."""
        ours, log = gradients.grad(self.f, self.argnums), io.StringIO()

        def logged() -> Tree:
            np.seterr(all="log")  # `quietly` confines both settings to this call
            np.seterrcall(log)
            return (self.grad or ours)(*copied(point))

        found, events = quietly(logged), log.getvalue()
        if not _finite(found):  # but the root or log of a negative number is a mistake
            return not re.search("invalid value encountered in (sqrt|log|power|arc)", events)
        return "overflow" in events

    def simplify(self) -> None:
        """Undo what the failure does not need, and drop digits, while the blame stays the same."""
        assert self.failure
        budget = _SHRINKS
        for at in self.varied:
            for index, usual in enumerate(trees.flatten(self.example[at])[:_SHRINKS]):
                for change in _simplifications(np.asarray(usual)):
                    point, report = self.failure
                    leaves = trees.flatten(point[at])
                    simpler = as_leaf(change(np.asarray(leaves[index])), usual)
                    if not budget or np.array_equal(simpler, leaves[index]):
                        continue
                    budget -= 1
                    leaves[index] = simpler
                    point = (*point[:at], trees.refill(point[at], leaves), *point[at + 1 :])
                    new = self.check(point)
                    if not isinstance(new, str) and not new and new.blame == report.blame:
                        self.failure = point, new


@contextlib.contextmanager
def _temporary_home() -> Iterator[None]:
    """Hypothesis writes caches to ./.hypothesis even when it has no database."""
    from hypothesis import configuration

    with _home_lock, tempfile.TemporaryDirectory() as folder:
        before = getattr(configuration, "__hypothesis_home_directory", None)
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(before)


def _simplifications(usual: Array) -> Iterator[Callable[[Array], Array]]:
    """Ways to make a failing leaf simpler: one value throughout, the example's, fewer digits."""
    if usual.size > LONG:
        for pick in np.min, np.max:
            yield lambda x, pick=pick: np.full_like(x, pick(x))  # type: ignore[misc]
    else:
        yield lambda x: usual
        order = np.arange(usual.size).reshape(usual.shape)
        for part in np.array_split(order.ravel(), min(usual.size, 8) or 1):
            yield lambda x, part=part: np.where(np.isin(order, part), usual, x)  # type: ignore[misc]
    for digits in 4, 2, 1:
        yield np.vectorize(lambda entry, digits=digits: float(f"{entry:.{digits}g}"), "d")


def _varied(leaf: Operand) -> Operand:
    """Integers are differentiated as floats, so they vary as floats."""
    return float(leaf) if type(leaf) in (bool, int, float) else as_floats(leaf)


def _size(values: Operand) -> float:
    return float(np.max(abs(np.asarray(values)), initial=0))


def _finite(tree: Tree) -> bool:
    return all(np.all(np.isfinite(leaf)) for leaf in trees.flatten(tree))
