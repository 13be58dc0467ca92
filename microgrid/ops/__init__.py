"""One record per operation, grouped by subject. Importing this teaches NumPy's names to nodes."""

from . import (  # noqa: F401
    arithmetic,
    arranging,
    constant,
    devices,
    einsum,
    exponential,
    factorisations,
    indexing,
    joining,
    linalg,
    norms,
    products,
    reducing,
    selecting,
    shape,
    sorting,
    sparse,
    special,
    statistics,
    trigonometry,
)
