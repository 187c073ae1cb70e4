"""Scalar trees for one signal in white noise: all shifts of several wavelets, combined."""

from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils.arrays import compute_local_mean
from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.denoising.scalar_tree import compute_noise_posterior, fit_scalar_model
from jaxhmt.models.layout import build_layout
from jaxhmt.noise.model import Channels, Estimate
from jaxhmt.wavelets import undecimated
from jaxhmt.wavelets.filters import get_filter_bank
from jaxhmt.wavelets.pyramid import Pyramid

PASS_COUNT = 15
MAX_ALL_SHIFTS_SAMPLES = 2**14  # up to it a stable fit needs every shift; above it, one is enough

# The noise-only state's variance is multiplied by this in the last sweep. Shifts share their noise, so a
# chance peak survives the averaging, and the best threshold is higher than for a single shift.
NOISE_VARIANCE_INFLATION = 1.3

# A wavelet's weight at a sample is exp(log-likelihood / TEMPERATURE - RISK_WEIGHT * local risk).
TEMPERATURE, RISK_WEIGHT, RISK_RADIUS = 60.0, 0.3, 64


def estimate_noise(x: Channels, noise_std: Channels | None, config: DenoiseConfig) -> Estimate:
    """The estimate for one periodic channel, in noise whose standard deviation is `noise_std`, or else 1."""
    banks = [get_filter_bank(wavelet) for wavelet in config.wavelets]
    tap_count = max(bank.shape[1] for bank in banks)
    banks = np.stack([np.pad(bank, ((0, 0), ((tap_count - bank.shape[1]) // 2,) * 2)) for bank in banks])
    members, log_weights = lax.map(partial(_estimate_member, x, noise_std, config), banks.astype(x.dtype))
    weights = jax.nn.softmax(lax.stop_gradient(log_weights), axis=0)
    noise = (weights * members.noise).sum(0)
    return Estimate(noise, (weights * (members.variance + jnp.square(members.noise - noise[None]))).sum(0))


def calibrate_variance(variance: Channels) -> Channels:
    """The error variance in unit noise, from the mean over shifts of the posterior variance.

    Averaging over shifts about halves the error. But the noise-only state also removes weak signal, which
    its variance omits, and there is more of that where even the smoothest parts have a large variance.
    """
    harmonic_mean = 1 / (1 / variance).mean(range(1, variance.ndim), keepdims=True)
    return variance / 2 + jnp.minimum(45 * harmonic_mean**3, 0.2)


def _estimate_member(
    x: Channels, noise_std: Channels | None, config: DenoiseConfig, bank: Array
) -> tuple[Estimate, Array]:
    """One member's estimate, and the logarithm of its weight."""
    details, approx = undecimated.analyze(x, bank, config.depth)
    detail_variances, approx_variance = 1, jnp.ones_like(x)
    if noise_std is not None:
        detail_variances, approx_variance = undecimated.analyze(noise_std**2, bank**2, config.depth)

    def replace_band(details: Array, band: Array) -> tuple[Array, list[Array]]:
        noise, *others = _estimate_band(lax.dynamic_slice_in_dim(details, band, 1, 2), config)
        return lax.dynamic_update_slice_in_dim(details, noise, band, 2), others

    # Bands are independent, and one at a time they fit in the cache.
    bands = jnp.arange(details.shape[2])
    noise, (variance, log_likelihoods) = lax.scan(replace_band, details / detail_variances**0.5, bands)
    noise = undecimated.synthesize(noise * detail_variances**0.5, jnp.zeros_like(approx), bank)
    variance = jnp.moveaxis(variance[:, :, :, 0], 0, 2) * detail_variances
    variance = undecimated.synthesize(variance, approx_variance, bank**2)
    if x.ndim > 2:  # images mix every kind of feature, and equal weights do best
        return Estimate(noise, variance), jnp.zeros((1,) * x.ndim, x.dtype)

    # Stein's risk estimate: the posterior variance is the estimate's sensitivity to the noise. Stein's
    # factor is 2; one more accounts for the parameters having been fitted to the same noise.
    risk = (noise * noise + 3 * variance) / (1 if noise_std is None else noise_std**2)
    risk = RISK_RADIUS * compute_local_mean(risk, RISK_RADIUS, 1)
    return Estimate(noise, variance), log_likelihoods.sum() / TEMPERATURE - RISK_WEIGHT * risk


def _estimate_band(details: Float[Array, "levels 1 1 *space"], config: DenoiseConfig) -> tuple[Array, ...]:
    """The posterior mean and variance of one band's noise, and the band's log-likelihood."""
    coeffs = Pyramid(jnp.unstack(details), ndim=details.ndim - 3, decimated=False)
    fit_coeffs = _select_fit_coefficients(coeffs, config.margin if coeffs.ndim == 1 else 0)
    params = fit_scalar_model(fit_coeffs, config.model, config.state_count, PASS_COUNT)
    layout = build_layout(params.structure, None, coeffs)
    log_likelihood, ((noise, variance),) = compute_noise_posterior(params, layout, NOISE_VARIANCE_INFLATION)
    return noise, variance, log_likelihood


def _select_fit_coefficients(coeffs: Pyramid, margin: int) -> Pyramid:
    """The complete trees of an undecimated pyramid inside `margin`; if it is large, those of one shift."""
    depth, space = len(coeffs.details), coeffs.get_space_shape(0)
    is_decimated = prod(space) > MAX_ALL_SHIFTS_SAMPLES
    start = (0, 0, *(margin,) * coeffs.ndim)
    stop = (1, 1, *(size - margin - (size - 2 * margin) % 2**depth for size in space))
    details = [
        lax.slice(v, start, stop, (1, 1, *(2 ** (depth - level) if is_decimated else 1,) * coeffs.ndim))
        for level, v in enumerate(coeffs.details)
    ]
    return Pyramid(details, ndim=coeffs.ndim, decimated=is_decimated)
