"""Running a function that is not proved pure: it runs on each call, and its derivatives are fused.

Each `grad`, `value_and_grad`, `jacobian` or `hessian` within the call has its function noted on a
tape. A replay of that tape is pure, so the same transform of the replay is compiled in the usual
way, and is used again whenever a call takes the same steps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

import numpy as np

from ..arrays.devices import DEVICES
from ..arrays.dispatch import within
from ..arrays.labelled import Labelled
from ..arrays.values import concrete, level_of
from ..errors import refusals
from ..graph.operation import Array, Operand
from ..graph.tape import Tracer, node_at, quietly, shape_of, vertex_of
from ..reverse import recorder
from ..transforms import trees
from ..transforms.gradients import (
    Function,
    Run,
    Transformed,
    grad,
    interceptor,
    on_new_level,
    positions,
    split_aux,
    value_and_grad,
)
from ..transforms.hosting import device_of
from ..transforms.jacobians import hessian, jacobian
from ..transforms.trees import Tree
from .captures import Wrapper
from .policy import Cost, Policy
from .recording import is_uniform
from .source import comment
from .tape import DATA, LazyTape, Step

FEWEST_ENTRIES = 200  # in the mean step. On fewer, noting a step is slower than taking it
TAPING, NOTING = 40, 12  # microseconds that a tape takes, and each step on it
MOST_REMEMBERED = 50_000  # steps, over all calls

_CHANGING = "its steps keep changing"  # which is the one reason that time may cure
_VALUE_AND_GRAD = value_and_grad(abs).run
# For each transform, the one to compile. A value comes back with the nodes that were kept.
_TRANSFORMS = {each(abs).run: each for each in (grad, jacobian, hessian)} | {_VALUE_AND_GRAD: grad}


class Effects:
    """Calls `f` once, and serves the transforms within it by programs that `compile` makes."""

    def __init__(self, f: Function, policy: Policy, compile: Callable[..., Any]) -> None:
        self.f, self._policy, self._compile = f, policy, compile
        self._latest: Any = None  # the compiled replay that served the last call, if one did
        self._reason = ""  # why the last tape was of no use, if it was not
        self._likely: Replay | None = None  # the last to serve any call
        self._start, self._remembered = Step(DATA), 0

    def call(self, args: Tree, kwargs: Tree, retry: bool) -> Tree:
        """`f(*args, **kwargs)`. Once a tape has been of no use, it takes `retry` to use another."""
        self._policy.ran_plainly()
        affordable = self._policy.balance >= 2 * self._policy.cost.recording  # and the tape
        if self._reason and not retry and not (self._reason is _CHANGING and affordable):
            return self.f(*args, **kwargs)
        context = copy_context()  # so that there is nothing to undo
        context.run(interceptor.set, self)
        try:
            return context.run(self.f, *args, **kwargs)
        finally:  # to set a context variable, as `np.seterr` does, is an effect too
            for variable, value in context.items():
                if variable is not interceptor and variable.get(context) is not value:
                    variable.set(value)

    def source(self, cause: str) -> str:
        """What `Compiled.source` shows of a call that ran the function itself, for this `cause`."""
        if self._latest:
            text = f"The function runs on each call, as {cause}."
            return comment(f"{text} Its array work is this program.") + self._latest.source
        also = f" Its array work is not fused, because {self._reason}." if self._reason else ""
        return comment(f"Not compiled, because {cause}.{also}")

    def forget(self) -> None:
        """Have `source` no longer show the program of an earlier call."""
        self._latest = None

    def transform(self, function: Transformed, args: Tree, kwargs: Tree) -> Tree:
        """`function(*args, **kwargs)`, or NotImplemented to leave that to the transform."""
        if self._policy.balance < -self._policy.cost.recording:  # `f` may call many transforms
            return NotImplemented
        chosen = [args[at] for at in positions(function.options[0], len(args))]  # type: ignore[arg-type]
        leaves = trees.flatten(chosen, objects=True)
        if len(chosen) > 1 and len(leaves) < sum(len(trees.flatten(x, True)) for x in chosen):
            return NotImplemented  # two arguments share an array, and each has its own gradient
        if not leaves or any(isinstance(leaf, Tracer) or type(leaf) is Labelled for leaf in leaves):
            return NotImplemented
        if DEVICES and device_of(args):
            self._reason = "its arrays are on a GPU"
            return NotImplemented
        if self._remembered > MOST_REMEMBERED:
            self._start, self._remembered = Step(DATA), 0
        served: list[Tree] = []
        noted = functools.partial(self._note, function, chosen, len(leaves), served)
        result = quietly(function.run, noted, args, kwargs, *function.options)
        return served[0] if served else result

    def _note(
        self,
        function: Transformed,
        chosen: Tree,
        count: int,
        served: list[Tree],
        /,
        *args: Tree,
        **kwargs: Tree,
    ) -> Tree:
        """What the transform calls in place of its function.

        If a kernel gives the transform's result, that goes in `served`. The transform then gets a
        constant, which leaves it nothing to do.
        """
        interceptor.set(None)  # the transform has a context of its own
        if refusals.get() != []:  # it is calling again, to look into a refusal that was caught
            return function.f(*args, **kwargs)
        argnums: Any
        (argnums, has_aux), given = function.options, list(args)
        tape = LazyTape(self._start, functools.partial(self._numbers, count))

        def proxy(x: Array) -> Array:
            labelled = type(x) is Labelled
            return Labelled(tape.variable(x.values), x.axes) if labelled else tape.variable(x)

        for at in positions(argnums, len(args)):
            given[at] = trees.transform(proxy, args[at], objects=True)
        try:
            returned = within(tape, function.f, *given, **kwargs)
            result, aux = split_aux(returned, bool(has_aux))
            aux = trees.transform(_up_to_date, aux)
            transform = _TRANSFORMS[function.run]
            leaves = [result] if transform is grad else trees.flatten(result, objects=True)
            found = self._derivatives(tape, count, transform, leaves)
        except BaseException:
            tape.finish_eagerly()
            raise
        if found is None:
            tape.finish_eagerly()
            return returned
        chosen = chosen[0] if type(argnums) is int else tuple(chosen)
        nesting = [result] * (transform is not grad) + [chosen] * (1 + (transform is hessian))
        found, plain = _nested(nesting, iter(trees.flatten(found))), Run((), ()).plain
        aux = trees.transform(plain, aux)
        if function.run is _VALUE_AND_GRAD:
            served.append(((plain(result), aux) if has_aux else plain(result), found))
        else:
            served.append((found, aux) if has_aux else found)
        return (0.0, None) if has_aux else 0.0

    def _derivatives(self, tape: LazyTape, count: int, transform: Function, leaves: Tree) -> Tree:
        """Those of `leaves`, from a kernel, which also finishes the tape. Or else None."""
        followed = all(isinstance(x, Tracer) and level_of(x) is tape for x in leaves)
        work = tape.work(range(len(tape.steps)))
        self._remembered += tape.learned
        self._reason = tape.obstacle
        # Each step has about two more in the backward pass.
        self._policy.expect(Cost.of([step.work for step in tape.steps if step.sources] * 3))
        self._policy.balance -= TAPING + NOTING * len(tape.steps)
        if not self._reason and not (followed and leaves):
            self._reason = "its result does not depend on the variables"
        elif not self._reason and work < FEWEST_ENTRIES * sum(bool(x.sources) for x in tape.steps):
            self._reason = "its arrays are too small for a kernel to help"
        elif not self._reason and tape.cause and 2 * tape.work(tape.forced) > work:
            self._reason = f"{tape.cause} needs most of the numbers before the function ends"
        if self._reason:
            return None
        roots = tuple(vertex_of(leaf).value.position for leaf in leaves)
        outputs = sorted(at for at in {*tape.kept(), *tape.served} if at >= count)
        job = _Job(transform, roots, tuple(outputs))
        if (program := self._program(tape, count, job)) is None:
            self._reason = _CHANGING
            return None
        found, numbers = tape.ahead.get(program) or program.compiled(*program.inputs(tape))
        tape.finish_with(dict(zip(job.outputs, numbers, strict=True)))
        self._latest, self._likely = program.compiled, program
        return found

    def _numbers(self, count: int, tape: LazyTape, position: int) -> Operand:
        """The value at `position`, from a kernel, or None."""
        # A cost is often read just before it is returned. If the call is going as the last did, and
        # has used all its data, one pass gives the derivatives too. It may go otherwise, so no
        # warning is given.
        likely = self._likely
        if likely and position in likely.job.outputs and likely.fits(tape):
            found = tape.ahead.get(likely) or likely.compiled.attempt(*likely.inputs(tape))
            if type(found) is tuple:
                tape.ahead[likely] = found
                return found[1][likely.job.outputs.index(position)]
        program = self._program(tape, count, _Job(_values, (), (position,)))
        return program and program.compiled(*program.inputs(tape))[0]

    def _program(self, tape: LazyTape, count: int, job: _Job) -> Replay | None:
        """The replay of this tape, unless it is new and the policy cannot afford to record it."""
        known = tape.last.programs.get(job)
        if known and known.fits(tape):
            return known
        if self._policy.balance < self._policy.cost.recording:
            return None
        replay = tape.last.programs[job] = Replay(tape, count, job, known)
        replay.compiled = self._compile(job.transform(replay, has_aux=True), self._policy)
        return replay


class _Job(NamedTuple):
    """What is wanted of a tape: `transform` of the `roots`, and the values at `outputs`."""

    transform: Function
    roots: tuple[int, ...]
    outputs: tuple[int, ...]


class Replay(Wrapper):
    """A tape as a pure function of its variables and its data.

    Stable forms match numbers such as the 1 in `1 + np.exp(z)`. So a number, or an array that is
    filled with one, is a constant of the replay until a call is seen in which it differs.
    """

    f = None  # it calls nothing of the user's
    compiled: Any

    def __init__(self, tape: LazyTape, count: int, job: _Job, before: Replay | None) -> None:
        self._steps, self._count, self.job = list(tape.steps), count, job
        data = [step.position for step in tape.steps if step.op is DATA]
        self._fixed: dict[int, str] = {
            at: filling
            for at in data
            if (filling := _filling(tape.values[at]))
            and (before is None or before._fixed.get(at) == filling)
        }
        self._constants = {at: tape.values[at] for at in self._fixed}
        self._data = [at for at in data if at not in self._fixed]

    def fits(self, tape: LazyTape) -> bool:
        """Whether a tape has these steps and constants so far, and all the data."""
        end = len(tape.steps)
        fixed = (_filling(tape.values[at]) == each for at, each in self._fixed.items() if at < end)
        has_data = not self._data or self._data[-1] < end
        return self._steps[end - 1 : end] == [tape.last] and has_data and all(fixed)

    def inputs(self, tape: LazyTape) -> tuple[list[Operand], list[Operand]]:
        """The arguments for this call."""
        variables = [concrete(node) for node in tape.values[: self._count]]
        return variables, [tape.values[at] for at in self._data]

    def __call__(self, variables: list[Array], data: list[Operand]) -> Tree:
        values = list(variables)
        given = self._constants | dict(zip(self._data, data, strict=True))
        for step in self._steps[self._count :]:
            values.append(given[step.position] if step.op is DATA else step.run(values))
        roots, outputs = ([values[at] for at in part] for part in self.job[1:])
        return roots[0] if self.job.transform is grad else roots, outputs


def run_with_effects(function: Function, args: Tree, kwargs: Tree) -> Tree:
    """The result of a transform that is called within `Effects`, or else NotImplemented."""
    effects = interceptor.get()
    if effects is None or type(function) is not Transformed or function.run not in _TRANSFORMS:
        return NotImplemented
    ours = recorder.get() or type(function.f) is Replay
    return NotImplemented if ours else effects.transform(function, args, kwargs)


def _values(replay: Replay, has_aux: bool) -> Function:
    """A transform that gives only the outputs, in their stable forms and with no warning."""
    return Transformed(_outputs, replay)


def _outputs(replay: Replay, args: Tree, kwargs: Tree) -> list[Operand]:
    return on_new_level(lambda run: list(map(run.plain, replay(*run.args)[1])), args, 0)


def _up_to_date(leaf: Tree) -> Tree:
    """A node with its pending writes done, while those can still be steps on the tape."""
    return node_at(vertex_of(leaf)) if isinstance(leaf, Tracer) else leaf


def _filling(value: Operand) -> str:
    """The one number that a value holds throughout, as text to tell -0.0 from 0.0, or ""."""
    if not shape_of(value):
        return repr(value)
    uniform = type(value) is np.ndarray and value.size and is_uniform(value)
    return repr(value.item(0)) if uniform else ""


def _nested(nesting: Sequence[Tree], leaves: Iterator[Array]) -> Tree:
    """`leaves` in the first of `nesting`, each of whose own leaves is nested as the next is."""
    if not nesting:
        return next(leaves)
    return trees.transform(
        lambda _: _nested(nesting[1:], leaves), nesting[0], None, True, derivative=True
    )
