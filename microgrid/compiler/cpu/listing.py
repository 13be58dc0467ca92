"""A kernel's sweeps in the notation of Python, for `.source` to show. This text is never run."""

from __future__ import annotations

import ast
import contextlib
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..schedule import Sweep, is_product, lengths, placed
from ..source import Source
from ..statements import Buffer, Index, Ref, Statement
from .layout import Layout

COUNTERS = ["i", "j", "k", *(f"k{loop}" for loop in range(3, 64))]
_FOLDS = {None: "{0} = {1}", "sum": "{0} += {1}", "or": "{0} |= {1}"}
_FOLDS |= {"max": "{0} = maximum({0}, {1})", "min": "{0} = minimum({0}, {1})"}


class Listing:
    """The text of a kernel. `blocks` has a remark on how each sweep is divided."""

    def __init__(
        self,
        sweeps: list[Sweep],
        layout: Layout,
        inputs: Iterable[Buffer],
        blocks: dict[Sweep, str],
    ) -> None:
        self._source = source = Source(["block", "blocks", *COUNTERS])
        self._layout = layout
        self._names: dict[Buffer, str] = {}
        self._uses = Counter(
            ref.buffer for sweep in sweeps for each in sweep.statements for ref in each.inputs()
        )
        with source.block(f"({', '.join(map(self._name, inputs))}):"):
            for sweep in sweeps:
                if not sweep.length:
                    self._write(sweep.statements)
                    continue
                with source.block(f"for block in blocks({sweep.length}):  # {blocks[sweep]}"):
                    for nest in sweep.nests:
                        self._write(nest)
        self.text = str(source)

    def _write(self, nest: list[Statement]) -> None:
        lanes, sizes = self._layout.lanes[nest[0]], lengths(nest[0])
        innermost = lanes.loop if lanes and lanes.width else None
        remarks = {lanes.loop: f"  # {lanes.width} at a time"} if lanes else {}
        if is_product(nest[0]):
            remarks = {0: "  # as a matrix product"}
        with contextlib.ExitStack() as loops:
            for loop in sorted(range(len(sizes)), key=lambda at: innermost == at):
                turns = f"range({sizes[loop]})" if loop else "block"
                header = f"for {COUNTERS[loop]} in {turns}:{remarks.get(loop, '')}"
                loops.enter_context(self._source.block(header))
            for each in nest:
                operands = [f"({self._entry(placed(each, ref))})" for ref in each.reads]
                value, buffer = each.formula.format(*operands), each.target.buffer
                brief = buffer.name is None and self._uses[buffer] == 1 and len(value) < 60
                is_copy = each.formula == "{0}" and not (each.fold or buffer.shape)
                if (brief and buffer in self._layout.locals) or (is_copy and not buffer.external):
                    self._names[buffer] = value  # it is written out where it is used
                else:
                    line = _FOLDS[each.fold].format(self._entry(placed(each, each.target)), value)
                    self._source.add(ast.unparse(ast.parse(line)))  # which drops spare brackets

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            self._names[buffer] = self._source.name(buffer.name)
        return self._names[buffer]

    def _entry(self, ref: Ref) -> str:
        buffer = ref.buffer
        if buffer.constant is not None:
            return str(np.asarray(buffer.constant).item())
        name = self._name(buffer.owner) + f".reshape{buffer.shape}" * bool(buffer.parent)
        if buffer.size == 1 or buffer in self._layout.locals:
            return name
        return f"{name}[{', '.join(map(self._position, ref.axes))}]"

    def _position(self, part: Index) -> str:
        if part.loop is None and not part.lookup:
            return str(part.start)
        counter = f"({self._entry(part.lookup)})" if part.lookup else COUNTERS[part.loop or 0]
        return (
            f"{part.step} * " * (part.step != 1) + counter + f" + {part.start}" * (part.start != 0)
        )
