"""Runs the configured models on the channels of a signal in white noise, and combines their estimates."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmt._utils import xla
from jaxhmt._utils.batching import map_in_batches
from jaxhmt.denoising import blending, ensemble, patch_tree, scalar_tree
from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.denoising.prior import MAX_PRIOR_CHANNELS, Prior, apply_prior
from jaxhmt.noise import whitening
from jaxhmt.noise.model import Channels, Estimate

GRID_STRIDES = np.int32([3, 5, 7])  # the shift of the grid in each step, along each axis
MAX_BLENDED_STEP = 3  # steps count down, and only in the last ones does a patch tree repay its time


def estimate_on_principal_axes(
    estimator: Callable[..., Estimate], x: Channels, noise_std: Channels | None
) -> Estimate:
    """`estimator` on the principal axes of the signal. Any rotation of independent noise is independent."""
    if len(x) == 1:
        return estimator(x, noise_std)
    axes, mix = whitening.compute_principal_axes(x), whitening.mix_channels
    noise_std = None if noise_std is None else jnp.sqrt(mix(axes**2, noise_std**2))
    noise, variance = estimator(mix(axes, x), noise_std)
    return Estimate(mix(axes.T, noise), mix(axes.T**2, variance))


def estimate_in_white_noise(
    x: Channels,
    noise_std: Channels | None,
    prior: Prior | None,
    config: DenoiseConfig,
    step: Array | None = None,
) -> Estimate:
    """The estimate for periodic `x`, in white noise whose standard deviation is `noise_std`, or else 1.

    Each `step` of an iteration gets another grid, so that the errors of one grid do not accumulate.
    """
    if step is None:
        return _estimate_on_fixed_grid(x, noise_std, prior, config, True)
    shifts, space = step * GRID_STRIDES[: x.ndim - 1], tuple(range(1, x.ndim))
    x, noise_std = jax.tree.map(lambda leaf: jnp.roll(leaf, shifts, space), (x, noise_std))
    estimate = _estimate_on_fixed_grid(x, noise_std, prior, config, step <= MAX_BLENDED_STEP)
    return jax.tree.map(lambda leaf: jnp.roll(leaf, -shifts, space), estimate)


def _estimate_on_fixed_grid(
    x: Channels,
    noise_std: Channels | None,
    prior: Prior | None,
    config: DenoiseConfig,
    may_blend: Array | bool,
) -> Estimate:
    unit = jnp.ones((), x.dtype) if noise_std is None else noise_std
    if prior is None:
        return _estimate_by_fitting(x, noise_std, unit, config)
    trained = _estimate_by_prior(prior, x, noise_std)
    if config.patch_tree is None:
        return trained
    needs_fit = may_blend & blending.needs_patch_tree(x, trained, unit)

    def add_patch_tree() -> Estimate:
        blended = blending.blend_by_local_risk(trained, _estimate_by_patch_tree(x, noise_std, config), unit)
        return jax.tree.map(partial(jnp.where, needs_fit), blended, trained)

    return lax.cond(xla.all_across_vmap(~needs_fit), lambda: trained, add_patch_tree)


def _estimate_by_fitting(
    x: Channels, noise_std: Channels | None, unit: Array, config: DenoiseConfig
) -> Estimate:
    if not config.wavelets:
        return _estimate_by_patch_tree(x, noise_std, config)
    scalar = ensemble.estimate_noise if config.shift_invariant else scalar_tree.estimate_decimated_noise
    estimate = _map_channel_groups(partial(scalar, config=config), 1, noise_std, x)
    if not config.shift_invariant:
        return estimate
    if config.patch_tree is not None:
        estimate = blending.blend_by_local_risk(estimate, _estimate_by_patch_tree(x, noise_std, config), unit)
    return estimate._replace(variance=unit**2 * ensemble.calibrate_variance(estimate.variance / unit**2))


def _estimate_by_patch_tree(x: Channels, noise_std: Channels | None, config: DenoiseConfig) -> Estimate:
    tree = config.patch_tree
    assert tree is not None
    return _map_channel_groups(
        partial(patch_tree.estimate_noise, config=tree), tree.channel_count, noise_std, x
    )


def _estimate_by_prior(prior: Prior, x: Channels, noise_std: Channels | None) -> Estimate:
    """Of many channels, each call of the prior takes the first, which is the guide, and a few others."""

    def estimate_channels(inputs: tuple[Channels, Channels | None]) -> Estimate:
        mean, variance = apply_prior(prior, *jax.tree.map(lambda leaf: leaf[None], inputs))
        return Estimate(inputs[0] - mean[0], variance[0])

    if len(x) <= MAX_PRIOR_CHANNELS:
        return estimate_channels((x, noise_std))
    group_size = MAX_PRIOR_CHANNELS - 1
    group_count = -(-(len(x) - 1) // group_size)
    channel_indices = np.pad(np.resize(np.arange(1, len(x)), (group_count, group_size)), ((0, 0), (1, 0)))
    groups = jax.tree.map(lambda leaf: leaf[channel_indices], (x, noise_std))
    return jax.tree.map(
        lambda leaf: jnp.concatenate([leaf[0, :1], leaf[:, 1:].reshape(-1, *x.shape[1:])])[: len(x)],
        lax.map(estimate_channels, groups),
    )


def _map_channel_groups(
    estimator: Callable[..., Estimate], group_size: int, noise_std: Channels | None, x: Channels
) -> Estimate:
    """`estimator` on `group_size` channels at a time. Zeros fill the last group; repeats would bias it."""
    if group_size == len(x):
        return estimator(x, noise_std)
    widths = [(0, -len(x) % group_size)] + [(0, 0)] * (x.ndim - 1)
    padded_std = None if noise_std is None else jnp.pad(noise_std, widths, constant_values=1)
    estimate = map_in_batches(lambda group: estimator(*group), (jnp.pad(x, widths), padded_std), group_size)
    return jax.tree.map(lambda leaf: leaf[: len(x)], estimate)
