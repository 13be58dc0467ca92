"""From operations to formulas, for the printer: how each is spelled, and what a step says."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from ..arrays.values import concrete
from ..graph.operation import Array, Operand, Operation, Params
from ..graph.tape import Vertex, quietly, shape_of
from ..notes import as_written, call_of
from ..ops.custom import Custom
from ..ops.indexing import whole
from .algebra import arranged
from .constants import Constants
from .interpreter import same
from .outline import Outline, Step, is_range, operands_of
from .printer import Alias, Call, Formula, Indexed, Infix, Name, Negative, Transposed, write

# NumPy writes entries only with statements, and a formula is an expression.
_SCATTER = "(lambda t, k, v: np.add.at(t, k, v) or t)"
_ASSIGN = "(lambda t, k, v: t.__setitem__(k, v) or t)"
# Where an operation's public function may be, by the prefix that a formula gives it.
_MODULES = {"np": "numpy", "np.linalg": "numpy.linalg", "mg": "microgrid"}
_MODULES |= {"scipy.special": "scipy.special"}
Number: TypeAlias = Callable[[Hashable, Array], Formula]  # from a number's key and its value


def formula(
    step: Step, outline: Outline, constants: Constants, number: Number | None = None
) -> str:
    """The right-hand side of a step, as written. `number` gives what to put for each scalar.

    A variable or a piece of data has none, and gives "".
    """
    if step.kind == "folded":
        return f"… {sum(each is step for each in outline.step_of.values()):,} steps …"
    has_inputs = as_written(step.vertex).inputs
    return write(written(step, outline, constants, number), "picture") if has_inputs else ""


def written(
    step: Step,
    outline: Outline,
    constants: Constants,
    number: Number | None = None,
    code: bool = False,
) -> Formula:
    """The formula of a step that has inputs. For `code`, each call is of a public function."""

    # The outline keeps formulas short, so these two never recurse far.
    def operation(vertex: Vertex) -> Formula:
        if (call := call_of(vertex)) is not None and call.name != "swapaxes":
            keywords = {key: term(value) for key, value in call.kwargs.items()}
            if type(axis := keywords.get("axis")) is int and isinstance(call.args[0], Vertex):
                keywords["axis"] = axis + np.ndim(call.args[0].value) * (axis < 0)
            homes = (p for p, m in _MODULES.items() if hasattr(sys.modules.get(m), call.name))
            name = next((f"{home}.{call.name}" for home in homes), call.name)
            return Call(name, [term(each) for each in call.args], keywords)
        form = as_written(vertex)
        op, params, ndim = form.op, form.params, len(shape_of(form.operands[0]))
        terms = [term(each) for each in operands_of(vertex)]
        for position in range(len(terms)) if op.sign and not number else ():
            named = constants.at.get((form, position))
            terms[position] = terms[position] if named is None else arranged(named)
        if op.name == "setitem" and "key" in params and not code:
            key = list(whole(params["key"], tuple(terms[2:])))
            return Infix(["with", "="], [terms[0], key, terms[1]])
        if op.sign == "*" and all(map(shape_of, form.operands)):
            return Infix(["⊙"], terms)
        found = syntax(op, terms, params, ndim)
        if code and not found:
            values = [*map(concrete, form.operands)]
            found = quietly(public_call, op, terms, params, values, concrete(vertex.value))
        return found or Call(op.name, terms, _said(params, ndim))

    def term(value: object) -> Formula:
        vertex = outline.vertex_of(value)
        if vertex is None:
            if isinstance(value, list | tuple):
                return (list if isinstance(value, list) else tuple)(map(term, value))
            if is_range(value := concrete(value)):
                return Call("np.arange", [arranged(constants.count(np.size(value)))])
            return value
        if vertex not in outline.step_of:
            return operation(vertex) if as_written(vertex).inputs else vertex.value
        filled = number and not shape_of(vertex.value) and number(vertex, vertex.value)
        name = Alias(Name(outline.names[vertex]), Name(outline.step_of[vertex].identifier))
        return filled or name

    return operation(step.vertex)


def is_matrix_transpose(axes: tuple[int, ...]) -> bool:
    """Whether a transpose swaps only the last two axes."""
    return len(axes) > 1 and (*axes[:-2], axes[-1], axes[-2]) == tuple(range(len(axes)))


def syntax(op: Operation, terms: list[Formula], params: Params, ndim: int) -> Formula | None:
    """An operation that is not a plain call, such as `x @ y`. Its first operand has `ndim` axes."""
    x = terms[0]
    if op.sign and len(terms) == 2:
        return Infix([op.sign], terms)
    match "" if isinstance(op, Custom) else op.name:
        case "neg":
            return Negative(x)
        case "transpose" if params["axes"] == tuple(range(ndim))[::-1]:
            return Transposed(x)
        case "transpose" if is_matrix_transpose(params["axes"]):
            return Transposed(x, "mT")
        case "getitem":
            return Indexed(x, whole(params["key"], tuple(terms[1:])))
        case "scatter":
            key = list(whole(params["key"], tuple(terms[1:])))
            code = [Call("np.zeros", [params["shape"]]), Indexed(Name("np.s_"), key), x]
            return Alias(Call(op.name, [x], {"at": key}), Call(_SCATTER, code))
        case "setitem":
            key = list(whole(params["key"], tuple(terms[2:])))
            code = [Call("np.array", [x]), Indexed(Name("np.s_"), key), terms[1]]
            return Alias(Call(op.name, terms[:2], {"at": key}), Call(_ASSIGN, code))
        case "stack" | "concatenate":
            axis = params["axis"]
            return Call(f"np.{op.name}", [terms], {"axis": axis} if axis else {})
        case "astype":
            return Call("np.asarray", [x, params["dtype"]])
        case "reshape" | "broadcast_to":
            return Call(f"np.{op.name}", [x, params["shape"]])
    return None


def public_call(
    op: Operation,
    terms: list[Formula],
    params: Params,
    values: Sequence[Operand],
    result: Array,
) -> Formula | None:
    """A call of the public function of this name, if one turns `values` into `result`."""
    name = op.forward.__name__ if isinstance(op.forward, np.ufunc) else op.name
    # Each way to call it is a leading setting, as in einsum, and the rest by keyword.
    ways: list[tuple[list[str], Params]] = [([], _said(params, np.ndim(values[0])))]
    ways += [([], params), ([], ways[0][1] | {"keepdims": True})]
    ways += [([each], {}) for each in params.values() if type(each) is str]
    for prefix, module in _MODULES.items():
        function = getattr(sys.modules.get(module), name, None)
        if isinstance(op, Custom) or function is None:
            continue
        if module == "scipy.special" and not isinstance(function, np.ufunc):
            continue
        for first, keywords in [([], params)] if function is op.forward else ways:
            with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
                if function is op.forward or same(function(*first, *values, **keywords), result):
                    call = Call(f"{prefix}.{name}", [*first, *terms], keywords)
                    # `Derivation.values` holds np and mg, so the code imports SciPy for itself.
                    code = call.function.replace("scipy", "__import__('scipy.special')")
                    return Alias(call, call._replace(function=code))
    return None


def _said(params: Params, ndim: int) -> Params:
    """An operation's params, without those that a person would leave out."""
    said = {key: each for key, each in params.items() if each is not None and each is not False}
    if said.get("ddof") == 0:
        del said["ddof"]
    if said.get("order") == 2 and "axis" in said:  # the usual norm
        del said["order"]
    if said.get("axis") == tuple(range(ndim)):
        del said["axis"]
    elif type(said.get("axis")) is tuple and len(said["axis"]) == 1:
        said["axis"] = said["axis"][0]
    return said
