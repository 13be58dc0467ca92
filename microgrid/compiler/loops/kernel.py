"""Runs a table. An instruction with no machine code returns to Python, where NumPy does it."""

from __future__ import annotations

import itertools
import re
import string
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...graph.operation import CONSTANT, Array, Operand
from ...graph.tape import Vertex, quietly
from ..cpu import LINE
from ..kernels import RETURN_MISS, Checks, Kernel
from ..outcomes import Miss
from ..recording import INPUT
from ..source import Source
from . import machine
from .merging import merge
from .table import STATUS, Formula, Instruction, Table

# Each takes about 10 ms to build. Only a loop whose shapes change at each step has more, as one
# over `x[:t]` does, and NumPy then runs those that are used least.
MOST_INSTRUCTIONS = 250


class Work(NamedTuple):
    """The memory of one running call, and views of its ends."""

    memory: np.ndarray
    scratch: np.ndarray
    status: np.ndarray
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class LoopKernel(Kernel):
    """The table of `vertices`, and the code for its instructions."""

    def __init__(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> None:
        table = Table(vertices, outputs, checks)
        self.inputs = [vertex for vertex in table.inputs if vertex.op is not CONSTANT]
        self.outputs = outputs
        self.runner = runner = Runner(table)
        counts = [(each, table.runs[number]) for each, number in table.instructions.items()]
        unfused: Counter[str] = Counter()
        for each, count in counts:
            if each not in runner.built:
                unfused[each.formula.op.name] += count
        listed = ", ".join(f"{name} ({count})" for name, count in unfused.items())
        self.summary = (
            f"Fused {len(vertices):,} operations as a loop (a table of {len(table.starts):,} rows,"
            f" with {len(counts):,} distinct formulas)."
        ) + f" As NumPy: {listed}." * bool(unfused)
        counts.sort(key=lambda pair: -pair[1])
        self._listing = [f"# {n:7,} x  {_describe(each)}" for each, n in counts[:MOST_INSTRUCTIONS]]

    def write_call(self, source: Source, names: Mapping[Vertex, str]) -> str:
        given = ", ".join(names[vertex] for vertex in self.inputs)
        results = "".join(f", {names[vertex]}" for vertex in self.outputs)
        source.add(f"[status{results}] = {source.bind(self.runner.run, 'run_table')}({given})")
        source.add(RETURN_MISS)
        weak = [names[vertex] for vertex in self.outputs if vertex.value.weak]
        source.add(*(f"{name} = {name}.item()" for name in weak))
        return "\n".join(self._listing) + "\n"


class Runner:
    """All that a call needs. It holds no vertex, so the recording can be freed."""

    def __init__(self, table: Table) -> None:
        self._instructions = [None, *table.instructions]
        # Reading the rows is much of a scalar instruction's work, so they are as narrow as can be.
        self._words = np.array(table.words, np.uint32 if table.size < 1 << 32 else np.int64)
        common = {self._instructions[n] for n, _ in table.runs.most_common(MOST_INSTRUCTIONS)}
        self.built = {each for each in common if each and machine.can_build(each)}
        alone = [[each] if each in self.built else [] for each in self._instructions]
        groups = merge(self._words, np.array(table.starts), alone)
        self._run, self._scratch = machine.build(groups, len(alone), self._words.dtype)
        self._size = table.size
        ends = [(vertex, formula, at) for vertex, (formula, (at,), _) in table.inputs.items()]
        self._constants = [(f, at, v.value.numbers) for v, f, at in ends if v.op is CONSTANT]
        self._inputs = [(f, at) for v, f, at in ends if v.op is not CONSTANT]
        self._outputs = [(formula, at) for formula, (at,), _ in table.outputs.values()]
        self._spare: deque[Work] = deque()  # each running call has memory of its own

    def run(self, *inputs: Operand) -> list[Operand]:
        """The `Miss` values of the checks that failed, and then the outputs."""
        try:
            work = self._spare.pop()
        except IndexError:
            work = self._allocate()
        for view, value in zip(work.inputs, inputs, strict=True):
            view[...] = value
        work.status[0] = 0
        row = self._run(work.memory, work.scratch, self._words)
        if row < len(self._words) - 1:
            quietly(self._finish, work, row)
        results = [
            work.status[0],
            *[view.copy() if view.ndim else view[()] for view in work.outputs],
        ]
        self._spare.append(work)
        return results

    def _allocate(self) -> Work:
        memory = np.zeros(self._size + LINE, np.uint8)
        memory = memory[-memory.ctypes.data % LINE :]
        for formula, address, numbers in self._constants:
            _view(memory, formula, address)[...] = numbers
        ends = ([_view(memory, *end) for end in side] for side in (self._inputs, self._outputs))
        scratch = np.empty(self._scratch, np.uint8)
        return Work(memory, scratch, memory[STATUS:][:8].view(np.int64), *ends)

    def _finish(self, work: Work, row: int) -> None:
        """Go on from a row that is NumPy's."""
        words = self._words.data
        while (instruction := self._instructions[words[row]]) and not work.status[0]:
            target, formula, adds, check = instruction
            addresses = words[row + 1 : row + 2 + formula.arrays]
            try:
                value = _evaluate(formula, work.memory, iter(addresses[1:]))
            except Exception:  # the plain call will explain it
                value = None
            if value is None or np.shape(value) != formula.spec.shape:
                work.status[0] = Miss.STALE.value
            elif check:
                work.status[0] = 0 if np.all(value) else check.value
            else:
                view = _view(work.memory, target, addresses[0])
                view[...] = view + value if adds else value
            row += 1 + len(addresses)
            row += self._run(work.memory, work.scratch, self._words[row:])


def _view(memory: np.ndarray, array: Formula, address: int) -> np.ndarray:
    dtype = array.spec.dtype
    strides = [stride * dtype.itemsize for stride in array.strides]
    return np.ndarray(array.spec.shape, dtype, memory, address, strides)


def _evaluate(formula: Formula, memory: np.ndarray, addresses: Iterator[int]) -> Array:
    if formula.op is CONSTANT:
        return formula.spec.numbers
    if formula.op is INPUT:
        value = _view(memory, formula, next(addresses))[()]
    else:
        operands = [_evaluate(part, memory, addresses) for part in formula.parts]
        value = formula.op.forward(*operands, **formula.params)
    return np.asarray(value).item() if formula.spec.weak else value


def _describe(instruction: Instruction) -> str:
    """An instruction for `.source`. Each array is a letter and its shape."""
    letters = itertools.cycle(string.ascii_lowercase)

    def text(formula: Formula) -> str:
        op, parts = formula.op, [text(part) for part in formula.parts]
        if op is INPUT:
            return f"{next(letters)}{list(formula.spec.shape) or ''}"
        if op.sign and len(parts) == 2:
            return f"({parts[0]} {op.sign} {parts[1]})"
        name = re.sub(r"\s", " ", op.sign or op.name)  # a user's name must not end the comment
        return f"{name}({', '.join(parts)})" if parts else repr(formula.spec.numbers)

    target, formula, adds, check = instruction
    return f"{'check' if check else text(target) + (' +=' if adds else ' =')} {text(formula)}"
