"""`assert_gradients`: the checker run at many points, and a failure made small enough to paste."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from ..graph.operation import Array, Operand
from ..graph.tape import quietly
from ..transforms import gradients, trees
from ..transforms.gradients import Argnums, Function, checked_argnums, positions, require_function
from ..transforms.hosting import check_from_host, device_for
from ..transforms.trees import Tree
from .checking import SYMMETRIC, gradcheck, silently
from .conventions import Subject
from .points import MOST_SIZES, Point, resized, varied
from .problem import Problem, as_floats, as_leaf, copied
from .report import Report, listed
from .reproducing import LONG, reproduction

__tracebackhide__ = True  # pytest then shows the user's frames alone
_SCALES = -1, 0, 4, -4, 0.1, 30, -30, 1e-4, 1e3, -1e3, 1e6  # of the example, tried first
_NEAR_POINTS, _FAR_POINTS = 8, 20
_ENOUGH = 5  # decided points: fewer say too little to pass a test on
_SHRINKS = 60  # checks spent on each of the two ways to shrink
_SMALL, _LARGE = 0.01, 2  # between these multiples of the example, overflow is no excuse
_home_lock = threading.RLock()


def assert_gradients(
    f: Function,
    *args: Tree,
    grad: Function | None = None,
    backward: Function | None = None,
    argnums: Argnums | None = None,
) -> None:
    """Raise `AssertionError` unless `mg.gradcheck` agrees at `args` and at inputs like them.

    The differentiated arguments vary in sign and scale, and arrays vary in size where `f` accepts
    that. Any argument may be a Hypothesis strategy instead. Points outside the domain of `f` are
    skipped, and it is a failure if too few are left. The search is seeded, so each run is the same.
    """
    options = {"grad": grad, "backward": backward, "argnums": argnums}
    if device_for(f, args):
        return check_from_host(assert_gradients, f, args, **options)
    search = silently(lambda: _Search(f, args, options).run())
    if search.failure:
        point, report = search.failure
        caller = sys._getframe(1)
        code = reproduction(f, point, args, options, caller.f_globals | dict(caller.f_locals))
        raise AssertionError(f"{report}\n\nTo reproduce:\n\n{code}")
    if search.decided < min(_ENOUGH, search.tried):
        raise AssertionError(
            f"Too few points were decided: {search.decided} of {search.tried}. At the first of the "
            f"others: {search.undecided}\nPass a strategy that stays where f is defined and smooth."
        )


class _Search:
    """The points tried, and the simplest failure among them."""

    def __init__(self, f: Function, args: Point, options: dict[str, Any]) -> None:
        require_function(f)
        self.f, self.options = f, options
        self.drawn = [at for at, x in enumerate(args) if any(map(_is_strategy, trees.flatten(x)))]
        if self.drawn:
            self.chosen = positions(checked_argnums(options["argnums"] or 0), len(args))
        else:
            subject = self.subject(args)
            chosen = positions(subject.argnums, len(subject.args))
            self.chosen = [at - subject.first for at in chosen if at >= subject.first]
        self.varied = [at for at in self.chosen if at not in self.drawn]
        self.example = tuple(
            trees.transform(_varied, x) if at in self.varied else x for at, x in enumerate(args)
        )
        self.tried = self.decided = 0
        self.undecided = ""
        self.symmetric = False  # whether the gradient is for symmetric matrices only
        self.failure: tuple[Point, Report] | None = None

    def subject(self, point: Point) -> Subject:
        """The cost and the gradient function."""
        return Subject(self.f, point, **self.options)

    def run(self) -> _Search:
        """Try the example, its multiples, points near and far, and other sizes, until one fails."""
        if self.drawn:
            for near, count in (True, _NEAR_POINTS), (False, 2 * _FAR_POINTS):
                if not self.failure:
                    self.explore(near, count)
        elif not any(map(self.fails, self.points())):
            self.resize()
            return self
        if self.failure:
            self.simplify()
        return self

    def points(self) -> Iterator[Point]:
        """The example, and others of its shape."""
        yield self.example
        random, pick = np.random.default_rng(0), Random(0).choice

        def scaled(leaf: Operand, factor: float) -> Operand:
            # Zeros, the usual start for weights, are filled in first.
            values = leaf if np.any(leaf) else random.uniform(0.5, 1, np.shape(leaf))
            return as_leaf(np.multiply(values, factor) + 0.0, leaf)

        for factor in _SCALES:
            yield self.changed(self.example, partial(scaled, factor=factor))
        for near in [True] * _NEAR_POINTS + [False] * _FAR_POINTS:
            yield self.changed(self.example, partial(varied, pick=pick, near=near))

    def changed(self, point: Point, change: Callable[[Operand], Operand]) -> Point:
        """A point with each varied leaf changed. An object's lone numbers are its settings."""

        def leaf(old: Operand) -> Operand:
            if trees.is_object(old):
                return trees.transform(lambda x: leaf(x) if np.ndim(x) else x, old, objects=True)
            new = change(old)
            mirror = self.symmetric and np.ndim(old) == 2 and np.array_equal(old, old.T)
            return np.tril(new) + np.tril(new, -1).T if mirror else new

        return tuple(
            trees.transform(leaf, x) if at in self.varied else x for at, x in enumerate(point)
        )

    def resize(self) -> None:
        """Try other sizes. Where those are all free, the gradient must accept what `f` does.

        Elsewhere it may know better. An LSTM cell runs with a new state that is shorter than its
        old one, but its backward pass need not allow for that.
        """
        for point, free in islice(resized(self.example, lambda x: not self.excuse(x)), MOST_SIZES):
            pairs = zip(
                *(trees.leaves(x, objects=True) for x in (self.example, point)), strict=True
            )
            shapes = [(x.shape, y.shape) for (_, x), (_, y) in pairs if x is not y]
            note = "f takes other sizes than the example's, so here " + listed(
                [f"{old} became {new}" for old, new in dict.fromkeys(shapes)]
            )
            try:
                if free or self.fits(point):
                    self.fails(point)
            except (ValueError, IndexError, AssertionError) as error:
                if free:
                    self.failure = point, Report("fail", f"the gradient raised {error!r}.")
            if self.failure:
                report = self.failure[1]
                self.failure = point, replace(report, notes=(f"{note}.", *report.notes))
                return

    def fits(self, point: Point) -> bool:
        """Whether the gradients have the right shapes."""
        subject = self.subject(point)
        problem = Problem(subject.cost, subject.args, subject.argnums)
        claims = problem.claims(subject.grad(*copied(subject.args))) if subject.grad else []
        return all(each.value.shape == each.at.shape for each in claims)

    def explore(self, near: bool, count: int) -> None:
        """Let Hypothesis draw from the user's strategies to look for a failure, and shrink it."""
        import hypothesis
        from hypothesis import errors
        from hypothesis import strategies as st

        @st.composite
        def points(draw: st.DrawFn) -> Point:
            point = trees.transform(lambda x: draw(x) if _is_strategy(x) else x, self.example)
            change = partial(varied, pick=lambda options: draw(st.sampled_from(options)), near=near)
            return self.changed(point, change)

        budget = iter(range(_SHRINKS))

        def fails(point: Point) -> bool:
            return (not self.failure or next(budget, None) is not None) and self.fails(point)

        def find() -> None:
            phases = [hypothesis.Phase.generate, hypothesis.Phase.shrink]
            settings = hypothesis.settings(
                max_examples=count, database=None, deadline=None, phases=phases
            )
            # Once the budget is spent, nothing fails any more, which Hypothesis reports as flaky.
            with _temporary_home(), contextlib.suppress(errors.NoSuchExample, errors.Flaky):
                hypothesis.find(points(), fails, settings=settings, random=Random(0))

        # Hypothesis refuses a search inside the user's own `@given`, unless on another thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(copy_context().run, find).result()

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

    def excuse(self, point: Point) -> str | None:
        """Why a point is outside the domain of `f`, if it is."""
        try:
            subject = Subject(self.f, point, **self.options, choose=False)
            return None if _finite(subject.cost(*copied(subject.args))) else "f is NaN or infinite."
        except Exception as error:  # f may guard its domain with any exception
            return f"f raised {error!r}."

    def check(self, point: Point) -> Report | str:
        """The report on a point, or why there is no verdict."""
        given = point is self.example
        if not given and (excuse := self.excuse(point)):
            return excuse
        try:
            report = gradcheck(self.f, *point, **self.options)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            if given:
                raise
            return f"the gradient raised {error!r}."
        self.symmetric |= any(SYMMETRIC in note for note in report.notes)
        if report.verdict == "inconclusive":
            return str(report)
        if not report and not given and self.is_extreme(point) and self.overflows(point):
            return "the gradient overflows."
        return report

    def is_extreme(self, point: Point) -> bool:
        """Whether some argument is far from the example's size, or from 1 where it has none."""
        for at in self.chosen:
            leaves = trees.flatten(point[at], True)
            usual = [1] * len(leaves) if at in self.drawn else trees.flatten(self.example[at], True)
            for leaf, other in zip(leaves, usual, strict=True):
                if not _SMALL < _size(leaf) / (_size(other) or 1) < _LARGE:
                    return True
        return False

    def overflows(self, point: Point) -> bool:
        """Whether a failure is only an overflow, as in `exp(z) / (1 + exp(z))` at 800."""
        subject, log = self.subject(point), io.StringIO()
        grad = subject.grad or gradients.grad(subject.cost, subject.argnums)

        def logged() -> Tree:
            np.seterr(all="log")  # `quietly` confines both settings to this call
            np.seterrcall(log)
            return grad(*copied(subject.args))

        found, events = quietly(logged), log.getvalue()
        if not _finite(found):  # but the root or log of a negative number is a mistake
            return not re.search("invalid value encountered in (sqrt|log|power|arc)", events)
        return "overflow" in events

    def simplify(self) -> None:
        """Undo what the failure does not need, and drop digits, while the blame stays the same."""
        assert self.failure
        budget = 0 if self.symmetric else _SHRINKS  # a simpler matrix may not be symmetric
        for at in self.varied:
            for index, usual in enumerate(trees.flatten(self.example[at], True)[:_SHRINKS]):
                for change in _simplifications(np.asarray(usual)):
                    point, report = self.failure
                    leaves = trees.flatten(point[at], True)
                    simpler = as_leaf(change(np.asarray(leaves[index])), usual)
                    if not budget or np.array_equal(simpler, leaves[index]):
                        continue
                    budget -= 1
                    leaves[index] = simpler
                    point = (*point[:at], trees.refill(point[at], leaves, True), *point[at + 1 :])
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
    if trees.is_object(leaf):
        return leaf
    return float(leaf) if type(leaf) in (bool, int, float) else as_floats(leaf)


def _is_strategy(leaf: object) -> bool:
    """Hypothesis is not imported to find out."""
    module = sys.modules.get("hypothesis.strategies")
    return isinstance(leaf, getattr(module, "SearchStrategy", ()))


def _size(values: Operand) -> float:
    return float(np.max(abs(np.asarray(values)), initial=0))


def _finite(tree: Tree) -> bool:
    return all(np.all(np.isfinite(leaf)) for leaf in trees.flatten(tree, True))
