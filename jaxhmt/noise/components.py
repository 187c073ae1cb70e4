"""Noise that channels share, as a camera's colours do, as independent components."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxhmt._utils.arrays import append_axes, apply_binomial_filter, compute_local_mean
from jaxhmt.noise.exclusions import Exclusions
from jaxhmt.noise.model import Channels
from jaxhmt.noise.whitening import mix_channels

ACTIVITY_RADIUS = {1: 16, 2: 4, 3: 2}  # of the neighbourhood whose energy sets a sample's weight
MAX_EXCLUDED_WEIGHT = 0.1  # a component's sample is excluded if more of it comes from excluded samples
MIN_CHANNEL_CORRELATION = 0.3  # a weaker one may be chance, and would rotate unrelated channels at random
MIN_LEVEL_RATIO = 0.01  # between two components of the same channels; it bounds the amplification of one

# Noise counts as shared if the components imply this correlation between two channels, and imply no channel's
# level to be more than this factor above the level that was measured in it.
MIN_SHARED_CORRELATION, MAX_LEVEL_EXCESS = 0.6, 2.5


class Components(NamedTuple):
    """The principal components of the fine detail in the flattest regions."""

    values: Channels
    exclusions: Exclusions
    weights: Float[Array, "channels components"]  # times `values`, the channels


def find_components(x: Channels, exclusions: Exclusions) -> Components:
    """The components of `x`, with each channel in equal units. An unrelated channel is one by itself."""
    covariance, epsilon = _compute_flat_covariance(x, exclusions.masked), float(jnp.finfo(x.dtype).eps)
    std = jnp.sqrt(jnp.diagonal(covariance) + epsilon**2)
    correlation = covariance / jnp.outer(std, std)
    correlation = jnp.where(jnp.abs(correlation) > MIN_CHANNEL_CORRELATION, correlation, 0)
    # Unrelated channels get distinct eigenvalues, so that no rotation among them is an eigenbasis.
    is_unrelated = jnp.count_nonzero(correlation, 1) <= 1
    axes = jnp.linalg.eigh(correlation - jnp.diag(is_unrelated * jnp.arange(2, len(x) + 2, dtype=x.dtype)))[
        1
    ].T[::-1]
    units = jnp.where(is_unrelated, 1, std / std.min(where=~is_unrelated, initial=jnp.inf))
    masks = (mix_channels(axes**2, mask.astype(x.dtype)) > MAX_EXCLUDED_WEIGHT for mask in exclusions[:3])
    return Components(
        mix_channels(axes, x / append_axes(units, x)),
        Exclusions(*masks, min_energy=mix_channels(axes**2, exclusions.min_energy / units**2)),
        units[:, None] * axes.T,
    )


def build_mixing(components: Components, levels: Float[Array, " components"]) -> tuple[Array, Array]:
    """From the components' noise levels: each channel's, and the mixing matrix, whose rows have unit norm."""
    magnitudes = jnp.abs(components.weights) / jnp.linalg.norm(components.weights, axis=1, keepdims=True)
    have_common_channel = mix_channels(magnitudes.T, magnitudes) > 0.01
    floors = MIN_LEVEL_RATIO * (have_common_channel * levels[None]).max(1) + 1e-15
    weights = components.weights * jnp.maximum(levels, floors)[None]
    sigma = jnp.linalg.norm(weights, axis=1)
    return sigma, weights / sigma[:, None]


def is_noise_shared(
    components: Components, channel_levels: Array, component_levels: Array
) -> Bool[Array, ""]:
    """Whether the components describe the noise better than the channels, by their typical levels."""
    sigma, mixing = build_mixing(components, component_levels)
    correlation = mix_channels(mixing, mixing.T) - jnp.eye(len(mixing), dtype=mixing.dtype)
    is_consistent = (sigma <= MAX_LEVEL_EXCESS * channel_levels + 1e-12).all()
    return is_consistent & (jnp.abs(correlation).max() > MIN_SHARED_CORRELATION)


def _compute_flat_covariance(x: Channels, masked: Array) -> Float[Array, "channels channels"]:
    """The covariance of the finest detail, weighted towards regions a little flatter than the average."""
    ndim, floor = x.ndim - 1, float(jnp.finfo(x.dtype).eps) ** 2
    detail = jnp.where(masked, 0, x - apply_binomial_filter(x, 1, ndim))
    energy = compute_local_mean(jnp.square(detail), ACTIVITY_RADIUS[ndim], ndim) + floor
    log_energy = jnp.where(masked, jnp.nan, jnp.log(energy))
    activity = jnp.nanmean(log_energy - jnp.nanmean(log_energy, range(1, x.ndim), keepdims=True), 0)
    weights = jnp.nan_to_num(jax.nn.sigmoid(-2 * activity) / jnp.cosh(activity) ** 0.5).reshape(1, -1)
    rows = detail.reshape(len(x), -1)
    return jnp.matmul(rows * weights, rows.T, precision="highest") / (weights.sum() + floor)
