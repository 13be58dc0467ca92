"""CUDA C++ with no card: compiled by NVRTC, and run on the host with real threads and barriers.

Blocks run one after another, last first, as nothing may depend on their order.
"""

import concurrent.futures
import ctypes
import functools
import importlib.util
import pathlib
import re
import subprocess
import tempfile

import numpy as np

SHIM = pathlib.Path(__file__).with_name("host_cuda.h")
SCALARS = {"bool": "?", "float": "f", "double": "d", "int64": "q", "int": "i", "unsigned": "I"}
SCALARS |= {"short": "h", "unsigned short": "H", "signed char": "b", "unsigned char": "B"}
_LAUNCH = re.compile(r"__launch_bounds__\((\d+)\) (\w+)\((.*)\) \{")

built = []  # the source of each kernel so far


class RawKernel:
    """As CuPy's, which checks no argument. This one checks them all against the signature."""

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def compile(self):
        self._function = getattr(_library(self.code), f"run_{self.name}")
        self._most_threads, self._parameters = _signatures(self.code)[self.name]

    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is tuple
        assert 0 < grid[0] < 2**31 and block[0] == self._most_threads <= 1024
        assert len(args) * 8 <= 4096
        values = []
        for (kind, pointer), given in zip(self._parameters, args, strict=True):
            assert given.dtype == np.dtype(SCALARS[kind]), (kind, given.dtype)
            assert pointer != isinstance(given, np.generic)
            address = given._numbers.ctypes.data if pointer else None
            values.append(np.array(address, np.uintp) if pointer else np.array(given))
        places = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
        self._function(grid[0], block[0], places)


def _signatures(code):
    """For each kernel: its most threads, and each parameter's type and whether it is a pointer."""

    def parameter(text):
        kind = re.sub(r"const |\*| __restrict__", "", text).rpartition(" ")[0]
        return kind, "*" in text

    return {
        name: (int(threads), [parameter(each) for each in parameters.split(", ")])
        for threads, name, parameters in _LAUNCH.findall(code)
    }


@functools.cache
def _library(code):
    built.append(code)
    runners = [
        f'extern "C" void run_{name}(int blocks, int threads, void** arguments) '
        f"{{ launch(microgrid::{name}, blocks, threads, arguments); }}"
        for name in _signatures(code)
    ]
    # An index outside a thread's own array, or an overflow in one, stops the process.
    checks = "-fsanitize=bounds,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor() as pool:
        on_the_card = pool.submit(nvrtc, code)
        path = f"{folder}/kernel.so"
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-pthread", "-w", *checks]
        command += ["-include", SHIM, "-o", path, "-x", "c++", "-"]
        done = subprocess.run(
            command, input="\n".join([code, *runners]), text=True, capture_output=True
        )
        on_the_card.result()
        assert not done.returncode, done.stderr
        return ctypes.CDLL(path)


@functools.cache
def _nvrtc_library():
    (folder,) = importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations
    for builtins in pathlib.Path(folder).glob("lib/libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # NVRTC asks for it by name
    return ctypes.CDLL(str(next(pathlib.Path(folder).glob("lib/libnvrtc.so.*"))))


@functools.cache
def nvrtc(code, card="sm_90"):
    """Compile to machine code with CuPy's options, and return the assembler's report."""
    library, program, size = _nvrtc_library(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [b"--std=c++17", b"-ftz=true", f"-arch={card}".encode(), b"--ptxas-options=-v"]
    library.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None)
    failed = library.nvrtcCompileProgram(program, 4, (ctypes.c_char_p * 4)(*options))
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.value.decode()
    return log.value.decode()
