"""From a user's array to tiles for the compiled programs, and back."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike

from jaxhmt._utils import sharding, validation
from jaxhmt._utils.arrays import get_array_namespace, put_on_device_if_exact
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.denoising.config import DenoiseConfig, Tilings, build_config
from jaxhmt.denoising.pipeline import Inputs, Outputs, denoise_tiles, denoise_traced_tiles, sample_tiles
from jaxhmt.denoising.posterior import SignalPosterior
from jaxhmt.denoising.prior import Prior
from jaxhmt.denoising.tile_noise import estimate_tile_models, locate_impulses, summarize_tile_models
from jaxhmt.denoising.tiling import AxisTiling, has_several_tiles, map_tiles, merge_tiles, repeat_for_tiles
from jaxhmt.fitting.loop import Status
from jaxhmt.models.params import Params
from jaxhmt.noise.arguments import NOISE_KINDS, NoiseRequest, convert_to_original_units, validate_noise
from jaxhmt.noise.axes import HostOrTraced
from jaxhmt.noise.inputs import Signals, validate_signals
from jaxhmt.noise.model import NoiseModel, compute_sample_std, drop_neutral_fields
from jaxhmt.noise.recording import estimate_recorded_noise

MIN_KNOWN_COUNT = 16  # with fewer, nominal 95% intervals cover under half of a signal


def run_noise_estimation(x: ArrayLike, ndim: int | None, channel_axis: int | None, kind: str) -> NoiseModel:
    """The result of `estimate_noise_model`."""
    validation.require_choice("kind", kind, (*NOISE_KINDS, "noise_only"))
    signals = validate_signals(x, ndim, channel_axis)
    if kind == "noise_only":
        noise = estimate_recorded_noise("x", signals.values, signals.ndim, signals.axes.has_channels)
        noise = jax.tree.map(lambda leaf: signals.flatten_batch(leaf.astype(signals.values.dtype)), noise)
    else:
        values, request = _flatten_inputs(signals, validate_noise(signals, kind))
        axes = build_config(values.shape[1:], signals.may_have_gaps)[1].noise_estimation
        noise = _estimate_signal_models(values, request, axes, signals.may_have_gaps)
    return jax.tree.map(put_on_device_if_exact, drop_neutral_fields(_restore_model(noise, signals)))


def run_denoising(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    needs_noise: bool,
    needs_std: bool,
    ndim: int | None,
    channel_axis: int | None,
    noise: str | NoiseModel = "auto",
    spectrum: ArrayLike | None = None,
    noise_sample: ArrayLike | None = None,
    outliers: str = "keep",
    **options: Any,
) -> SignalPosterior:
    """`signal_posterior`, with None for the parts that are not needed, which saves their time and memory."""
    validation.require_choice("outliers", outliers, ("keep", "remove"))
    signals = validate_signals(x, ndim, channel_axis)
    shape = signals.flatten_batch(signals.values).shape[1:]
    config, tilings, prior = build_config(shape, signals.may_have_gaps, compute_std=needs_std, **options)
    if (
        isinstance(prior, Params)
        and noise == "auto"
        and all(v is None for v in (sigma, spectrum, noise_sample))
    ):
        noise = "white"
    request = validate_noise(signals, noise, sigma, spectrum, noise_sample, config.shift_invariant)
    input_scale = None
    if isinstance(prior, Params):
        _require_white_noise(request)
        if signals.normalization is not None:  # `Params` describe data in the caller's units
            input_scale = signals.flatten_batch(signals.normalization.scale.reshape(signals.batch_shape))
    if outliers == "remove":
        signals = _remove_impulses(signals, tilings.noise_estimation)
        config = config._replace(may_have_gaps=signals.may_have_gaps)
    results = _denoise_signals(
        *_flatten_inputs(signals, request), input_scale, prior, config, tilings, needs_noise
    )
    return jax.tree.map(put_on_device_if_exact, _restore_layout(*results, signals, request.is_per_sample))


def run_sampling(
    key: Array,
    x: ArrayLike,
    sigma: ArrayLike | None,
    *,
    sample_count: int,
    ndim: int | None,
    channel_axis: int | None,
    noise: str | NoiseModel,
    **options: Any,
) -> Any:
    """The result of `sample_signals`."""
    sample_count, signals = (
        validation.require_sampling(key, sample_count),
        validate_signals(x, ndim, channel_axis),
    )
    if validation.violates(lambda xp, values: xp.isnan(values), signals.values):
        raise ValueError(
            "x holds NaN, but sample_signals cannot draw missing samples; signal_posterior fills them"
        )
    values, request = _flatten_inputs(signals, validate_noise(signals, noise, sigma))
    config, tilings, _ = build_config(values.shape[1:], False, shift_invariant=False, **options)
    changes = _sample_signals(key, values, request, config, tilings, sample_count)
    draws = signals.original[None] + changes.reshape(-1, *signals.values.shape) * (
        1 if signals.normalization is None else signals.normalization.scale[None]
    )
    channel_axis = None if channel_axis is None else channel_axis % len(signals.shape) + 1
    return put_on_device_if_exact(signals.axes._replace(channel_axis=channel_axis).restore(draws))


def _require_white_noise(request: NoiseRequest) -> None:
    known = drop_neutral_fields(request.known)
    is_white = all(field is None for field in (known.spectrum, known.gain, known.profile))
    if not is_white or request.method not in (None, "white"):
        raise ValueError("Params in prior= need white noise with one sigma for each signal and channel")


def _remove_impulses(signals: Signals, axes: tuple[AxisTiling, ...]) -> Signals:
    is_impulse = sharding.run_on_any_mesh()(locate_impulses)(signals.flatten_batch(signals.values), axes)
    xp, is_impulse = get_array_namespace(is_impulse), signals.restore_batch(is_impulse)
    values, original = (xp.where(is_impulse, np.nan, part) for part in (signals.values, signals.original))
    return signals._replace(values=values, original=original)


def _flatten_inputs(signals: Signals, request: NoiseRequest) -> tuple[HostOrTraced, NoiseRequest]:
    """Both with the leading axes `(signals, channels)`."""
    values, known, counts = jax.tree.map(
        signals.flatten_batch, (signals.values, request.known, request.counts)
    )
    return values, request._replace(known=known, counts=counts)


@sharding.run_on_any_mesh()
def _estimate_signal_models(
    x: HostOrTraced, request: NoiseRequest, axes: tuple[AxisTiling, ...], may_have_gaps: bool
) -> NoiseModel:
    noise = summarize_tile_models(estimate_tile_models(x, request, axes, may_have_gaps), axes)
    xp, space = get_array_namespace(x), tuple(range(2, x.ndim))
    return _invalidate_signals(noise, ~(xp.isinf(x).any(space) | xp.isnan(x).all(space)).any(1))


@sharding.run_on_any_mesh()
def _denoise_signals(
    x: HostOrTraced,
    request: NoiseRequest,
    input_scale: HostOrTraced | None,
    prior: Prior | Params | None,
    config: DenoiseConfig,
    tilings: Tilings,
    needs_noise: bool,
) -> tuple[Outputs, NoiseModel | None, HostOrTraced | None]:
    """For `(signals, channels, *space)`: the outputs, the noise model, and its mean level over the tiles.

    All are NaN for an invalid signal. Without `needs_noise`, the last two are None.
    """
    axes, noise_axes = tilings
    space, is_split = tuple(range(2, x.ndim)), has_several_tiles(axes)
    has_enough_samples = _check_known_count(x) if config.compute_std else True
    inputs, is_spatial, tile_noise = _build_tile_inputs(x, request, input_scale, config, tilings)
    program = denoise_traced_tiles if validation.is_tracing((inputs, prior)) else denoise_tiles
    outputs = map_tiles(partial(program, config=config), inputs, is_spatial, axes, prior)
    outputs = jax.tree.map(lambda tiles: merge_tiles(tiles, axes), outputs)

    noise = sigma = None
    if needs_noise:
        noise = request.known if request.method is None else summarize_tile_models(tile_noise, noise_axes)
        may_vary = request.method in ("auto", "varying") or (request.method is not None and is_split)
        if (
            config.compute_std and may_vary and noise.profile is None
        ):  # no data change a posterior's structure
            noise = replace(noise, profile=np.ones(x.shape, x.dtype))
        levels, tile_axes = tile_noise.sigma, tuple(range(1, 1 + len(axes)))
        sigma = levels.sum(tile_axes) / (levels != 0).sum(tile_axes).clip(1).astype(levels.dtype)
    is_valid = get_array_namespace(outputs).isfinite(outputs.change).all((1, *space)) & has_enough_samples
    return _invalidate_signals((outputs, noise, sigma), is_valid)


@sharding.run_on_any_mesh()
def _sample_signals(
    key: Array,
    x: HostOrTraced,
    request: NoiseRequest,
    config: DenoiseConfig,
    tilings: Tilings,
    sample_count: int,
) -> HostOrTraced:
    """What each draw adds to `x`, as `(samples, signals, channels, *space)`. Each signal is one tile."""
    inputs, is_spatial, _ = _build_tile_inputs(x, request, None, config, tilings)
    keys = jax.random.bits(key, (len(x), *jax.random.key_data(jax.random.key(0)).shape), np.uint32)
    inputs, is_spatial = (
        inputs._replace(key=repeat_for_tiles(keys, tilings.denoising)),
        is_spatial._replace(key=False),
    )
    program = partial(sample_tiles, config=config, sample_count=sample_count)
    changes = merge_tiles(map_tiles(program, inputs, is_spatial, tilings.denoising, None), tilings.denoising)
    is_valid = get_array_namespace(changes).isfinite(changes).all(tuple(range(1, x.ndim)))
    return _invalidate_signals(changes, is_valid).reshape(len(x), sample_count, *x.shape[1:]).swapaxes(0, 1)


def _build_tile_inputs(
    x: HostOrTraced,
    request: NoiseRequest,
    input_scale: HostOrTraced | None,
    config: DenoiseConfig,
    tilings: Tilings,
) -> tuple[Inputs, Inputs, NoiseModel]:
    """The arguments `inputs` and `is_spatial` of `map_tiles`, and the noise models of the tiles."""
    (axes, noise_axes), is_split = tilings, has_several_tiles(tilings.denoising)
    tile_noise = estimate_tile_models(x, request, noise_axes, config.may_have_gaps)
    # The profile of a whole signal is split and padded as the signal is. Several tiles keep their own.
    profile = request.known.profile
    if tile_noise.profile is not None and not is_split:
        profile = merge_tiles(tile_noise.profile, noise_axes)
    tile_inputs = tile_noise if profile is None else replace(tile_noise, profile=profile)
    inputs = Inputs(x, tile_inputs, repeat_for_tiles(input_scale, axes))
    if config.may_have_gaps and is_split:
        signal_range = estimate_normalization(x, tuple(range(2, x.ndim)))
        inputs = inputs._replace(signal_range=repeat_for_tiles(signal_range, axes))
    return inputs, jax.tree.map(lambda leaf: leaf is profile, inputs)._replace(x=True), tile_noise


def _invalidate_signals[Tree](results: Tree, is_valid: HostOrTraced) -> Tree:
    xp = get_array_namespace((results, is_valid))
    return jax.tree.map(
        lambda leaf: xp.where(is_valid.reshape(-1, *(1,) * (leaf.ndim - 1)), leaf, np.nan), results
    )


def _check_known_count(x: HostOrTraced) -> HostOrTraced:
    """For each signal, whether every channel has enough known samples for error bars; raises if concrete."""
    counts = (~get_array_namespace(x).isnan(x)).sum(tuple(range(2, x.ndim))).min(1)
    has_enough = counts >= min(MIN_KNOWN_COUNT, x[0, 0].size / 2)
    if validation.violates(lambda _, flags: ~flags, has_enough):
        raise ValueError(
            f"x has a signal or channel with only {counts.min()} known samples, but error bars need"
            f" {MIN_KNOWN_COUNT}; denoise fills the gaps without them"
        )
    return has_enough


def _restore_model(noise: NoiseModel, signals: Signals) -> NoiseModel:
    return convert_to_original_units(jax.tree.map(signals.restore_batch, noise), signals)


def _restore_layout(
    outputs: Outputs, noise: NoiseModel | None, sigma: Any, signals: Signals, is_per_sample: bool
) -> SignalPosterior:
    """The results in the input's shape and units."""
    # Only the change is computed in the working dtype, so that the digits of x itself are kept.
    xp, original = get_array_namespace(signals.original), signals.original
    centre = 0 if signals.normalization is None else signals.normalization.centre
    mean = signals.restore_scale(signals.restore_batch(outputs.change))
    mean += xp.where(xp.isnan(original), centre, original)
    noise = None if noise is None else _restore_model(noise, signals)
    axes = signals.axes
    if noise is None or outputs.std is None:
        return SignalPosterior(axes.restore(mean), None, None, None, noise)
    std, sigma = (signals.restore_scale(signals.restore_batch(values)) for values in (outputs.std, sigma))
    if is_per_sample:
        sigma = axes.restore_level(compute_sample_std(noise, mean))
    else:
        sigma = axes.drop_space().restore_level(sigma)
    xp = get_array_namespace(outputs)
    is_invalid = xp.isnan(outputs.change[:, *(0,) * (signals.ndim + 1)])
    status = xp.where(is_invalid, Status.NOT_FINITE.value, Status.CONVERGED.value).astype(np.int32)
    status = status.reshape(signals.batch_shape[:-1] if axes.has_channels else signals.batch_shape)
    return SignalPosterior(axes.restore(mean), axes.restore_level(std), sigma, status, noise)
