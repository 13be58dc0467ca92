"""All that the core asks of the layers above it. With the defaults here, it works alone."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Array, Operand, Settings

if TYPE_CHECKING:
    from .level import Reverse
    from .node import Handle
    from .operation import Operation
    from .vertex import Vertex


class Hooks:
    """`arraylike` sets the first six, `ops` the next, and `stable` the last three."""

    scalar_type: type[Handle]  # the classes of nodes
    array_type: type[Handle]

    def __init__(self) -> None:
        # A list or other data as an array of real numbers. The text says who needs it.
        self.clean: Callable[[object, str], Operand] = lambda data, user: np.asarray(data)
        # The same, with integers and booleans as floats.
        self.floating: Callable[[object, str], Operand] = lambda data, user: np.asarray(data) * 1.0
        # A copy of a plain operand, which the user may refill before the backward pass.
        self.snapshot: Callable[[Array], Array] = np.copy
        # What to raise for an error in a forward function.
        self.explain: Callable[[Exception, Operation, Sequence[Operand]], Exception]
        self.explain = lambda error, op, operands: error
        # An operation on plain operands, of which some are on a GPU.
        self.on_device: Callable[[Operation, Sequence[Operand], Settings], Array]
        self.on_device = lambda op, operands, settings: op.compute(operands, settings)
        # For each operation, those inputs' operations after which it may have a stable form.
        self.triggers: Mapping[Operation, Container[Operation]] = {}
        # A vertex to use in place of a step that has not been computed yet, or None.
        self.stabilise: Callable[[Vertex], Vertex | None] = lambda step: None
        # Is shown an operation on nodes, such as `<`, whose plain result leaves no vertex.
        self.observe: Callable[[Reverse, Operation, Sequence[Operand], FrameType], None]
        self.observe = lambda level, op, operands, frame: None


hooks = Hooks()
