"""Products with a constant sparse matrix."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from .linalg import STACKS


def sparse_matmul(matrix, x, on_left):
    return matrix @ x if on_left else x @ matrix


def product(function, draw):
    kinds = [sparse.csr_array, sparse.csc_array, sparse.coo_array, sparse.csr_matrix]
    matrix = draw(st.sampled_from(kinds))(np.float32([[1, 0, 2], [0, 0, -3]]))
    on_left, more = draw(st.booleans()), draw(STACKS)
    return lambda x: function(matrix, x, on_left), [(3, *more) if on_left else (*more, 2)]


TABLE = {product: [sparse_matmul]}
