"""The sweep is a fixed number of scans, so a deeper tree adds only the packing of its levels."""

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from jaxhmt._utils import xla
from tests import cases

SHALLOW_DEPTH, DEEP_DEPTH = 9, 19
# Each level is packed into its stage, checked for NaN and unpacked, and adds one round to the pairwise sums.
PER_LEVEL_PRIMITIVES = {
    *("broadcast_in_dim", "convert_element_type", "jit", "pad", "reshape", "slice"),
    *("is_finite", "select_n"),
    *("add", "optimization_barrier", "split"),
}
MAX_EQUATIONS_PER_LEVEL = 30  # `posterior` has 24 and `em_step` 23


def count_added_primitives(function, shallow_depth, deep_depth):
    def count_at_depth(depth):
        details = [jax.ShapeDtypeStruct((1, 1 << level), np.float32) for level in range(depth)]
        traced = jax.jit(function).trace(cases.make_tree_params(depth), hmt.Pyramid(details, ndim=1))
        return cases.count_primitives(traced.jaxpr.jaxpr)

    return count_at_depth(deep_depth) - count_at_depth(shallow_depth)


@pytest.mark.parametrize("function", [hmt.posterior, hmt.em_step])
def test_level_adds_no_step_of_the_sweep(function):
    added = count_added_primitives(function, SHALLOW_DEPTH, DEEP_DEPTH)
    assert set(added) <= PER_LEVEL_PRIMITIVES
    assert added.total() <= MAX_EQUATIONS_PER_LEVEL * (DEEP_DEPTH - SHALLOW_DEPTH)


def test_unrolled_sweep_violates_both_bounds(monkeypatch):
    monkeypatch.setattr(xla, "choose_unrolled_octaves", lambda *_: DEEP_DEPTH)
    added = count_added_primitives(lambda *inputs: hmt.posterior(*inputs), 2, 3)
    assert set(added) - PER_LEVEL_PRIMITIVES >= {"exp", "log"}
    assert added.total() > MAX_EQUATIONS_PER_LEVEL
