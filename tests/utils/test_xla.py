from functools import partial

import jax
import numpy as np
import pytest

from jaxhmt._utils import xla


def count_members(transform, *shape):
    counts = []

    def record_count(x):
        counts.append(xla.count_vmap_members((np.ones(2, np.float32), {"x": x})))
        return x.sum()

    jax.eval_shape(transform(record_count), np.ones(shape, np.float32))
    return counts[0]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        pytest.param(lambda f: f, 1, id="plain"),
        pytest.param(jax.vmap, 3, id="vmap"),
        pytest.param(partial(jax.vmap, in_axes=2), 7, id="last-axis"),
        pytest.param(lambda f: jax.vmap(jax.vmap(f)), 15, id="nested"),
        pytest.param(lambda f: jax.vmap(jax.grad(f)), 3, id="vmap-of-grad"),
        pytest.param(lambda f: jax.jit(jax.vmap(f)), 3, id="jit-of-vmap"),
        pytest.param(lambda f: jax.vmap(jax.jit(f)), 1, id="vmap-outside-jit-is-invisible"),
        pytest.param(lambda f: lambda x: jax.vmap(lambda _: f(x))(x), 1, id="values-are-not-mapped"),
    ],
)
def test_count_vmap_members(transform, expected):
    assert count_members(transform, 3, 5, 7) == expected
