"""The compiled program for one tile: transform its noise into unit white noise, and estimate the signal."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmt._utils import compilation, xla
from jaxhmt._utils.arrays import append_axes
from jaxhmt._utils.batching import map_batch, map_samples
from jaxhmt._utils.normalization import Normalization, estimate_normalization
from jaxhmt.denoising import fixed_tree, sampling
from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.denoising.estimators import estimate_in_white_noise, estimate_on_principal_axes
from jaxhmt.denoising.gaps import (
    Gaps,
    add_gap_variance,
    estimate_with_gaps,
    find_gaps,
    interpolate_gaps,
)
from jaxhmt.denoising.prior import Prior
from jaxhmt.models.params import Params
from jaxhmt.noise import whitening
from jaxhmt.noise.model import Channels, Estimate, NoiseModel
from jaxhmt.noise.variance_stabilization import Stabilizer, build_stabilizer
from jaxhmt.noise.whitening import mix_channels

# Noise levels relative to a tile's range. A noiseless tile is estimated at the first, which only fills its
# gaps. Above the second the signal is negligible, and its squares could underflow.
NOISELESS_TILE_LEVEL, MAX_NOISE_LEVEL = 1e-3, 1e4
MIN_RELATIVE_STD = 1e-3  # of varying noise; the estimators divide by it
# A spectrum is raised to this fraction of its mean, by the number of space axes. Compression moves noise into
# its nulls at edges, and the image models lose accuracy on strongly sharpened input.
MIN_WHITENED_POWER = {1: 0, 2: 0.6, 3: 0.1}


class Inputs(NamedTuple):
    """The arrays of `denoise`, as `(channels, ...)` for one tile."""

    x: Any
    noise: Any  # a `NoiseModel`
    input_scale: Any = None  # of `x`, in the caller's units, if `Params` need it and it is not 1
    signal_range: Any = None  # the whole signal's `Normalization`, if a tile may lie wholly in a gap
    key: Any = None  # with one, the result is a draw from the posterior instead of its mean


class Outputs(NamedTuple):
    change: Any  # what to add to `x`; in a gap, the value itself
    std: Any  # None unless `DenoiseConfig.compute_std` is set


def _denoise_tiles(
    inputs: Inputs, _: Array, prior: Prior | Params | None, *, config: DenoiseConfig
) -> Outputs:
    return map_batch(partial(denoise_tile, prior=prior, config=config), inputs)


# Only an outermost jit accepts compiler options.
denoise_tiles = compilation.jit(_denoise_tiles, compiler_options=xla.FAST_COMPILER_OPTIONS)
denoise_traced_tiles = compilation.jit(_denoise_tiles)


@compilation.jit
def sample_tiles(inputs: Inputs, _: Array, __: None, *, config: DenoiseConfig, sample_count: int) -> Array:
    """The `Outputs.change` of many draws, concatenated along the channel axis. Keys are raw key data."""

    def sample_tile(inputs: Inputs) -> Array:
        def draw(key: Array) -> Array:
            return denoise_tile(inputs._replace(key=key), None, config).change

        draws = map_samples(draw, jax.random.wrap_key_data(inputs.key), sample_count, inputs.x.size)
        return draws.reshape(-1, *inputs.x.shape[1:])

    return map_batch(sample_tile, inputs)


def denoise_tile(inputs: Inputs, prior: Prior | Params | None, config: DenoiseConfig) -> Outputs:
    """The outputs for one periodic tile."""
    gaps = find_gaps(inputs.x, config.may_have_gaps)
    x, normalization = _normalize_tile(inputs, gaps)
    centre, scale = normalization
    noise, is_exact = _normalize_profile(inputs.noise, gaps)
    stabilizer, is_noiseless = _build_bounded_stabilizer(noise, normalization)

    if isinstance(prior, Params):
        sigma = (scale * stabilizer.unit).ravel() * (1 if inputs.input_scale is None else inputs.input_scale)
        estimator = partial(fixed_tree.estimate_noise, prior, config, sigma)
    else:
        estimator = partial(_estimate_stabilized, noise, prior, config, inputs.key)
    filled, estimate = estimate_with_gaps(estimator, stabilizer.apply(x), gaps)
    stabilized_mean = filled - estimate.noise
    mean = stabilizer.clip_to_support(
        stabilizer.invert(stabilized_mean), x.min(range(1, x.ndim), keepdims=True)
    )

    change = jnp.where(is_noiseless | is_exact, 0, (mean - x) * scale)
    change = jnp.where(gaps.mask, centre + mean * scale, change)
    change = jnp.where(jnp.isinf(inputs.x).any() | jnp.isnan(centre).any(), jnp.nan, change)
    if not config.compute_std:
        return Outputs(change, None)
    variance = estimate.variance
    if noise.uncertainty is not None:
        variance += jnp.square(
            append_axes(noise.uncertainty, x) * (1 if noise.profile is None else noise.profile)
        )
    unremoved_variance = jnp.square(append_axes(noise.sigma, x) / scale / stabilizer.unit) * ~is_exact
    variance = add_gap_variance(
        jnp.where(is_noiseless | is_exact, unremoved_variance, variance), stabilized_mean, gaps
    )
    std = jnp.sqrt(variance) * stabilizer.compute_inverse_slope(mean) * scale
    if inputs.signal_range is not None:  # two standard deviations span the signal's range
        std = jnp.where(gaps.is_empty_channel, inputs.signal_range.scale / 2, std)
    return Outputs(change, lax.stop_gradient(std))


def _estimate_stabilized(
    noise: NoiseModel,
    prior: Prior | None,
    config: DenoiseConfig,
    key: Array | None,
    x: Channels,
    _: Array | int,  # the inflation; these models work in units of the noise, whatever its level
    step: Array | None,
) -> Estimate:
    """An `InflatedEstimator`. Each line wraps the last in one factor of the noise model."""
    estimator = partial(estimate_in_white_noise, prior=prior, config=config, step=step)
    if key is not None:
        estimator = partial(sampling.draw_noise, key, config)
    estimator = partial(_whiten_and_estimate, partial(estimate_on_principal_axes, estimator), noise)
    return estimator(x) if noise.mixing is None else _unmix_and_estimate(estimator, noise.mixing, x)


def _normalize_tile(inputs: Inputs, gaps: Gaps) -> tuple[Channels, Normalization]:
    """Each channel on [-1, 1] with its gaps interpolated. An empty one takes the whole signal's centre."""
    x = inputs.x
    if inputs.signal_range is not None:
        x = jnp.where(gaps.is_empty_channel, inputs.signal_range.centre, x)
    normalization = estimate_normalization(x, tuple(range(1, x.ndim)))
    return interpolate_gaps(normalization.apply(x), gaps), normalization


def _normalize_profile(noise: NoiseModel, gaps: Gaps) -> tuple[NoiseModel, Array]:
    """The same noise with a profile of about one that is safe to divide by, and the samples with no noise."""
    if (profile := noise.profile) is None:
        return noise, jnp.zeros((1,) * gaps.mask.ndim, bool)
    is_exact = (profile if noise.mixing is None else mix_channels(jnp.abs(noise.mixing), profile)) == 0
    peak = lax.stop_gradient(profile.max(range(1, profile.ndim)))
    peak = jnp.where(peak == 0, 1, peak)  # dividing by it first, no square overflows
    mean_square = jnp.square(profile / append_axes(peak, profile)).mean(range(1, profile.ndim))
    level = peak * lax.stop_gradient(jnp.sqrt(jnp.where(mean_square == 0, 1, mean_square)))
    profile = jnp.maximum(profile / append_axes(level, profile), MIN_RELATIVE_STD)
    noise = replace(noise, profile=jnp.where(gaps.mask & is_exact, 1, profile))
    if noise.mixing is not None:
        weights = noise.mixing * level[None]
        level = jnp.abs(weights).max(1)
        level *= jnp.linalg.norm(weights / level[:, None], axis=1)
        noise = replace(noise, mixing=weights / level[:, None])
    gain = None if noise.gain is None else noise.gain * level * level
    return replace(noise, sigma=noise.sigma * level, gain=gain), is_exact & ~gaps.mask


def _build_bounded_stabilizer(noise: NoiseModel, normalization: Normalization) -> tuple[Stabilizer, Array]:
    """The transform of the normalized tile, and where the noise is zero or below the rounding error."""
    centre, scale = normalization
    sigma = jnp.minimum(append_axes(noise.sigma, scale) / scale, MAX_NOISE_LEVEL)
    gain = reference = jnp.zeros_like(sigma)
    if noise.gain is not None:
        gain = jnp.minimum(append_axes(noise.gain, scale) / scale, MAX_NOISE_LEVEL)
        reference = (append_axes(noise.reference, scale) - centre) / scale
    is_noiseless = build_stabilizer(sigma, gain, reference).unit < 2 * float(jnp.finfo(sigma.dtype).eps)
    sigma, gain = jnp.where(is_noiseless, NOISELESS_TILE_LEVEL, sigma), jnp.where(is_noiseless, 0, gain)
    return build_stabilizer(sigma, gain, reference), is_noiseless


def _unmix_and_estimate(estimator: Callable[[Channels], Estimate], mixing: Array, x: Channels) -> Estimate:
    """`estimator` on the components, whose noise is independent."""
    noise, variance = estimator(mix_channels(jnp.linalg.inv(mixing), x))
    return Estimate(mix_channels(mixing, noise), mix_channels(mixing**2, variance))


def _whiten_and_estimate(estimator: Callable[..., Estimate], noise: NoiseModel, x: Channels) -> Estimate:
    """`estimator` between the whitening filter and its inverse."""
    if noise.spectrum is None:
        return estimator(x, noise.profile)
    response = jax.vmap(partial(whitening.build_colour_filter, shape=x.shape[1:]))(noise.spectrum)
    response = jnp.maximum(response, MIN_WHITENED_POWER[x.ndim - 1] ** 0.5)
    white = estimator(whitening.apply_filter(x, 1 / response), noise.profile)
    variance = jax.vmap(whitening.filter_error_variance)(white.variance, response)
    return Estimate(whitening.apply_filter(white.noise, response), variance)
