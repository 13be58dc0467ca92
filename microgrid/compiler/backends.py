"""The back ends, in the order in which they are offered a recording.

The first that takes it is used, and generated NumPy if none does. Importing one must be cheap, and
must not need the library that it is for.
"""

from .cpu import Cpu
from .cuda import Cuda, Cupy
from .kernels import Backend
from .loops import Loops

BACKENDS: list[Backend] = [
    Cuda(),
    Cupy(),
    Loops(),
    Cpu(),
]
