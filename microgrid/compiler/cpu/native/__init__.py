"""What a generated kernel calls, and what runs it. Everything here needs Numba.

operands      lets an intrinsic be written as plain arithmetic
vectors       pointers, and explicit vectors with their arithmetic
elementary    exp, log and their kin on vectors
products      matrix products on blocks
threads       shares a kernel's sweeps among threads
cache         compiles a kernel's source, and keeps the machine code on disk
loops         calls a kernel many times without returning to Python
internals     all that is used of Numba beyond its documented interface
"""
