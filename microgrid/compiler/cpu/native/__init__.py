"""What kernels are written with, and what runs them. Everything here needs llvmlite.

operands      LLVM's instructions, written as arithmetic and loops
vectors       loads, stores and folds on SIMD vectors
elementary    exp, log and their kin on vectors
products      matrix products on blocks
jit           turns a kernel's instructions into a function that Python can call
cache         keeps the machine code on disk
threads       shares a kernel's sweeps among threads
loops         calls a kernel many times without returning to Python
"""
