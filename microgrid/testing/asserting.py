"""`assert_gradients`: the checker run at many points, and a failure made small enough to paste.

The example gets the whole of `gradcheck`. Each other point gets the cheapest evidence that will do:
one directional difference, or else the quick checker. `gradcheck` must confirm any failure.
"""

from __future__ import annotations

import contextlib
import copy
import io
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from random import Random

import numpy as np

from ..graph.operation import Array, Operand
from ..graph.tape import quietly
from ..transforms import trees
from ..transforms.gradients import Argnums, Function, positions, require_function
from ..transforms.hosting import check_from_host, device_for
from ..transforms.trees import Tree
from .arguments import as_floats, as_leaf, changed_at, copied
from .checking import COST_LAST, IGNORED, SYMMETRIC, check_subject, gradcheck, silently
from .conventions import Subject
from .guards import taken_over
from .points import MOST_SIZES, Point, resized, varied
from .problem import Problem
from .report import GUARDED, Report, listed
from .reproducing import LONG, reproduction
from .verdicts import Checker

__tracebackhide__ = True  # pytest then shows the user's frames alone
_SCALES = -1, 0, 4, -4, 0.1, 30, -30, 1e-4, 1e3, -1e3, 1e6  # of the example, tried first
_NEAR_POINTS, _FAR_POINTS = 8, 20
_ENOUGH = 5  # decided points: fewer say too little to pass a test on
_SHRINKS = 30  # checks spent on making a failure simpler
_SMALL, _LARGE = 0.01, 2  # between these multiples of the example, overflow is no excuse
_home_lock = threading.RLock()


def assert_gradients(
    f: Function,
    *args: Tree,
    grad: Function | None = None,
    backward: Function | None = None,
    argnums: Argnums | None = None,
    require: Sequence[str] = (),
    averaged: bool = False,
) -> None:
    """Raise `AssertionError` unless `mg.gradcheck` agrees at `args` and at inputs like them.

    The differentiated arguments vary in sign and scale, and arrays vary in size where `f` accepts
    that. Any argument may be a Hypothesis strategy instead. Points outside the domain of `f` are
    skipped, and it is a failure if too few are left. The search is seeded, so each run is the same.
    """
    options = {"grad": grad, "backward": backward, "argnums": argnums, "averaged": averaged}
    if device_for(f, args):
        return check_from_host(assert_gradients, f, args, **options, require=require)
    search = silently(lambda: _Search(f, args, options, require).run())
    if search.failure:
        point, report = search.failure
        caller = sys._getframe(1)
        scope = caller.f_globals | dict(caller.f_locals)
        code = reproduction(f, point, args, options | {"require": require}, scope)
        raise AssertionError(f"{report}\n\nTo reproduce:\n\n{code}")
    if search.decided < min(_ENOUGH, search.tried):
        raise AssertionError(
            f"Too few points were decided: {search.decided} of {search.tried}. At the first of the "
            f"others: {search.undecided}\nPass a strategy that stays where f is defined and smooth."
        )


class _Search:
    """The points tried, and the simplest failure among them."""

    def __init__(self, f: Function, args: Point, options: dict, require: Sequence[str]) -> None:
        require_function(f)
        self.tried = self.decided = 0
        self.undecided = ""
        self.symmetric = False  # whether the gradient is for symmetric matrices only
        self.failure: tuple[Point, Report] | None = None
        self.gradcheck = partial(gradcheck, f, **options, require=require)
        self.drawn = [at for at, x in enumerate(args) if any(map(_is_strategy, trees.flatten(x)))]
        self.draws = _drawn(args) if self.drawn else []
        # The code is read once, at the simplest arguments that it takes, and so for every point.
        self.example = next((x for x in self.draws if _takes(f, x)), (self.draws or [args])[0])
        self.subject = subject = Subject(f, self.example, **options)
        if subject.ambiguous and COST_LAST in self.gradcheck(*self.example).notes:
            self.subject = subject = Subject(f, self.example, **options, cost_last=True)
        self.chosen = [x - subject.first for x in positions(subject.argnums, len(subject.args))]
        self.chosen = [at for at in self.chosen if at >= 0]
        self.varied = [at for at in self.chosen if at not in self.drawn]
        self.example = self.changed(self.example, _as_varied)

    def at(self, point: Point) -> Subject:
        """The cost and the gradient function, at a point."""
        return self.subject.at([*self.subject.args[: self.subject.first], *point])

    def run(self) -> _Search:
        """Try the example, its multiples, points near and far, and other sizes, until one fails."""
        if not any(map(self.fails, self.points())):
            self.reweigh()
            return self if self.draws or self.failure else self.resize()
        if self.tried > 1:  # the user's own example is simple enough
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

        changes: list[Callable[[Operand], Operand]] = [partial(scaled, factor=x) for x in _SCALES]
        changes += [partial(varied, pick=pick, near=True)] * _NEAR_POINTS
        changes += [partial(varied, pick=pick, near=False)] * _FAR_POINTS
        draws = [self.changed(each, _as_varied) for each in self.draws]
        yield from draws[1:]
        for change in changes if self.varied else ():
            yield self.changed(pick(draws) if draws else self.example, change)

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

    def reweigh(self) -> None:
        """Try a layer with other weights, as at `gamma = 1` a missing factor `gamma` is unseen."""
        subject, random = self.subject, np.random.default_rng(0)

        def other(leaf: Operand) -> Operand:
            """Equal entries, as of `np.ones`, come apart. Others keep any structure they have."""
            factors = random.uniform(0.5, 0.9, () if np.ptp(leaf) else np.shape(leaf))
            values = leaf if np.any(leaf) else random.uniform(-1, 1, np.shape(leaf))
            return as_leaf(factors * values, leaf)

        if not (subject.first and subject.grad and subject.weights):
            return
        claimed = Checker(Problem(self.at(self.example))).problem.claimed
        layer = changed_at({x[1:] for x in claimed if x[0] == "self"}, other, subject.args[0])
        search = copy.copy(self)
        search.usual_guards, search.subject = self.usual_guards, subject.at([layer, *self.example])
        found = search.wrong(self.example)
        if found and not isinstance(found, str) and not search.overflows(self.example):
            report = check_subject(search.subject, ())
            if report.verdict == "fail":
                note = "here the layer's weights are 0.5 to 0.9 times its own, or random if 0."
                self.failure = self.example, replace(report, notes=(note, *report.notes))

    def resize(self) -> _Search:
        """Try other sizes. Where those are all free, the gradient must accept what `f` does.

        Elsewhere it may know better. An LSTM cell runs with a new state that is shorter than its
        old one, but its backward pass need not allow for that.
        """
        for point, free in islice(resized(self.example, self.cost), MOST_SIZES):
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
                break
        return self

    def fits(self, point: Point) -> bool:
        """Whether the gradients have the right shapes."""
        return all(x.value.shape == x.at.shape for x in Checker(Problem(self.at(point))).claims)

    def cost(self, point: Point) -> float:
        """The cost, or NaN where `f` raises: it may guard its domain with any exception."""
        try:
            problem = Problem(self.at(point))
            return problem.result(problem.point)
        except Exception:
            return np.nan

    def fails(self, point: Point) -> bool:
        """Check one point, and keep count."""
        self.tried += 1
        given = point is self.example and not self.draws
        found = [] if given else self.wrong(point)
        if point is self.example or (found and not isinstance(found, str)):
            report = self.gradcheck(*point)
            self.symmetric |= any(SYMMETRIC in note for note in report.notes)
            is_blank = IGNORED in report.reason  # as starter code is, which returns zeros
            self.failure = (point, report) if report.verdict == "fail" or is_blank else None
            found = str(report) if report.verdict == "inconclusive" else []
        if isinstance(found, str):
            self.undecided = self.undecided or found
        else:
            self.decided += 1
        return self.failure is not None

    def wrong(self, point: Point) -> list[str] | str:
        """The gradients that the quick checker fails at a point, or why it has no verdict."""
        if not np.isfinite(self.cost(point)):
            return "f raises, or is NaN or infinite."
        problem = Problem(self.at(point))
        try:
            if Checker(problem).agrees():
                return []
            findings = Checker(problem.follow(), quick=True).findings()
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            return f"the gradient raised {error!r}."
        if wrong := [each.claim.name for each in findings if each.verdict == "fail"]:
            # Guards that take over just as they do at the example did no harm there.
            if problem.graph and taken_over(problem.graph) not in ([], self.usual_guards):
                return GUARDED
            excused = self.is_extreme(point) and self.overflows(point)
            return "the gradient overflows." if excused else wrong
        return next((each.reason for each in findings if each.verdict == "inconclusive"), [])

    @cached_property
    def usual_guards(self) -> list[list[int]]:
        """Where guards take over at the example, if the user gave one."""
        graph = None if self.draws else Problem(self.at(self.example)).follow().graph
        return taken_over(graph) if graph else []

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
        problem, messages = Problem(self.at(point)), io.StringIO()

        def logged() -> Tree:
            np.seterr(all="log")  # `quietly` confines both settings to this call
            np.seterrcall(messages)
            return problem.grad(*copied(problem.subject.args))

        found, events = quietly(logged), messages.getvalue()
        if not _finite(found):  # but the root or log of a negative number is a mistake
            return not re.search("invalid value encountered in (sqrt|log|power|arc)", events)
        return "overflow" in events

    def simplify(self) -> None:
        """Undo what the failure does not need, and drop digits, while the same gradients fail."""
        assert self.failure
        point = self.failure[0]
        wrong = self.wrong(point)
        budget = 0 if self.symmetric else _SHRINKS  # a simpler matrix may not be symmetric
        for at in self.varied:
            for index, usual in enumerate(trees.flatten(self.example[at], True)[:_SHRINKS]):
                for change in _simplifications(np.asarray(usual)):
                    leaves = trees.flatten(point[at], True)
                    simpler = as_leaf(change(np.asarray(leaves[index])), usual)
                    if budget and not np.array_equal(simpler, leaves[index]):
                        budget, leaves[index] = budget - 1, simpler
                        new = (*point[:at], trees.refill(point[at], leaves, True), *point[at + 1 :])
                        point = new if self.wrong(new) == wrong else point
        if (report := self.gradcheck(*point)).verdict == "fail":
            self.failure = point, report


def _takes(f: Function, point: Point) -> bool:
    with contextlib.suppress(Exception):
        return _finite(f(*copied(point)))
    return False


def _drawn(args: Point) -> list[Point]:
    """The arguments with values from the user's strategies, the simplest first."""
    import hypothesis
    from hypothesis import strategies as st

    found: list[Point] = []
    count, phases = _NEAR_POINTS + 2 * _FAR_POINTS, [hypothesis.Phase.generate]

    @hypothesis.seed(0)
    @hypothesis.settings(max_examples=count, database=None, deadline=None, phases=phases)
    @hypothesis.given(st.data())
    def draw(data: st.DataObject) -> None:
        found.append(trees.transform(lambda x: data.draw(x) if _is_strategy(x) else x, args))

    # Hypothesis refuses a search inside the user's own `@given`, unless on another thread.
    with _temporary_home(), ThreadPoolExecutor(1) as thread:
        thread.submit(copy_context().run, draw).result()
    return sorted(found, key=lambda point: (len(repr(point)), repr(point)))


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


def _as_varied(leaf: Operand) -> Operand:
    """Integers are differentiated as floats, so they vary as floats."""
    return float(leaf) if type(leaf) in (bool, int, float) else as_floats(leaf)


def _is_strategy(leaf: object) -> bool:
    """Hypothesis is not imported to find out."""
    module = sys.modules.get("hypothesis.strategies")
    return isinstance(leaf, getattr(module, "SearchStrategy", ()))


def _size(values: Operand) -> float:
    return float(np.max(abs(np.asarray(values)), initial=0))


def _finite(tree: Tree) -> bool:
    return all(np.all(np.isfinite(leaf)) for leaf in trees.flatten(tree, True))
