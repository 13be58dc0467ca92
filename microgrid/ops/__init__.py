"""The operations, grouped by subject. Importing this teaches NumPy's names to nodes."""

from . import (  # noqa: F401
    arranging,
    constant,
    devices,
    einsum,
    elementwise,
    exponential,
    factorisations,
    indexing,
    linalg,
    products,
    reducing,
    shape,
    sorting,
    special,
    statistics,
)
