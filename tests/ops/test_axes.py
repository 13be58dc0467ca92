"""An operation's labels, and where an index puts its axes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.ops.axes import ARRAY, line_up, select
from microgrid.ops.indexing import getitem, split
from microgrid.ops.products import matmul
from microgrid.ops.shape import reshape

PARTS = [0, -1, None, ..., slice(None), slice(1, None), slice(None, None, -2), [0, 1], [[1], [0]]]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), max_size=5).map(tuple))
def test_an_index_has_numpys_shape(index):
    x = np.zeros((3, 4, 5, 6))
    key, arrays = split(index)
    try:
        wanted = x[index].shape
    except IndexError:
        with pytest.raises(IndexError):
            select(x.shape, key, [each.shape for each in arrays])
    else:
        assert select(x.shape, key, [each.shape for each in arrays]).shape == wanted


def test_a_matrix_product_sums_over_its_inner_axis():
    axes = line_up(matmul, [np.zeros((5, 2, 3)), np.zeros(3)], {})
    assert axes.operands == ((0, "row", "inner"), ("inner",))
    assert (axes.result, axes.shape, axes.join) == ((0, "row"), (5, 2), np.add)


def test_shapes_that_do_not_fit_are_an_error():
    with pytest.raises(mg.InputError, match=r"matmul failed on shapes \(2, 3\) and \(2,\)"):
        line_up(matmul, [np.zeros((2, 3)), np.zeros(2)], {})


def test_a_reshape_keeps_only_the_axes_that_it_does_not_merge():
    axes = line_up(reshape, [np.zeros((5, 2, 3))], {"shape": (5, 6)})
    assert axes.operands[0] == (axes.result[0], None, None)
    assert axes.result[0] is not None


def test_an_index_that_counts_runs_in_step_with_its_axis():
    operands, key = [np.zeros((4, 3)), np.arange(4), np.zeros(4, int)], {"key": (ARRAY, ARRAY)}
    assert line_up(getitem, operands, key).operands == ((None, None), (0,), (0,))
    assert line_up(getitem, operands, key, counters=[1]).operands == ((0, None), (0,), (0,))


def test_a_mask_has_no_known_shape():
    assert line_up(getitem, [np.zeros(3), np.ones(3, bool)], {"key": (ARRAY,)}) is None
