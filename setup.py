"""What microgrid depends on. All else about the package is in pyproject.toml.

Pictures need pygraphviz, which has no wheel for Pyodide, for Windows on ARM, or for Linux with musl
(Alpine). There it is left out, so that the rest installs. A marker can name the first two, but no
marker tells musl from glibc, so that is decided here, by the Python that builds the package.
"""

import os
import platform
import sysconfig

from setuptools import setup

PYGRAPHVIZ = "pygraphviz>=2.0"
HAS_A_WHEEL = (
    "sys_platform != 'emscripten' and (sys_platform != 'win32' or platform_machine != 'ARM64')"
)

if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""):
    # With Graphviz's headers, pip can build it.
    drawing = [PYGRAPHVIZ] if os.path.isdir("/usr/include/graphviz") else []
elif (sysconfig.get_platform(), platform.machine()) == ("win-amd64", "ARM64"):
    drawing = [PYGRAPHVIZ]  # an emulated Python has a wheel, though the marker says ARM64
else:
    drawing = [f"{PYGRAPHVIZ}; {HAS_A_WHEEL}"]

setup(
    install_requires=[
        "numpy>=2.1.2",  # earlier 2.1 releases widen float32 in threads other than the main one
        "graphviz>=0.20",
        "hypothesis>=6.100",
        "sympy>=1.13",
        "tqdm>=4.66",
        *drawing,
    ]
)
