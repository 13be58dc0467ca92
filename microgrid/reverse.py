"""Reverse mode in full: the core's tape, with all that the core leaves to a subclass.

That is the general path forward, for mixed dtypes, outer levels, masks and a GPU's arrays, and the
careful pass backward, for ties and for NaN or inf.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Protocol

import numpy as np
from numpy import float64

from .arrays.advice import explain_forward
from .arrays.devices import DEVICES, is_on_device, namespace, pull_back_anywhere, settle, together
from .arrays.dispatch import dispatch
from .arrays.labelled import acts_for_user
from .arrays.node import NodeLevel
from .arrays.operands import snapshot
from .arrays.values import carries_gradient, detach, is_finite, is_weak
from .graph.backward import Cotangents, ancestors, backward
from .graph.forms import NUMBER, OPAQUE, Form, Transition, Transitions, flows_of, form_with
from .graph.operation import CONSTANT, Array, Kinks, Operand, Operation, Params
from .graph.tape import Inputs, Tape, Tracer, Vertex, node_at
from .masks import careful_backward, report
from .notes import note_read
from .ops.constant import close
from .ops.custom import Custom
from .sites import is_library
from .stable.matching import MOVES, History
from .stable.transitions import StableTransitions
from .ties.kinks import COMPARISONS, note_comparison
from .ties.replay import Copies, across_ties

TRANSITIONS = StableTransitions(quiet=False)  # a transform has turned NumPy's warnings off already
# A comparison that met a tie, or what was made of such masks alone. It passes for a plain array.
MASK = form_with(None, None, False, False, Kinks.SEVERAL, History(number=0))


class Recorder(Protocol):
    """What the compiler is told of the backward passes in a function that it is recording."""

    def note(self, root: Vertex, gradients: Cotangents, strict: bool) -> None:
        """Take the names from a backward pass. If `strict`, its results must be finite."""

    def require_finite(self, value: Operand) -> None:
        """Have the program give way to a plain call where `value` holds NaN or inf."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
outermost: ContextVar[Reverse] = ContextVar("outermost")  # of the transforms that are running


class Reverse(Tape, NodeLevel):
    """The level of one call of `grad`, or of another transform that differentiates."""

    warned = False

    def nested(self) -> Reverse:
        """A new level inside all the others, which keeps no list of its vertices."""
        return Reverse(TRANSITIONS)

    def detour(
        self,
        op: Operation,
        inputs: Inputs,
        operands: tuple[Operand, ...],
        params: Params,
        transition: Transition,
        frame: FrameType,
    ) -> Array:
        """Tracers of outer levels compute the value. If they share a dtype, none needs cleaning."""
        _, form, flows, stabilise = transition
        if form.dtype is None or DEVICES:  # with a GPU, some operands may have to be moved
            return super().detour(op, inputs, operands, params, transition, frame)

        def compute(*values: Operand, **params: object) -> Array:
            outer = values[0] if isinstance(values[0], Tracer) else values[1]
            return outer._apply(op, values, params, frame)

        return self.apply(op, inputs, operands, params, (compute, form, flows, stabilise), frame)

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        inputs = tuple([self._own_vertex(each) for each in operands])
        values = [_value_of(s, x) for s, x in zip(inputs, operands, strict=True)]
        if self.finished:
            return dispatch(op, values, params, frame)
        if not op.derivatives or all(each.form is MASK for each in inputs if each):
            return self._without_gradient(op, inputs, values, params, frame)
        forms = []
        for at, source in enumerate(inputs):
            if source is None:
                values[at] = snapshot(values[at])
            forms.append(source.form if source else self._form_of(values[at]))
        if op.promotes:
            values = _promoted(op, values)
        _, form, _, stabilise = self._transition(op, forms)

        def compute(*values: Operand, **params: object) -> Array:
            result = dispatch(op, values, params, frame)
            return float64(result) if type(result) is float else result

        form = form_with(None, None, False, form.active, form.kinks, form.history)
        transition = compute, form, flows_of(op, forms), stabilise
        return self.apply(op, inputs, tuple(values), params, transition, frame)

    def _own_vertex(self, operand: Operand) -> Vertex | None:
        is_own = isinstance(operand, Tracer) and operand._vertex.level is self
        return operand._vertex if is_own else None

    def _form_of(self, data: Operand) -> Form:
        if type(data) in (int, float, bool):
            return self.transitions.numbers.get(data, NUMBER)
        return self.transitions.form_of(data) if not isinstance(data, Tracer) else OPAQUE

    def _transition(self, op: Operation, forms: list[Form]) -> Transition:
        """The table keeps no user's operation alive, and has no row for each length of a join."""
        if isinstance(op, Custom):
            return Transitions.work_out(self.transitions, op, forms)
        return self.transitions[op, *(dict.fromkeys(forms) if op.joins else forms)]

    def _without_gradient(
        self, op: Operation, inputs: Inputs, values: list[Operand], params: Params, frame: FrameType
    ) -> Array:
        """A plain result, such as that of `z > 0`. At a tie it is a mask, for a replay to move."""
        result, sources = dispatch(op, values, params, frame), list(filter(None, inputs))
        by_user = not is_library(frame.f_code) or acts_for_user(frame)
        for source in sources if self.by_hand and (by_user or op is close) else ():
            note_read(source)
        compares = by_user and op in COMPARISONS and any(each.active for each in sources)
        follows = (op.elementwise or op in MOVES) and any(each.form is MASK for each in sources)
        if not (compares or follows) or isinstance(op, Custom):
            return result
        mask = Vertex(op, inputs, (), params, result, self, MASK, self.locate(frame))
        if compares and not note_comparison(self, op, inputs, values, mask.age) and not follows:
            return result
        self.harmless_kinks = Kinks.NONE  # beside this comparison, even a lone kink may be wrong
        mask.operands = tuple(
            x if s else snapshot(x)
            for s, x in zip(inputs, together(*values) if op.promotes else values, strict=True)
        )
        if self.vertices is not None:
            self.vertices.append(mask)
        return node_at(mask)

    def recover(self, error: Exception, op: Operation, operands: Sequence[Operand]) -> Array:
        try:
            return super().recover(error, op, operands)
        except (ValueError, IndexError, TypeError) as error:
            raise explain_forward(error, op, operands)  # noqa: B904

    def differentiate(
        self,
        root: Vertex,
        seed: Operand,
        vertices: list[Vertex],
        keep: bool,
        failed: bool = False,
        warn: bool = True,
    ) -> Cotangents:
        recording, found = recorder.get(), None
        if DEVICES and namespace(root.value) is not np:
            seed = together(seed, root.value, numbers=True)[0]
            found = _in_one_wait(root, seed, vertices, keep)
        settled = finite = found is not None
        if found is None:
            found, finite = careful_backward(root, seed, vertices, keep or bool(recording), failed)
        wanted = [vertex for vertex in found if keep or not vertex.inputs]

        def again(copies: Copies) -> list[Operand]:
            moved = careful_backward(copies[root], seed, ancestors([copies[root]]), keep)[0]
            return [moved.get(copies.get(each, each), found[each]) for each in wanted]

        by_rule = [found[vertex] for vertex in wanted]
        if (corrected := across_ties(root, vertices, by_rule, again)) is not by_rule:
            found.update(zip(wanted, corrected, strict=True))
            finite = bool(recording) or all(is_finite(found[v]) for v in wanted if not v.inputs)
        if recording is not None:  # it leaves the warning to a plain call
            recording.note(root, found, True)
        elif warn and not (finite and (settled or is_finite(root.value))):
            self.warn(root, seed)
        return found

    def warn(self, root: Vertex, seed: Operand) -> None:
        """Say where NaN or inf began. Nested transforms do so once, from the first to meet it."""
        settle()  # an error may be the cause
        level = outermost.get(self)
        if not level.warned:
            level.warned = True
            report(root, seed)

    def constant(self, value: Operand) -> Array:
        return self.leaf(CONSTANT, float(value) if type(value) in (float64, int, bool) else value)

    def is_plain(self, vertex: Vertex) -> bool:
        return self.finished or vertex.form is MASK

    def detach(self, vertex: Vertex) -> Array:
        return detach(vertex.value)

    def carries_gradient(self, vertex: Vertex) -> bool:
        return (vertex.active and not self.finished) or carries_gradient(vertex.value)

    def type_of(self, vertex: Vertex) -> type:
        if is_on_device(vertex.value):  # CuPy would believe it, and look for the node's memory
            return Tracer
        return float64 if type(vertex.value) is float else vertex.value.__class__


def _value_of(source: Vertex | None, operand: Operand) -> Operand:
    """What to compute with in place of an operand, whose vertex on this level is `source`."""
    if source is not None:  # unlike a Python float, a float64 does not adopt a float32
        return float64(source.value) if type(source.value) is float else source.value
    # A tracer of an outer level is copied, out of reach of later writes.
    return node_at(operand._vertex) if isinstance(operand, Tracer) else operand


def _promoted(op: Operation, values: list[Operand]) -> list[Operand]:
    """Cast as NumPy would, but beforehand, so that no derivative meets integers or booleans."""
    dtypes = {at: value.dtype for at, value in enumerate(values) if hasattr(value, "dtype")}
    if len(set(dtypes.values())) > 1:
        dtypes = {at: dtype for at, dtype in dtypes.items() if op.has_derivative(at)}
        common = np.result_type(*(dtypes[at] for at in dtypes if not is_weak(values[at])), 1.0)
        for at in (at for at in dtypes if dtypes[at] != common):
            values[at] = values[at].astype(common)
    return together(*values) if DEVICES else values


def _in_one_wait(
    root: Vertex, seed: Operand, vertices: list[Vertex], keep: bool
) -> Cotangents | None:
    """On a GPU, the cotangents, if they and the value are finite. All is asked at once."""
    found = backward(vertices, {root: seed}, pull_back_anywhere, keep)
    results = [detach(each) for each in (root.value, *(found[v] for v in found if not v.inputs))]
    if any(isinstance(each, Tracer) for each in results):  # a batch
        return None
    return found if settle(np.isfinite(each).all() for each in results) else None
