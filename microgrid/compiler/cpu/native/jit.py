"""Turns a kernel's instructions into machine code for this processor, and a function to call it.

Every kernel is `int64 kernel(thread, ticket, arrays)`, where `arrays` is a C array of ndarrays,
which are not checked. Python calls it as `kernel(*arrays)`, which is thread 0 without the GIL.
Workers and the repeat loop call it by its address.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm
from llvmlite import ir

from ....graph.operation import DType
from . import cache
from .operands import ADDRESS, VOID, WORD, Code, Integer, Module, Operand, Pointer, int64

if llvm.llvm_version_info < (20,):
    raise ImportError(f"version 0.45 is needed, and this is {llvmlite.__version__}")

Kernel = Callable[..., int]
SIGNATURE = ir.FunctionType(WORD, [WORD, WORD, ADDRESS])
METH_FASTCALL = 0x80  # Python passes the arguments as a C array


def _processor() -> tuple[str, int]:
    """Its features, and the bytes in a vector register.

    MICROGRID_VECTOR_BITS=256 or 128 switches off wider ones, to test as on a simpler processor.
    """
    features = llvm.get_host_cpu_features()
    text, most = features.flatten(), os.environ.get("MICROGRID_VECTOR_BITS")
    if features.get("avx2") and most == "128":
        return f"{text},-avx", 16
    if features.get("avx512f"):
        return (f"{text},-avx512f", 32) if most == "256" else (text, 64)
    return text, 32 if features.get("avx2") else 16


def _target_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _FEATURES, opt=2, jit=True)


llvm.check_jit_execution()
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
for _name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong"):
    llvm.add_symbol(_name, ctypes.cast(ctypes.pythonapi[_name], ctypes.c_void_p).value)
_FEATURES, REGISTER_BYTES = _processor()
_machine = _target_machine()
_engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
# All but its instructions that a kernel's machine code depends on. Subroutines are in these files.
_toolchain = repr((llvmlite.__version__, _machine.triple, llvm.get_host_cpu_name(), _FEATURES))
_toolchain += "".join(
    file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))
)
_loaded: dict[str, Kernel] = {}
_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation could never compile.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class KernelCode(Code):
    """The body of a new kernel."""

    def __init__(self) -> None:
        super().__init__(ir.Function(Module(), SIGNATURE, "kernel"))
        self.thread, self.ticket = (Operand(self, each, int64) for each in self.function.args[:2])

    def array(self, number: int, dtype: DType) -> Pointer:
        """The first entry of one of the arrays. An ndarray has that address after its header."""
        place = Pointer(self, self.function.args[2], int64) + number
        field = Pointer(self, self.load(place.value, typ=ADDRESS), dtype)
        field = field.view(dtype, object.__basicsize__)
        return Pointer(self, self.load(field.value, typ=ADDRESS), dtype)

    def call_kernel(
        self, address: Operand, thread: Integer, ticket: Integer, arrays: Operand
    ) -> Any:
        """Call another kernel, given its address and that of its arrays."""
        function = self.inttoptr(address.value, SIGNATURE.as_pointer())
        numbers = self.integer(thread).value, self.integer(ticket).value
        result = self.call(function, [*numbers, self.inttoptr(arrays.value, ADDRESS)])
        return Operand(self, result, int64)

    def finish(self, result: Integer) -> Kernel:
        """End the body by returning `result`. It is compiled unless the same code has been."""
        self.ret(self.integer(result).value)
        name = "kernel_" + hashlib.sha256((_toolchain + str(self.module)).encode()).hexdigest()
        with _lock:
            if name not in _loaded:
                machine_code = cache.read(name)
                if machine_code is None:
                    machine_code = _compile(self.module, name)
                    cache.write(name, machine_code)
                _loaded[name] = _load(machine_code, name)
            return _loaded[name]


def _write_entry(module: Module, name: str) -> None:
    """The function that Python calls: `PyObject *entry(self, arrays, count)`."""
    code = Code(ir.Function(module, ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS, WORD]), name))
    state = code.extern("PyEval_SaveThread", ADDRESS)
    result = code.call(module.globals["kernel"], [WORD(0), WORD(0), code.function.args[1]])
    code.extern("PyEval_RestoreThread", VOID, state)
    code.ret(code.extern("PyLong_FromLongLong", ADDRESS, result))


def _compile(module: Module, name: str) -> bytes:
    """An object file. The code is already tiled and vectorised, and needs few passes."""
    while module.pending:
        module.pending.pop()()
    _write_entry(module, f"{name}_entry")
    module.triple, module.data_layout = _machine.triple, str(_machine.target_data)
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.get_function("kernel").name = name
        parsed.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(_machine, llvm.PipelineTuningOptions(1)))
        return _machine.emit_object(parsed)


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`, followed by the kernel's own address."""

    _fields_ = (
        *(("name", ctypes.c_char_p), ("entry", ctypes.c_void_p)),
        *(("flags", ctypes.c_int), ("doc", ctypes.c_char_p), ("address", ctypes.c_void_p)),
    )


def _load(machine_code: bytes, name: str) -> Kernel:
    """A built-in function, which is called in a tenth of the time that ctypes takes."""
    _engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    _engine.finalize_object()
    entry, address = map(_engine.get_function_address, (f"{name}_entry", name))
    method = _Method(b"kernel", entry, METH_FASTCALL, None, address)
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), method, None)


def addresses(kernel: Any, arrays: tuple) -> tuple[int, int]:
    """Those of a kernel and of a tuple's items, for `call_kernel`."""
    return kernel.__self__.address, id(arrays) + tuple.__basicsize__
