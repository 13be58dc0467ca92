"""The shapes that hand-written code comes in, each turned into a cost and a gradient function.

Take `gradcheck(layer.forward, x, backward=layer.backward)`, where `backward(dout)` returns `dx` and
stores `self.dW`. It is read in four steps.

1. The layer becomes an argument, so that each call can work on a copy: `args = [layer, x]`.
2. The two functions become a scalar cost and its gradient, for a seeded `dout`:

       cost(layer, x) = sum(layer.forward(x) * dout)
       grad(layer, x) = layer.backward(dout), after layer.forward(x)

   A function that returns `(cost, gradients)` is split in two at this step.
3. The weights are found: `W` and `b` are those arrays of the layer that the cost depends on.
4. One trial call shows what the gradients are for. `grad` then returns them by their paths, as
   `{("x",): dx, ("self", "W"): layer.dW}`, and `argnums` is `(1, 0)`. `b` is left `unchecked`.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import re
from collections.abc import Sequence
from types import FrameType

import numpy as np

from ..arrays.operands import refuse_chunks
from ..arrays.values import is_array
from ..errors import InputError, UnsupportedError
from ..graph.operation import Operand
from ..graph.tape import dtype_of, shape_of
from ..sites import here, is_library
from ..transforms import trees
from ..transforms.gradients import Argnums, Function, checked_argnums, positions, require_function
from ..transforms.tracing import parameters
from ..transforms.trees import Path, Tree
from .arguments import Keys, as_data, changed_at, copied, depth, differentiable, is_number, is_real
from .closures import as_argument, dicts_held, on_copy, owner_of, restoring
from .rounding import cotangent
from .stored import is_empty, places, slot_for
from .watching import traced

__tracebackhide__ = True  # pytest then shows the user's frames alone
# The names of a gradient that is passed in, such as `dA`, `dc_next`, `dLdh` or `grad_output`.
_DOUT = re.compile(
    r"(d[A-Za-z]|d(?=_)|dout|dnext|dloss|g|upstream)(_\w+|\d*)|(d[hc]|d[LJ]d|delta|\w*grad)\w*"
)
MOST_INPUTS = 3  # that hold the examples, as an LSTM cell's `x`, `h` and `c` do


class Subject:
    """What the user gave, as a scalar `cost` and a `grad`, both of `args`.

    `grad` is None where microgrid's own is under test. If `f` returns two numbers, either could be
    the cost: then `ambiguous` is set, and `cost_last` picks the second.
    """

    def __init__(
        self,
        f: Function,
        args: Sequence[Tree],
        grad: Function | None = None,
        backward: Function | None = None,
        argnums: Argnums | None = None,
        averaged: bool = False,
        cost_last: bool = False,
    ) -> None:
        refuse_chunks(args, "gradcheck")
        require_function(f)
        _require_functions(grad, backward, averaged)
        self.state = [(each, dict(each)) for one in (f, grad, backward) for each in dicts_held(one)]
        self.args, self.names = [as_data(each) for each in args], parameters(f, args)
        self.argnums = checked_argnums(0 if argnums is None else argnums)
        chosen = positions(self.argnums, len(args)) if args or argnums is not None else []
        takes = list(inspect.signature(backward).parameters.values()) if backward else []

        owner, self._is_method = owner_of(f, backward), inspect.ismethod(backward)
        self.first = int(owner is not None)  # where the user's arguments begin
        if owner is not None:
            f, grad, backward = (each and on_copy(each, owner) for each in (f, grad, backward))  # type: ignore[assignment]
            self.args, self.names = [as_argument(owner), *self.args], ["self", *self.names]
        self._name_spare_arguments(f)
        self._forward, self.ambiguous = restoring(f, self.state, self.names), False
        self.indices = self._find_indices()
        self._choose([at + self.first for at in chosen], argnums is None)

        roles = self._roles(takes, self._try(self._forward)) if backward else []
        if backward:
            optional = [x.name for x in takes[len(roles) :] if x.kind != x.VAR_KEYWORD]
            cost, grad = self._layer(f, backward, roles, {*optional} & {*self.names})
        else:
            cost, grad = self._split(f, grad, cost_last)
        self.cost = restoring(cost, self.state, self.names)
        self.exempt: set[Path] = set()  # the floats in objects that are owed no gradient
        if self.first and grad:
            self._widen_integer_weights(grad, arrays=bool(backward))
        self.weights = self._find_weights()
        self.grad = self._keyed(grad, f, argnums is None, bool(backward), "dout" in roles)
        self.example_axis, self.batched = self._find_examples() if averaged else (None, ())

    def at(self, args: Sequence[Tree]) -> Subject:
        """The same functions, read in the same way, at other arguments."""
        other = copy.copy(self)
        other.args = [as_data(each) for each in args]
        return other

    def keys(self) -> Keys:
        """The names of all that is in the arguments."""
        return Keys(dict(zip(self.names, self.args, strict=True)), self.exempt)

    def divisor(self, path: Path) -> int:
        """What a leaf's gradient has been divided by: m for a weight of a layer that averages."""
        inputs = (
            self.names[self.first :] if self.weights else [self.names[at] for at in self.batched]
        )
        if self.example_axis is None or path[0] in inputs:
            return 1
        return np.shape(self.args[self.first])[self.example_axis]

    def _try(self, function: Function, changes: dict[int, Tree] | None = None) -> Tree:
        """The result on copies of the arguments, with some replaced. None if it raises."""
        with contextlib.suppress(Exception):  # f may need nodes, and any other error will recur
            return function(*copied([(changes or {}).get(*each) for each in enumerate(self.args)]))

    # Step 1: the arguments.

    def _name_spare_arguments(self, f: Function) -> None:
        """Name the arguments of a `*args` wrapper after the parameters of what it calls."""
        code = getattr(inspect.unwrap(f), "__code__", None)
        if not code or not code.co_flags & inspect.CO_VARARGS or is_library(code):
            return
        # Equal floats may be one object, so each is made anew.
        fresh = [x * 1.0 if isinstance(x, float) else x for x in copied(self.args)]
        unnamed = {id(fresh[at]): at for at in range(code.co_argcount, len(fresh))}

        def enter(frame: FrameType, event: str, _: object) -> None:
            for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
                if not is_library(frame.f_code) and name.isidentifier():
                    at = unnamed.pop(id(frame.f_locals[name]), None)
                    if at is not None and name not in self.names:
                        self.names[at] = name

        with contextlib.suppress(Exception):
            traced(enter, restoring(f, self.state, self.names), fresh)

    def _find_indices(self) -> list[int]:
        """The arguments that `f` takes as they are but not as floats, such as `ids` in `W[ids]`."""

        def as_floats(at: int) -> Function:
            return lambda *xs: self._forward(*xs[:at], differentiable(xs[at]), *xs[at + 1 :])

        others = [at for at, each in enumerate(self.args) if at >= self.first and not is_real(each)]
        if not others or self._try(self._forward) is None:
            return []
        return [at for at in others if self._try(as_floats(at)) is None]

    def _choose(self, chosen: list[int], by_default: bool) -> None:
        """Settle `argnums`. By default it is the first argument that has a slope at all."""
        if by_default:
            rest = [at for at in range(self.first, len(self.args)) if at not in self.indices]
            chosen = [0] if self.first and self.first in self.indices else rest[:1] or [0]
        for at in chosen:
            if at in self.indices:
                raise InputError(
                    f"f does not take {self.names[at]} as floats, so it has no gradient "
                    f"({here()}). If it holds indices, leave it out of argnums."
                )
            self.args[at : at + 1] = map(differentiable, self.args[at : at + 1])
        self.argnums = chosen[0] if isinstance(self.argnums, int) else tuple(chosen)

    # Step 2: a cost and its gradient.

    def _split(
        self, f: Function, grad: Function | None, cost_last: bool
    ) -> tuple[Function, Function | None]:
        """Split a function that returns `(cost, gradients)` or `(gradients, cost)`."""
        result = self._try(self._forward)
        several = isinstance(result, tuple | list) and len(result) > 1
        ends = [at for at in (0, -1) if several and is_number(result[at])]
        if not ends:
            return f, grad
        self.ambiguous = len(ends) == 2 and not grad
        at = ends[-1] if cost_last else ends[0]

        def gradients(*args: Tree) -> Tree:
            rest = f(*args)[slice(-1) if at else slice(1, None)]
            return tuple(rest) if len(rest) > 1 else rest[0]

        return lambda *args: f(*args)[at], grad or gradients

    def _layer(
        self, forward: Function, backward: Function, roles: list[str], settings: set[str]
    ) -> tuple[Function, Function]:
        """The cost whose gradient by `out` is a seeded `dout`, and the backward pass from that.

        `settings` are arguments of `forward` that `backward` takes too, such as `mode="max"`.
        """
        count = roles.count("dout")

        def run(args: Sequence[Tree]) -> tuple[Sequence[Operand], list[Operand], Tree]:
            result, inputs = forward(*args), args[self.first :]
            if not isinstance(result, tuple):  # with no cache of its own, it gets its arguments
                result = result, inputs[0] if len(inputs) == 1 else inputs
            outs = result if count == len(roles) == len(result) else result[:-1][: count or 1]
            if len(outs) < count or any(isinstance(x, dict | list | tuple | None) for x in outs):
                raise InputError(
                    f"forward must return an array for each dout that backward takes ({count}), "
                    f"and then the cache ({here()})."
                )
            # A loss takes no dout: its backward pass starts from 1.
            douts = [cotangent(shape_of(x), at) if count else 1.0 for at, x in enumerate(outs)]
            return outs, douts, result[-1]

        def cost(*args: Tree) -> Operand:
            outs, douts, _ = run(args)
            return sum(np.sum(out * dout) for out, dout in zip(outs, douts, strict=True))

        def gradients(*args: Tree) -> Tree:
            outs, douts, cache = run(args)
            dtype = np.result_type(np.float32, *map(dtype_of, outs))
            seeds = (each.astype(dtype) for each in douts)
            given = dict(zip(self.names, args, strict=True)) | {"cache": cache, "no step": 0.0}
            passed = [next(seeds) if role == "dout" else given[role] for role in roles]
            result = backward(*args[: self.first], *passed, **{x: given[x] for x in settings})
            if self.first and type(result) is tuple and len(result) == 2 and is_array(result[0]):
                # `dx, (dW, db)` is `dx, dW, db`, unless the pair is for a state such as `(h, c)`.
                is_state = any(type(each) is type(result[1]) for each in args[2:3])
                if type(result[1]) in (list, tuple) and not is_state:
                    return result[0], *result[1]
            return result

        return cost, gradients

    def _roles(self, takes: list[inspect.Parameter], result: Tree) -> list[str]:
        """What to pass for each parameter of `backward`: a dout, the cache, or an argument."""
        if any(each.kind == each.VAR_POSITIONAL for each in takes):
            return ["dout", "cache"]
        takes = [each for each in takes if each.kind < each.VAR_POSITIONAL]
        needed = [each.name for each in takes if each.default is each.empty]
        inputs, has_cache = [x for x in needed if x in self.names], isinstance(result, tuple)
        if is_number(result) and not needed:  # a loss's `backward(dout=1)` need not read it
            return []
        rates = {"lr", "learning_rate"} | (set() if has_cache else {"alpha", "eta"} - {*self.names})
        if needed[1:] and needed[-1] in rates:  # it would also update the layer
            return [*self._roles(takes[: len(needed) - 1], result), "no step"]
        if needed[2:] and needed[-1] in inputs and has_cache and self._is_setting(needed[-1]):
            return [*self._roles(takes[: len(needed) - 1], result), needed[-1]]
        keeps_cache = self._is_method and has_cache and not any(map(depth, result))
        if keeps_cache and len(needed) <= len(result) <= len(takes):
            douts = [each for each in takes[: len(result)] if _DOUT.fullmatch(each.name)]
            if len(douts) == len(result):
                return ["dout"] * len(result)  # a cell that returns `h, c`
        own = self.names[self.first :]
        renamed = all(x == y or x not in own for x, y in zip(needed, own, strict=False))
        renamed = renamed and not any(x == "cache" or _DOUT.fullmatch(x) for x in needed)
        if is_number(result) and len(needed) == len(own) > 1 and renamed:
            return own  # a loss's `backward(y_pred, y)`, for its `forward(scores, y)`
        if len(inputs) > (len(needed) == 1) and len(needed) - len(inputs) <= 1 and not has_cache:
            return [name if name in inputs else "dout" for name in needed]  # backward(x, dout)
        if len(needed) > 1:  # an LSTM cell takes two douts
            return ["dout"] * (len(needed) - 1) + ["cache"]
        return ["dout", "cache"][: min(len(takes), 1 + has_cache)]

    def _is_setting(self, name: str) -> bool:
        return isinstance(self.args[self.names.index(name)], str | float | int)

    # Step 3: the weights.

    def _widen_integer_weights(self, grad: Function, arrays: bool) -> None:
        """Make floats of `b = 0`, and of `arrays` of integers, unless they serve as indices."""

        def both(*args: Tree) -> Tree:
            return self.cost(*copied(args)), restoring(grad, self.state, self.names)(*args)

        with contextlib.suppress(Exception):
            grad(*(after := copied(self.args)))
        slots = places(after[:1])
        for path, x in places(self.args[:1]).items():
            whole = arrays and isinstance(x, np.ndarray) and x.dtype.kind == "i"
            if whole or (type(x) is int and (x == 0 or slot_for(path, slots))):
                owner = changed_at([path[1:]], np.float64, self.args[0])
                self.args[0] = self.args[0] if self._try(both, {0: owner}) is None else owner

    def _find_weights(self) -> list[Path]:
        """The floats in objects that the cost depends on. An old cache, say, is exempt."""
        keys = self.keys()
        usual = self._try(self.cost) if keys.in_objects else None

        def matters(path: Path) -> bool:
            leaves = (x * np.nan if at == path else x for at, x in keys.leaves.items())
            args = dict(enumerate(trees.refill(self.args, leaves, objects=True)))
            return usual is None or not np.array_equal(self._try(self.cost, args), usual)

        weights = [path for path in keys.leaves if path in keys.in_objects and matters(path)]
        self.exempt |= keys.in_objects - {*weights}
        return weights

    # Step 4: what each gradient is for.

    def _keyed(
        self, grad: Function | None, f: Function, by_default: bool, layer: bool, has_dout: bool
    ) -> Function | None:
        """The gradient function, with the gradients that it stores or returns in order, by path."""
        if not (grad or self.weights):
            return None
        args = copied(self.args)
        before = self._places(args)
        if grad:
            returned = restoring(grad, self.state, self.names)(*args)
        else:  # f may store its gradients, and return only the cost
            returned = None
            with contextlib.suppress(Exception):
                self._forward(*args)
        slots = self._find_slots(before, self._places(args), by_hand=bool(grad))
        if not (grad or slots):
            return None
        order = self._find_order(returned, by_default, layer, always=bool(slots))
        if returned is not None or not layer:
            slots = {weight: slot for weight, slot in slots.items() if weight in self.weights}
        if slots or (layer and order):  # a weight with no gradient's place is only unchecked
            self.exempt |= {*self.weights} - slots.keys()

        def keyed(*args: Tree) -> Tree:
            held = self._places(args) if slots else {}
            for slot in slots.values():  # as `zero_grad` would, for a pass that adds to them
                if isinstance(held.get(slot), np.ndarray):
                    held[slot][...] = 0
                elif isinstance(held.get(slot), float) and held[slot]:
                    args = changed_at([(self.names.index(slot[0]), *slot[1:])], lambda _: 0.0, args)
            result = (grad or f)(*args)
            if order:
                pairs = zip(order, result if several else [result], strict=False)
                result = {path: g for path, g in pairs if g is not None or path in real}
            if not slots:
                return result
            held = self._places(args)
            found = {weight: held.get(slot) for weight, slot in slots.items()}
            unset = {weight: None for weight, g in found.items() if g is None}  # unless returned
            result = result if grad and isinstance(result, dict) else {}
            return unset | result | {weight: g for weight, g in found.items() if g is not None}

        several = isinstance(returned, tuple | list) and len(order) > 1
        real = [(name,) for name, x in zip(self.names, self.args, strict=True) if is_real(x)]
        owes_all = layer and isinstance(returned, dict)
        call = restoring(keyed, self.state, self.names)
        # A whole model's `backward()` may store its gradients, and have none for its data.
        owes_input = has_dout or (layer and returned is not None)
        self._widen(call(*copied(self.args)), by_default, owes_input, owes_all)
        return call

    def _places(self, args: Sequence[Tree]) -> dict[Path, Tree]:
        has_objects = self.weights or self.first
        return places(dict(zip(self.names, args, strict=True))) if has_objects else {}

    def _find_slots(
        self, before: dict[Path, Tree], after: dict[Path, Tree], by_hand: bool
    ) -> dict[Path, Path]:
        """Where the gradient of each weight is stored, and that of each input of a layer."""
        original = self._places(self.args)
        filled = [
            path
            for path, x in after.items()
            if x is not None and (x is not before.get(path) or np.any(x != original[path]))
        ]
        # What was filled in comes first. What was left as None or zeros is still owed.
        candidates = filled + [path for path, x in after.items() if by_hand and is_empty(x)]
        slots = {weight: slot_for(weight, candidates) for weight in self.weights}
        for at, name in enumerate(self.names[1:] if self.first else ()):
            aliases = [name, *["x", "input", "inputs"] * (at == 0)]
            found = (slot_for(("self", each), filled) for each in aliases)
            slots[name,] = next(filter(None, found), None)
        taken = list(slots.values())
        return {path: slot for path, slot in slots.items() if slot and taken.count(slot) == 1}

    def _find_order(
        self, returned: Tree, by_default: bool, layer: bool, always: bool
    ) -> list[Path]:
        """What each gradient is for, where they come in order. Empty if they nest as `argnums`."""
        chosen = positions(self.argnums, len(self.args))
        first, as_chosen = self.args[chosen[0]], [(self.names[at],) for at in chosen]
        if returned is None or isinstance(returned, dict):
            return []
        count = len(returned) if isinstance(returned, tuple | list) else 1
        if self.first and by_default and depth(returned) > 1 + depth(first):
            self.argnums = 0  # lists of gradients, as a model's lists of weights have
            return []
        # The entries of one vector may come in a list, too.
        entries = count > 1 and all(map(is_number, returned)) and shape_of(first) == (count,)
        nested = depth(returned) > depth(first) or (self.first and first is self.args[0])
        several = count > len(chosen) and nested and not entries and (layer or by_default)
        if not (several or (self.first and by_default and not depth(returned))):
            return as_chosen if always else []

        # Indices and labels may be passed over, and a model's weights may follow or stand alone.
        values = {(name,): x for name, x in zip(self.names, self.args, strict=True)}
        given = list(values)[self.first :]
        floats = [path for at, path in enumerate(given, self.first) if at not in self.indices]
        values |= self._places(self.args)
        weights = [path for path in self.weights if shape_of(values[path])]
        real = [x for x in given if is_real(values[x])]
        orders = floats, given, real, floats + weights, weights, weights + floats, self.weights

        def fit(order: list[Path]) -> int:
            pairs = zip(order, returned if several else [returned], strict=False)
            return sum(
                not is_real(values[path]) if g is None else shape_of(g) == shape_of(values[path])
                for path, g in pairs
            )

        return max((each[:count] for each in orders if len(each) >= count), key=fit, default=[])

    def _widen(self, gradient: Tree, by_default: bool, owes_input: bool, owes_all: bool) -> None:
        """Widen `argnums` to each argument that a gradient is given for."""
        if not isinstance(gradient, dict):
            return
        before = chosen = positions(self.argnums, len(self.args))
        start = (self.names[chosen[0]],) if len(chosen) == 1 else ()
        paths = [each.path for each in self.keys().entries(gradient, start)]
        named = sorted({self.names.index(path[0]) for path in paths if path})
        # In cost(X, Y, parameters), gradients for the parameters leave none owed for X.
        if by_default and not owes_input and named and all(depth(self.args[at]) for at in named):
            chosen = []
        if by_default and owes_all:
            named += [at for at, x in enumerate(self.args) if is_array(x) and is_real(x)]
        chosen = [at for at in dict.fromkeys(chosen + named) if at not in self.indices]
        if chosen != before:
            self.argnums = tuple(chosen)

    def _find_examples(self) -> tuple[int | None, Sequence[int]]:
        """The axis of the examples, and the arguments that have it. A layer takes any number."""
        first, x = self.first, np.asarray(self.args[self.first])
        if x.ndim != 2:
            return 0 if x.ndim > 2 or first in self.indices else None, [first]
        for count, axis in itertools.product(range(MOST_INPUTS), (0, 1)):
            rest = enumerate(self.args[first + 1 :], first + 1)
            alike = [at for at, y in rest if shape_of(y)[axis : axis + 1] == (x.shape[axis],)]
            for others in itertools.combinations(alike, count):
                entries = [*range(x.shape[axis]), 0, 0]
                longer = {at: np.take(self.args[at], entries, axis) for at in (first, *others)}
                if self._try(self.cost, longer) is not None:
                    return axis, list(longer)
        return 0, [first]


def _require_functions(grad: object, backward: object, averaged: bool) -> None:
    if grad is not None and not callable(grad):
        raise UnsupportedError(
            f"grad is a function of the same arguments as f, not {type(grad).__name__} "
            f"({here()}). For a gradient already worked out, pass grad=lambda *args: gradient."
        )
    if backward is not None and (grad or not callable(backward)):
        raise InputError(f"backward is a function of dout and cache, in place of grad ({here()}).")
    if averaged and backward is None:
        raise InputError(f"averaged=True is for a layer, so it needs backward= ({here()}).")
