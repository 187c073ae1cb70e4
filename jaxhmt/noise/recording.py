"""The `NoiseModel` of a recording that holds noise alone."""

from dataclasses import replace

import numpy as np
from jaxtyping import ArrayLike

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.noise.axes import HostOrTraced
from jaxhmt.noise.components import MIN_CHANNEL_CORRELATION, MIN_LEVEL_RATIO
from jaxhmt.noise.inputs import Signals
from jaxhmt.noise.model import NoiseModel
from jaxhmt.noise.spectrum import compute_welch_spectrum

MIN_RECORDING_SIDE = 16  # three half-overlapping frames of the shortest length


def analyze_noise_sample(noise_sample: ArrayLike, signals: Signals) -> NoiseModel:
    """The model of `noise_sample`, which has the space axes and perhaps the channels of `signals`."""
    sample, axes, ndim = validation.as_numeric("noise_sample", noise_sample), signals.axes, signals.ndim
    if np.iscomplexobj(sample) != axes.is_complex:
        raise ValueError("noise_sample must be complex if x is, and real if x is")
    given_shape, rank, channel_axis = sample.shape, len(signals.shape), None
    channels = signals.batch_shape[-1:] if axes.has_channels else ()
    if axes.channel_axis is not None and sample.ndim == ndim + 1:
        channel_axis = max(axes.channel_axis % rank - rank, -sample.ndim)
    if sample.ndim >= ndim:
        sample = axes._replace(channel_axis=channel_axis).arrange(sample)
    if sample.shape[:-ndim] not in ((), channels) or sample.ndim < ndim:
        raise ValueError(
            f"noise_sample has shape {given_shape}, but needs {ndim} space axes"
            + (
                ""
                if axes.channel_axis is None
                else f", and may have the {signals.shape[axes.channel_axis]} channels of x"
            )
        )
    return estimate_recorded_noise("noise_sample", sample, ndim, has_channels=sample.ndim > ndim)


def estimate_recorded_noise(name: str, sample: HostOrTraced, ndim: int, has_channels: bool) -> NoiseModel:
    """The level, spectrum and mixing of `(*batch, *space)`, whose last batch axis may be the channels."""
    batch, space = sample.shape[:-ndim], sample.shape[-ndim:]
    if min(space) < MIN_RECORDING_SIDE:
        raise ValueError(
            f"{name} has the space axes {space}, but needs at least {MIN_RECORDING_SIDE} samples along each"
        )
    validation.require_finite(name, sample)
    xp = get_array_namespace(sample)
    rows = xp.asarray(sample, float if xp is np else validation.get_working_dtype(sample.dtype))
    rows = rows.reshape(*batch, -1)
    normalization = estimate_normalization(rows, (-1,))
    rows = normalization.apply(rows)
    std = rows.std(-1, keepdims=True)
    if validation.violates(lambda _, values: values == 0, std):
        raise ValueError(f"{name} is constant, so it contains no noise")
    rows, noise = (rows - rows.mean(-1, keepdims=True)) / std, NoiseModel((std * normalization.scale)[..., 0])
    if has_channels and batch[-1] > 1:
        noise = replace(noise, mixing=_estimate_mixing(rows))
        rows = xp.linalg.solve(noise.mixing, rows)
    power = xp.stack([compute_welch_spectrum(row) for row in rows.reshape(-1, *space)]) + 1e-30
    power = power / power.mean(tuple(range(1, power.ndim)), keepdims=True)
    return replace(noise, spectrum=power.reshape(*batch, *power.shape[1:]))


def _estimate_mixing(rows: HostOrTraced) -> HostOrTraced:
    """For `(..., channels, samples)` of unit variance: the principal axes, scaled by their levels."""
    xp = get_array_namespace(rows)
    precision = {} if xp is np else {"precision": "highest"}
    correlation = xp.matmul(rows, rows.swapaxes(-1, -2), **precision) / rows.shape[-1]
    identity = xp.broadcast_to(xp.eye(rows.shape[-2], dtype=rows.dtype), correlation.shape)
    variances, axes = xp.linalg.eigh(correlation)
    mixing = axes * xp.sqrt(xp.maximum(variances, MIN_LEVEL_RATIO**2))[..., None, :]
    is_shared = xp.abs(correlation - identity).max((-1, -2), keepdims=True) > MIN_CHANNEL_CORRELATION
    return xp.where(is_shared, mixing[..., ::-1], identity)
