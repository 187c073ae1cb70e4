"""An exact draw from the posterior of a scalar tree that is fitted to one signal in white noise."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmt._utils.batching import map_batch
from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.denoising.ensemble import MAX_ALL_SHIFTS_SAMPLES, PASS_COUNT
from jaxhmt.denoising.scalar_tree import fit_scalar_model
from jaxhmt.models.sampling import sample_posterior
from jaxhmt.noise.model import Channels, Estimate
from jaxhmt.wavelets.transforms import dwt, idwt, swt


def draw_noise(key: Array, config: DenoiseConfig, x: Channels, noise_std: Channels | None) -> Estimate:
    """The noise of periodic `x`, which has `noise_std`, or else 1, in one draw of the clean signal.

    Each draw has a grid of its own, so that no position is favoured.
    """

    def draw_channel(key: Array, x: Array) -> Array:
        transform = swt if x.size <= MAX_ALL_SHIFTS_SAMPLES else dwt
        options = config.wavelets[0], config.depth
        params = fit_scalar_model(transform(x, *options, ndim=x.ndim), "tree", config.state_count, PASS_COUNT)
        shift_key, key = jax.random.split(key)
        shift, space = jax.random.randint(shift_key, (x.ndim,), 0, 2**config.depth), tuple(range(x.ndim))
        coeffs = dwt(jnp.roll(x, shift, space), *options, ndim=x.ndim)
        clean = idwt(sample_posterior(key, params, coeffs, 1.0, sample_count=1).coeffs)[0]
        return x - jnp.roll(clean, -shift, space)

    unit = 1 if noise_std is None else noise_std
    return Estimate(
        unit * map_batch(draw_channel, jax.random.split(key, len(x)), x / unit), jnp.zeros_like(x)
    )
