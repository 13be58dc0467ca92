"""Pickling a node with the graph behind it. Nodes pickled together still share their variables."""

from __future__ import annotations

import pkgutil
import sys
from typing import Any

import numpy as np

from .calls import vertices_in
from .dispatch import FUNCTIONS
from .errors import UnsupportedError
from .leaves import Leaf, constant
from .names import here
from .node import Node, node_at
from .operation import Operation
from .vertex import GROUND, Vertex, ancestors, carries_gradient, concrete


def reduce_node(node: Node) -> Any:
    """The vertices go oldest first, so pickle has met each one's inputs and never recurses."""
    if node._vertex.level is GROUND:
        graph = ancestors(
            [node._vertex], lambda each: (*each.inputs, each.written, *vertices_in(each.call))
        )
        return _restore, ([*reversed(graph), node._vertex], type(node) is Leaf)
    if carries_gradient(node):
        raise UnsupportedError(
            f"Pickling a node inside mg.grad would drop its gradient ({here()}). "
            "Copy it with copy.deepcopy, or pickle node.value."
        )
    return constant, (np.asarray(concrete(node)), node.name)


def _restore(graph: list[Vertex], is_leaf: bool) -> Node:
    return Leaf(graph[-1]) if is_leaf else node_at(graph[-1])


def reduce_operation(op: Operation) -> Any:
    """An operation goes by the name under which NumPy or a module of ours knows it."""
    for key, implementation in FUNCTIONS.items():
        if implementation is op:
            return _registered, (key,)
    for module in [name for name in sys.modules if name.startswith("microgrid.")]:
        for name, value in vars(sys.modules[module]).items():
            if value is op:
                return pkgutil.resolve_name, (f"{module}:{name}",)
    raise UnsupportedError(f"A graph with {op.name} in it cannot be pickled ({here()}).")


def _registered(key: Any) -> Operation:
    return FUNCTIONS[key]
