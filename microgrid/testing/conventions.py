"""The shapes that hand-written code comes in, each turned into a cost and a gradient function.

A function may return its cost beside its gradients. A layer has a forward and a backward function,
with a cache between them. A method brings the object that holds its weights.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from types import FrameType

import numpy as np

from ..arrays.operands import refuse_chunks
from ..arrays.values import is_array
from ..errors import InputError, UnsupportedError
from ..graph.operation import Operand
from ..graph.tape import Tracer, dtype_of, shape_of
from ..sites import here, is_library
from ..transforms import trees
from ..transforms.gradients import Argnums, Function, checked_argnums, positions, require_function
from ..transforms.tracing import parameters
from ..transforms.trees import Tree
from .closures import dicts_held
from .keys import Keys
from .problem import as_data, copied, differentiable
from .rounding import cotangent
from .watching import traced

__tracebackhide__ = True  # pytest then shows the user's frames alone


class Subject:
    """What the user gave, as a scalar `cost` and a `grad`, both of `args`.

    `grad` is None where microgrid's own is under test. If `f` returns two numbers, either could be
    the cost: then `ambiguous` is set, and `cost_last` picks the second. Without `choose`, `grad`
    is not called to see which arguments it is for.
    """

    def __init__(
        self,
        f: Function,
        args: Sequence[Tree],
        grad: Function | None,
        backward: Function | None,
        argnums: Argnums | None,
        cost_last: bool = False,
        choose: bool = True,
    ) -> None:
        refuse_chunks(args, "gradcheck")
        require_function(f)
        if grad is not None and not callable(grad):
            raise UnsupportedError(
                f"grad is a function of the same arguments as f, not {type(grad).__name__} "
                f"({here()}). For a gradient already worked out, pass grad=lambda *args: gradient."
            )
        if backward is not None and (grad or not callable(backward)):
            raise InputError(
                f"backward is a function of dout and cache, in place of grad ({here()})."
            )
        self.state = [(each, dict(each)) for one in (f, grad, backward) for each in dicts_held(one)]
        self.argnums = checked_argnums(0 if argnums is None else argnums)
        chosen = positions(self.argnums, len(args)) if args or argnums is not None else []
        self.args = [differentiable(x) if at in chosen else as_data(x) for at, x in enumerate(args)]
        self.first, self.ambiguous = 0, False  # `first` is where the user's arguments begin
        owner = getattr(f, "__self__", None)
        if inspect.ismethod(f) and trees.is_object(owner) and not _is_ours(f):
            f, grad, backward = f.__func__, _unbound(grad, owner), _unbound(backward, owner)
            self.args, self.first = [owner, *self.args], 1
            chosen = [at + 1 for at in chosen] or [0]
            self.argnums = chosen[0] if isinstance(self.argnums, int) else tuple(chosen)
        self.names = self._names(f)
        self._named_arguments = dict(zip(self.names, self.args, strict=True))
        cost, grad = self._layer(f, backward) if backward else self._paired(f, grad, cost_last)
        self.cost, self.grad = self._restoring(cost), grad and self._restoring(grad)
        if grad and choose:
            self._choose(chosen, argnums is None, layer=backward is not None)

    def _restoring(self, function: Function) -> Function:
        """The same function, leaving no arrays or nodes in what its closure holds.

        The arguments are copied for each call, but `lambda x: norm(x, state)` has the real `state`.
        """

        def call(*args: Tree) -> Tree:
            try:
                return function(*args)
            finally:
                for holder, before in self.state:
                    for key, value in list(holder.items()):
                        if value is not before.get(key) and _has_arrays(value):
                            holder[key] = before.get(key)
                            if key not in before:
                                del holder[key]

        kind = inspect.Parameter.POSITIONAL_ONLY
        call.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in self.names])  # type: ignore[attr-defined]
        return call

    def _names(self, f: Function) -> list[str]:
        """The parameters' names. Those of a `*args` wrapper are taken from what it calls."""
        self.names = names = parameters(f, self.args)
        code = getattr(inspect.unwrap(f), "__code__", None)
        if code and code.co_flags & inspect.CO_VARARGS and not is_library(code):
            # Equal floats may be one object, so each is made anew.
            fresh = [x * 1.0 if isinstance(x, float) else x for x in copied(self.args)]
            unnamed = {id(fresh[at]): at for at in range(code.co_argcount, len(fresh))}

            def enter(frame: FrameType, event: str, _: object) -> None:
                for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
                    if not is_library(frame.f_code) and name.isidentifier():
                        at = unnamed.pop(id(frame.f_locals[name]), None)
                        if at is not None and name not in names:
                            names[at] = name

            with contextlib.suppress(Exception):
                traced(enter, self._restoring(f), fresh)
        return names

    def _paired(
        self, f: Function, grad: Function | None, cost_last: bool
    ) -> tuple[Function, Function | None]:
        """Split a function that returns `(cost, gradients)` or `(gradients, cost)`."""
        result = None
        with contextlib.suppress(Exception):  # f may need nodes, and any other error will recur
            result = self._restoring(f)(*copied(self.args))
        several = isinstance(result, tuple | list) and len(result) > 1
        ends = [at for at in (0, -1) if several and _is_number(result[at])]  # type: ignore[index]
        if not ends:
            return f, grad
        self.ambiguous = len(ends) == 2 and not grad
        at = ends[-1] if cost_last else ends[0]

        def gradients(*args: Tree) -> Tree:
            rest = f(*args)[slice(-1) if at else slice(1, None)]
            return tuple(rest) if len(rest) > 1 else rest[0]

        return lambda *args: f(*args)[at], grad or gradients

    def _layer(self, forward: Function, backward: Function) -> tuple[Function, Function]:
        """The cost whose gradient by `out` is a seeded `dout`, and the backward pass from that.

        A backward function that takes several `dout`, as an LSTM cell's does, gets one for each of
        the first outputs. One that takes no cache is called without.
        """
        declared = list(inspect.signature(backward).parameters.values())[self.first :]
        takes = [each for each in declared if each.kind <= each.VAR_POSITIONAL]
        cached = len(takes) > 1 or any(each.kind == each.VAR_POSITIONAL for each in takes)
        count = max(sum(each.default is each.empty for each in takes) - 1, 1)

        def run(args: Sequence[Tree]) -> tuple[Sequence[Operand], list[Operand], Tree]:
            result, inputs = forward(*args), args[self.first :]
            if not isinstance(result, tuple):  # with no cache of its own, it gets its arguments
                result = result, inputs[0] if len(inputs) == 1 else inputs
            outs = result[:-1][:count]
            if len(outs) < count or any(isinstance(x, dict | list | tuple | None) for x in outs):
                raise InputError(
                    f"forward must return an array for each dout that backward takes ({count}), "
                    f"and then the cache ({here()})."
                )
            return outs, [cotangent(shape_of(x), at) for at, x in enumerate(outs)], result[-1]

        def cost(*args: Tree) -> Operand:
            outs, douts, _ = run(args)
            return sum(np.sum(out * dout) for out, dout in zip(outs, douts, strict=True))

        def gradients(*args: Tree) -> Tree:
            outs, douts, cache = run(args)
            dtype = np.result_type(np.float32, *map(dtype_of, outs))
            douts = [each.astype(dtype) for each in douts]
            return backward(*args[: self.first], *douts, *[cache][:cached])

        return cost, gradients

    def _choose(self, chosen: list[int], by_default: bool, layer: bool) -> None:
        """Widen `argnums` to each argument that a gradient is returned for."""
        grad = self.grad
        assert grad
        gradient = grad(*copied(self.args))
        first = self.args[chosen[0]]
        count = len(gradient) if isinstance(gradient, tuple | list) else 0
        if self.first and by_default and count and _depth(gradient) > 1 + _depth(first):
            self.argnums = 0  # lists of gradients, as a model's lists of weights have
            return
        in_order = 1 < count <= len(self.args) - self.first
        if in_order and isinstance(self.argnums, int):
            # The entries of one vector may come in a list, too.
            entries = all(map(_is_number, gradient)) and getattr(first, "shape", ()) == (count,)
            in_order = (layer or by_default) and _depth(gradient) > _depth(first) and not entries
        elif in_order:
            in_order = layer and count > len(chosen)
        if in_order:

            def keyed(*args: Tree) -> dict[str, Tree]:
                triples = zip(
                    self.names[self.first :], args[self.first :], grad(*args), strict=False
                )
                return {f"d{name}": g for name, x, g in triples if g is not None or _is_real(x)}

            self.grad, gradient = keyed, keyed(*copied(self.args))
        if isinstance(gradient, dict):
            start = (self.names[chosen[0]],) if len(chosen) == 1 else ()
            paths = [each.path for each in Keys(self._named_arguments).entries(gradient, start)]
            named = sorted({self.names.index(path[0]) for path in paths if path})
            # In cost(X, Y, parameters), gradients for the parameters leave none owed for X.
            if by_default and not layer and named and all(_depth(self.args[at]) for at in named):
                chosen = []
            if by_default and layer and not in_order:  # its arrays of floats are all owed one
                named += [at for at, x in enumerate(self.args) if is_array(x) and _is_real(x)]
            chosen = list(dict.fromkeys(chosen + named))
            if chosen != positions(self.argnums, len(self.args)):
                self.argnums = tuple(chosen)


def _is_ours(method: Function) -> bool:
    code = getattr(method, "__code__", None)
    return code is None or is_library(code)


def _unbound(function: Function | None, owner: object) -> Function | None:
    """A function that takes a copy of `owner` first, and uses it if it is a method of `owner`."""
    if function is None or getattr(function, "__self__", None) is owner:
        return function and function.__func__  # type: ignore[attr-defined]

    def call(_: object, *args: Tree) -> Tree:
        return function(*args)

    return call


def _is_number(value: Tree) -> bool:
    return not _depth(value) and value is not None and np.size(value) == 1


def _is_real(tree: Tree) -> bool:
    """Whether an argument is one to differentiate by, unlike labels or settings."""
    return all(isinstance(x, float) or np.asarray(x).dtype.kind == "f" for x in trees.flatten(tree))


def _has_arrays(tree: Tree) -> bool:
    return any(isinstance(x, Tracer | np.ndarray | np.floating) for x in trees.flatten(tree))


def _depth(tree: Tree) -> float:
    """How many containers its first leaf is inside. An object may stand for any number."""
    if isinstance(tree, dict | list | tuple):
        return 1 + _depth(next(iter(tree.values() if isinstance(tree, dict) else tree), None))
    return np.inf if trees.is_object(tree) else 0
