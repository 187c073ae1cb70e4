"""What the trained estimator sees of one channel: statistics of its blocks that no scale or offset changes.

Noise is the floor beneath a foreground that comes and goes. So each band's energy is averaged over several
selections of blocks: the flattest, the busiest, the darkest, the brightest, and those in quiet and in loud
regions. The network compares them.
"""

from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxhmt.noise import variance
from jaxhmt.noise.blocks import CONFIGS, list_grids, measure_blocks, select_finest
from jaxhmt.noise.exclusions import Exclusions
from jaxhmt.noise.level import estimate_level
from jaxhmt.noise.spectrum import compute_frequency_norms, compute_windowed_fft

MAX_BLOCK_COUNT = 4096  # more blocks than this count as this many, which the training covers
LOG_ENERGY_THRESHOLDS = (-3.0, -1.5, 2.0)  # the fraction of blocks under each, about the geometric mean
# A block's weight in a band's floor falls at these rates with its energy in that band and in all bands, over
# the floor. That lowers the mean of pure noise by about the correction.
BAND_REJECTION, BLOCK_REJECTION, FLOOR_CORRECTION, FLOOR_STEP_COUNT = 0.15, {1: 0.7, 2: 2.5, 3: 5.0}, 1.3, 8
PERIODOGRAM_BAND_COUNT = {1: 14, 2: 9, 3: 6}  # half-octaves


class Features(NamedTuple):
    """The network's input. Logarithms of energies are relative to `Measurements.log_unit`."""

    scales: Float[Array, "scales statistics"]  # zero for a scale with no usable block
    floors: Float[Array, " bands"]  # for each scale and band, the log-floor; then the mean log-energy
    summary: Float[Array, " summaries"]


class Measurements(NamedTuple):
    """The features of a channel, and the three fits among which the network chooses."""

    features: Features
    log_unit: Float[Array, ""]
    block_count: Float[Array, ""]  # the effective number of the finest blocks
    total_variance: Float[Array, ""]
    level: Float[Array, ""]  # of white noise
    floor_range: Float[Array, ""]  # of the periodogram's mean log-power, over its top two octaves
    line: variance.Line
    is_line_exact: Bool[Array, ""]
    local_variance: Float[Array, "*grid"]


class _Scales(NamedTuple):
    """Moves values between the blocks and their scales."""

    indices: np.ndarray  # of each block's scale
    weights: Float[Array, "scales blocks"]  # each row sums to one, or is zero

    def average(self, values: Float[Array, "blocks columns"]) -> Float[Array, "scales columns"]:
        return jnp.matmul(self.weights, values, precision="highest")

    def repeat(self, values: Float[Array, "scales columns"]) -> Float[Array, "blocks columns"]:
        return values.at[self.indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def measure_channel(x: Float[Array, "*space"], exclusions: Exclusions) -> Measurements:
    """The measurements of one channel on [-1, 1], which holds at least one block."""
    blocks, grids = measure_blocks(x, exclusions), list_grids(x.shape)
    finest, level = select_finest(blocks, x.shape), estimate_level(x, exclusions.unusable)
    line, local_variance = variance.fit_variance_line(finest), variance.fit_local_variance(finest)

    indices = np.repeat(np.arange(len(grids), dtype=np.int32), [prod(grid) for grid in grids])
    weights = (
        jax.nn.one_hot(indices, CONFIGS[x.ndim].scale_count, dtype=x.dtype, axis=0) * blocks.weight[None]
    )
    scales = _Scales(indices, weights / (weights.sum(1, keepdims=True) + 1e-30))
    concentration = jnp.square(scales.weights).sum(1, keepdims=True)
    count = jnp.where(is_present := concentration > 0, 1 / concentration, 0)

    # Each block's log-energies, and four covariates, about the means of its scale.
    log_energies, log_local = (
        jnp.log(blocks.energies),
        jnp.log(local_variance).ravel()[_list_finest_indices(grids)],
    )
    covariates = [log_energies.mean(1), blocks.mean, jnp.log(line.evaluate(blocks.mean)), log_local]
    columns = jnp.concatenate([log_energies, jnp.stack(covariates, 1)], 1)
    means = scales.average(columns)
    excess, covariates = jnp.split(columns - scales.repeat(means), [log_energies.shape[1]], 1)
    stds = jnp.sqrt(scales.average(jnp.square(covariates)))
    activity, brightness, _, loudness = jnp.clip(covariates / (scales.repeat(stds) + 1e-9), -3, 4).T

    baseline, log_floors = means[:, : excess.shape[1]], jnp.log(_fit_floors(jnp.exp(excess), scales, x.ndim))
    log_unit = jax.nn.logsumexp(baseline[0] + log_floors[0])
    statistics = jnp.concatenate(
        [log_floors, _compare_selections(excess, activity, loudness, brightness, scales)], 1
    )
    by_scale = [
        jnp.log1p(count.clip(max=MAX_BLOCK_COUNT)) / 4,
        (baseline - log_unit) / 4,
        jnp.arcsinh(statistics),
    ]
    floors = jnp.where(is_present[None], jnp.stack([baseline + log_floors, baseline]) - log_unit, 0)
    periodogram = _summarize_periodogram(x, exclusions, log_unit)
    log_variance, shape_statistics = _summarize_samples(x, exclusions)
    log_levels = jnp.stack([2 * jnp.log(level + 1e-9), jnp.log(line.value), log_variance])
    summary = [
        (log_levels - log_unit) / 2,
        stds[0, 2:],
        shape_statistics,
        periodogram.ravel(),
    ]
    features = Features(
        jnp.where(is_present, jnp.concatenate(by_scale, 1), 0), floors.ravel(), jnp.concatenate(summary)
    )
    # A channel that is all masked has no statistics; its white level is used.
    features = jax.tree.map(lambda leaf: jnp.where(jnp.isnan(leaf), 0, jnp.clip(leaf, -20, 20)), features)
    return Measurements(
        features,
        log_unit,
        count[0, 0],
        jnp.exp(log_variance),
        level,
        4 * jnp.ptp(periodogram[0, :4]),
        line,
        variance.is_line_exact(finest, line),
        local_variance,
    )


def _fit_floors(energies: Float[Array, "blocks bands"], scales: _Scales, ndim: int) -> Array:
    """Each band's noise energy, as a fixed point: the mean over the blocks that are not far above it."""

    def refine_floors(_: Array, floors: Array) -> Array:
        ratios = energies / scales.repeat(floors)
        weights = jnp.exp(-BAND_REJECTION * ratios - BLOCK_REJECTION[ndim] * ratios.mean(1, keepdims=True))
        totals, counts = jnp.split(scales.average(jnp.concatenate([weights * energies, weights], 1)), 2, 1)
        return FLOOR_CORRECTION * (totals + 1e-30) / (counts + 1e-30)

    start = jnp.ones((len(scales.weights), energies.shape[1]), energies.dtype)
    return lax.fori_loop(0, FLOOR_STEP_COUNT, refine_floors, start)


def _compare_selections(
    excess: Float[Array, "blocks bands"], activity: Array, loudness: Array, brightness: Array, scales: _Scales
) -> Float[Array, "scales statistics"]:
    """For each selection of blocks, the mean and the spread of the log-energy; then its distribution."""
    selections = [jax.nn.sigmoid(-4 * activity - 2), jnp.exp(-3 * activity), jnp.exp(2 * activity)]
    selections += [jax.nn.sigmoid(sign * values - 2) for values in (loudness, brightness) for sign in (-4, 4)]
    weights = scales.weights[:, None] * jnp.stack([*selections, jnp.ones_like(activity)])[None]
    means = _average(jnp.concatenate([excess, jnp.exp(excess)], 1), weights.reshape(-1, len(excess)))
    mean_logs, means = jnp.split(means.reshape(*weights.shape[:2], -1), 2, 2)
    below = jnp.concatenate([jax.nn.sigmoid(3 * (limit - excess)) for limit in LOG_ENERGY_THRESHOLDS], 1)
    statistics = [mean_logs[:, :-1], jnp.log(means + 1e-9) - mean_logs, 4 * scales.average(below)]
    return jnp.concatenate([values.reshape(len(weights), -1) for values in statistics], 1)


def _summarize_samples(x: Array, exclusions: Exclusions) -> tuple[Array, Array]:
    """The log-variance; and the skewness, the kurtosis, and the fractions of unusable and altered samples."""
    centred = x - x.mean(where=~exclusions.masked)
    columns = jnp.stack(
        [
            centred**2,
            centred**3,
            centred**4,
            *(m.astype(x.dtype) for m in (exclusions.unusable, exclusions.altered)),
        ]
    )
    means = columns.mean(range(1, columns.ndim), where=~exclusions.masked[None]) + 1e-30
    shape = jnp.stack([means[1] / means[0] ** 1.5, means[2] / means[0] ** 2 - 3])
    return jnp.log(means[0]), jnp.concatenate([jnp.arcsinh(shape), jnp.sqrt(means[3:])])


def _summarize_periodogram(x: Array, exclusions: Exclusions, log_unit: Array) -> Array:
    """By half-octave, the mean log-power and its peakedness: one long window resolves lines and harmonics."""
    power = (
        jnp.square(jnp.abs(compute_windowed_fft(x, exclusions.masked, is_interpolated=True))).ravel() + 1e-18
    )
    frequencies = compute_frequency_norms(x.shape, x.dtype, jnp.hypot).ravel()
    band = jnp.floor(-2 * jnp.log2(jnp.minimum(frequencies, 0.499) + 1e-9)) - 2
    members = band[None] == jnp.arange(PERIODOGRAM_BAND_COUNT[x.ndim], dtype=x.dtype)[:, None]
    mean_log, mean = _average(jnp.stack([jnp.log(power), power], 1), members.astype(x.dtype)).T
    values = jnp.stack([(mean_log - log_unit) / 4, jnp.arcsinh(jnp.log(mean) - mean_log - np.euler_gamma)])
    return jnp.where(members.any(1)[None], values, 0)


def _average(values: Float[Array, "items columns"], weights: Float[Array, "groups items"]) -> Array:
    return jnp.matmul(weights, values, precision="highest") / (weights.sum(1, keepdims=True) + 1e-30)


def _list_finest_indices(grids: list[tuple[int, ...]]) -> np.ndarray:
    """For each block of any scale, the index of the finest block with the same centre."""
    centres = [
        ((np.indices(grid).reshape(len(grid), -1) + 1) << scale) - 1 for scale, grid in enumerate(grids)
    ]
    return np.ravel_multi_index(tuple(np.concatenate(centres, 1)), grids[0]).astype(np.int32)
