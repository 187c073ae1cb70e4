"""The estimate of a scalar model that the caller has fitted: `shrink` between two transforms."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.denoising.scalar_tree import spread_decimated_variances
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.noise import add_noise_variance
from jaxhmt.models.params import Params
from jaxhmt.models.queries import posterior, shrink
from jaxhmt.noise.model import Channels, Estimate
from jaxhmt.wavelets import undecimated
from jaxhmt.wavelets.filters import get_filter_bank
from jaxhmt.wavelets.pyramid import Pyramid
from jaxhmt.wavelets.transforms import dwt, idwt, iswt, swt


def estimate_noise(
    params: Params, config: DenoiseConfig, sigma: Array, x: Channels, inflation: Array | int, _: Array | None
) -> Estimate:
    """The estimate for periodic `x` in unit noise. In the units of `params`, that is `sigma * inflation`."""
    return jax.vmap(partial(_estimate_channel, params, config))(x, (sigma * inflation).astype(x.dtype))


def _estimate_channel(params: Params, config: DenoiseConfig, x: Array, sigma: Array) -> Estimate:
    transform, invert = (swt, iswt) if config.shift_invariant else (dwt, idwt)
    coeffs = transform(sigma * x, config.wavelets[0], config.depth, ndim=x.ndim)
    noise = x - invert(shrink(params, coeffs, sigma)) / sigma
    variances = [level[None] / sigma**2 for level in _compute_posterior_variances(params, coeffs, sigma)]
    if not config.shift_invariant:
        return Estimate(noise, spread_decimated_variances(variances)[0])
    bank = jnp.asarray(get_filter_bank(config.wavelets[0]), x.dtype)
    return Estimate(noise, undecimated.synthesize(jnp.stack(variances), jnp.ones_like(x)[None], bank**2)[0])


def _compute_posterior_variances(params: Params, coeffs: Pyramid, sigma: Array) -> list[Array]:
    """For each level, the variance within the states plus that between their Wiener estimates.

    Its sweep is compiled only if the caller asks for error bars.
    """
    emission = params.emission
    assert isinstance(emission, Gaussian)
    all_means = jnp.zeros_like(emission.variances) if emission.means is None else emission.means
    states, variances = posterior(add_noise_variance(params, sigma**2), coeffs).states, []
    for level, (weights, values) in enumerate(zip(states, coeffs.details, strict=True)):
        shape = (-1, *(1,) * coeffs.ndim, params.state_count)
        clean, means = (leaf[level].reshape(shape) for leaf in (emission.variances, all_means))
        gains = clean / (clean + sigma**2)
        estimates = means + gains * (values[..., None] - means)
        deviations = estimates - (weights * estimates).sum(-1, keepdims=True)
        variances.append((weights * (gains * sigma**2 + deviations**2)).sum(-1).astype(values.dtype))
    return variances
