"""A kernel: passes as a few launches, the memory between them, and the lines that call them.

A pass with many blocks is a launch of its own, as only a launch's end makes blocks wait for each
other. Small passes in a row share a launch of one block, with a barrier after each. So on small
data, a cost and its gradient are one launch.
"""

from __future__ import annotations

import functools
import importlib.resources
import math
from collections.abc import Mapping
from types import ModuleType

from ...arrays.devices import is_number, is_on_device
from ...graph.operation import CONSTANT
from ...graph.tape import Vertex
from ..kernels import RETURN_MISS, Checks, Declined, Kernel
from ..recording import INPUT
from ..source import Source
from ..statements import Buffer, Lowering
from .passes import Pass, plan
from .writing import TYPES, PassWriter, identifier

MOST_PARAMETERS = 500  # a launch takes 4,096 bytes of them, and a pointer is 8
WORD = 8  # bytes in an entry of `work`, which holds the status and then all that is not an output


class _Lowering(Lowering):
    """Each sum gets a buffer of its own. One with several writers could not stay in registers."""

    def _is_spare(self, source: Vertex, vertex: Vertex) -> bool:
        return False


class CudaKernel(Kernel):
    """The fused form of `vertices`, for the arrays of `library`."""

    inputs: dict[Vertex, Buffer]
    outputs: dict[Vertex, Buffer]

    def __init__(
        self, library: ModuleType, vertices: list[Vertex], outputs: list[Vertex], checks: Checks
    ) -> None:
        lowering = _Lowering(vertices, outputs, checks)
        self.inputs, self.outputs = lowering.inputs, lowering.outputs
        if len(self.inputs) + len(self.outputs) > MOST_PARAMETERS:
            raise Declined("it has more arrays than a launch can take")
        for vertex, buffer in self.inputs.items():
            if not _is_read_in_place(vertex, buffer):
                buffer.strides = None
        self._library, self._checks = library, bool(lowering.status.writers)
        self._passes = plan(lowering.statements)
        self._source = Source()
        self._pointers: dict[Buffer, str] = {}
        self._in_work: list[str] = []  # a declaration of each pointer into `work`
        self._words = 1
        launches: list[list[Pass]] = []
        for each in self._passes:
            last = launches[-1][0] if launches else None
            if not (last and each.blocks == last.blocks == 1 and each.threads == last.threads):
                launches.append([])
            launches[-1].append(each)
        self._code = self._write(launches)
        try:
            code = f"{_prelude()}\nnamespace microgrid {{\n{self._code}}}\n"
            self._launches = [
                (library.RawKernel(code, f"launch_{number}", ("--std=c++17",)), launch[0])
                for number, launch in enumerate(launches)
            ]
            for function, _ in self._launches:  # CuPy builds the source once, and keeps it on disk
                function.compile()
        except Exception as error:  # from NVRTC, from the driver, or from a search for either
            raise Declined(f"its CUDA did not build ({type(error).__name__}: {error})") from error
        examples = max(each.length for each in self._passes)
        count = sum(each.length == examples for each in self._passes)
        self.summary = (
            f"Fused {len(vertices)} operations as CUDA "
            f"(launches: {len(launches)}; passes: {count} over {examples:,} entries)."
        )

    def _write(self, launches: list[list[Pass]]) -> str:
        """The source of all launches. Each takes `work`, the inputs and the outputs."""
        source, parameters = self._source, ["int64* work"]
        for vertex, buffer in (*self.inputs.items(), *self.outputs.items()):
            name, kind = identifier(source, buffer.name), TYPES[buffer.dtype.char]
            if vertex in self.outputs:
                parameters.append(f"{kind}* {name}")
            elif _is_by_value(vertex):
                parameters.append(f"const {kind} {name}")
                name = f"(&{name})"
            else:
                parameters.append(f"const {kind}* __restrict__ {name}")
            self._pointers[buffer] = name
        # What some pass does not find in its registers must be in memory.
        kept = set(self.outputs.values()) | {
            ref.buffer.owner
            for each in self._passes
            for statement in each.statements
            for ref in statement.inputs()
            if ref.buffer not in each.private
        }
        functions = []
        for number, launch in enumerate(launches):
            source.lines = []
            for each in launch:
                PassWriter(source, each, self._pointer, kept).write()
                source.add(*["__syncthreads();"] * (each is not launch[-1]))
            bounds = f"__launch_bounds__({launch[0].threads})"
            header = f'extern "C" __global__ void {bounds} launch_{number}'
            lines = [f"{header}({', '.join(parameters)}) {{", *self._in_work, *source.lines]
            functions.append("\n    ".join(lines) + "\n}\n")
        return "\n".join(functions)

    def _pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            name = self._pointers[buffer] = identifier(self._source, buffer.name)
            kind = TYPES[buffer.dtype.char]
            self._in_work.append(f"{kind}* {name} = ({kind}*)(work + {self._words}LL);")
            self._words += math.ceil(buffer.size * buffer.dtype.itemsize / WORD)
        return self._pointers[buffer]

    def write_call(self, source: Source, names: Mapping[Vertex, str]) -> str:
        add, bind, library = source.add, source.bind, self._library
        cupy, arguments = bind(library, "cupy"), ["work"]
        add(f"work = {cupy}.zeros({self._words}, np.int64)")
        for vertex, buffer in self.inputs.items():
            name, dtype = names[vertex], f"np.{buffer.dtype.name}"
            if _is_read_in_place(vertex, buffer):
                # A launch would follow a pointer into another card's memory. The plain call checks.
                add(f"if {name}.device != work.device: return STALE")
            elif _is_by_value(vertex):  # a launch passes a scalar's bytes as they are
                name = f"{dtype}({name})"
            elif vertex.op is CONSTANT:
                name = bind(library.asarray(vertex.value.numbers, buffer.dtype, "C"), "constant")
            else:
                name = f"{cupy}.asarray({name}, {dtype}, 'C')"
            arguments.append(name)
        in_registers = {buffer for each in self._passes for buffer in each.private}
        for vertex, buffer in self.outputs.items():
            make = "zeros" if buffer.writers[0].fold and buffer not in in_registers else "empty"
            add(f"{names[vertex]} = {cupy}.{make}({vertex.value.shape}, np.{buffer.dtype.name})")
            arguments.append(names[vertex])
        given = source.name("arguments")
        add(f"{given} = {', '.join(arguments)},")
        for number, (function, first) in enumerate(self._launches):
            launch = bind(function, f"launch_{number}")
            add(f"{launch}(({first.blocks},), ({first.threads},), {given})")
        add(f"del {given}")
        if self._checks:
            add("status = int(work[0])  # this waits for the device")
            add(RETURN_MISS)
        add(*(f"{names[each]} = float({names[each]})" for each in self.outputs if each.value.weak))
        return "".join(f"# {line}\n" for line in self._code.splitlines())


def _is_read_in_place(vertex: Vertex, buffer: Buffer) -> bool:
    """Whether it is an argument on the device, whose strides the program has checked."""
    return vertex.op is INPUT and is_on_device(vertex.value.numbers) and not buffer.packed


def _is_by_value(vertex: Vertex) -> bool:
    return vertex.value.weak or (vertex.op is INPUT and is_number(vertex.value.numbers))


@functools.cache
def _prelude() -> str:
    return importlib.resources.files(__package__).joinpath("prelude.cuh").read_text()
