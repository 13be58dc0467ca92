"""`grad` and `value_and_grad`."""

from __future__ import annotations

from typing import Any

from ..arraylike.node import starting_gradient
from . import trees
from .function import Argnums, Function, Transformed, checked_argnums, split_aux
from .run import Run, on_new_level
from .trees import Tree


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The gradient of `f`, a function with a scalar result, by the arguments at `argnums`.

    Those may be nested dicts, lists, tuples, dataclasses and plain objects, and the gradient is
    nested in the same way. With `has_aux`, `f` returns `(value, aux)` and this returns
    `(gradient, aux)`.
    """
    return Transformed(_grad, f, checked_argnums(argnums), has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """Like `grad`, returning `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return Transformed(_value_and_grad, f, checked_argnums(argnums), has_aux)


def _grad(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    value, gradient = _value_and_grad(f, args, kwargs, argnums, has_aux)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    def differentiate(run: Run) -> Tree:
        result, aux = split_aux(f(*run.args, **kwargs), has_aux)
        root = run.root(result)
        gradients = run.gradients(root, starting_gradient(root.value))
        value = run.plain(root.value)
        gradient = trees.refill(run.chosen, map(run.plain, gradients), objects=True)
        return ((value, trees.transform(run.plain, aux)) if has_aux else value), gradient

    return on_new_level(differentiate, args, argnums)
