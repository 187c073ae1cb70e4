import jax.numpy as jnp
import pytest

from jaxhmt._utils import compilation
from jaxhmt.denoising import execution, pipeline
from jaxhmt.noise.model import Estimate

# A `jit` of its own keeps the stub's programs apart from the real ones.
denoise_tiles_with_stub = compilation.jit(pipeline._denoise_tiles)


def estimate_by_smoothing(x, noise_std, prior, config, step):
    smooth = x
    for axis in range(1, x.ndim):
        smooth = (jnp.roll(smooth, 1, axis) + smooth + jnp.roll(smooth, -1, axis)) / 3
    return Estimate(x - smooth, jnp.full_like(x, 0.25) * (1 if noise_std is None else noise_std**2))


@pytest.fixture
def stub_estimator(monkeypatch):
    """Replaces the models by a three-sample mean along each axis, which reports an error of `sigma / 2`."""
    monkeypatch.setattr(pipeline, "estimate_in_white_noise", estimate_by_smoothing)
    for name in ("denoise_tiles", "denoise_traced_tiles"):
        monkeypatch.setattr(execution, name, denoise_tiles_with_stub)
