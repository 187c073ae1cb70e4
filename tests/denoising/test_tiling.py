import jax
import numpy as np
import pytest

from jaxhmt.denoising.tiling import map_tiles, merge_tiles, plan_axis
from tests.cases import randn


def apply_by_tiles(function, x, axes):
    return merge_tiles(map_tiles(lambda tiles, *_: function(tiles), x, True, axes, None), axes)


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("space", [(5,), (129,), (70_001,), (300, 20), (9, 140, 150)])
def test_a_local_filter_on_tiles_equals_it_on_the_whole_signal(space, is_periodic):
    x, space_axes = randn(2, 3, *space), tuple(range(-len(space), 0))
    axes = [plan_axis(size, 8, 4, 128, is_periodic, len(space) == 1) for size in space]
    padded = np.pad(x, [(0, 0)] * 2 + [(1, 0)] * len(space), "wrap" if is_periodic else "symmetric")
    expected = padded[..., *(slice(size) for size in space)]
    np.testing.assert_allclose(
        apply_by_tiles(lambda v: np.roll(v, 1, space_axes), x, axes), expected, atol=1e-12
    )


def test_tiles_that_disagree_are_cross_faded():
    axes = [plan_axis(1000, 16, 4, 256, False, False)]
    means = apply_by_tiles(lambda v: 0 * v + v.mean(-1, keepdims=True), np.arange(1000.0)[None, None], axes)
    assert 0 < np.abs(np.diff(means)).max() <= axes[0].step / 16 + 1e-9


def test_traced_tiles_equal_concrete_ones():
    x, axes = np.float32(randn(2, 1, 300, 300)), [plan_axis(300, 8, 4, 128, False, False)] * 2
    np.testing.assert_array_equal(jax.jit(lambda x: apply_by_tiles(lambda v: 2 * v, x, axes))(x), 2 * x)
