"""One record per operation, grouped by subject. Importing this teaches NumPy's names to nodes."""

from . import arithmetic, constant, exponential, indexing, products, reducing, selecting, shape
from . import stable as stable

__all__ = [
    "arithmetic",
    "constant",
    "exponential",
    "indexing",
    "products",
    "reducing",
    "selecting",
    "shape",
]
