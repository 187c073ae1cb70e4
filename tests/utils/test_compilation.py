import jax
import jax.extend.backend
import numpy as np

import jaxhmt as hmt
from jaxhmt._utils import compilation


def count_live_programs():
    return len(jax.extend.backend.get_backend().live_executables())


def test_live_programs_are_bounded_with_lru_eviction(monkeypatch):
    traced_shapes = []

    @compilation.jit
    def double(x):
        traced_shapes.append(x.shape)
        return 2 * x

    caller_function = jax.jit(lambda x: traced_shapes.append("caller") or x + 1)
    caller_function(1.0)
    monkeypatch.setattr(compilation, "MAX_EQUATION_COUNT", 400)
    counts = []
    for size in range(2, 42, 2):
        hmt.dwt(np.ones((size, 8), np.float32), "haar", 1, ndim=2)
        assert double(np.ones(3)).tolist() == [2, 2, 2]
        counts.append(count_live_programs())
    caller_function(2.0)
    assert max(counts[10:]) <= max(counts[:10])
    assert traced_shapes == ["caller", (3,)]
