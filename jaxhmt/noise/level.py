"""The level of white noise in a signal, from the signal alone."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float

from jaxhmt._utils import compilation, xla
from jaxhmt._utils.batching import balance_batch_size, map_in_batches
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.noise.exclusions import CONSTANT_SIDE, find_constant_samples
from jaxhmt.noise.inputs import validate_signals
from jaxhmt.noise.spectrum import compute_windowed_fft
from jaxhmt.wavelets.filters import get_filter_bank

WAVELETS = {1: ("haar", "db2", "sym8"), 2: ("haar", "db2", "sym4"), 3: ("haar", "db2")}
FRAME_LENGTHS = (32, 64)  # for fast chirps and for slow ones
MIN_RUN_COUNT = 64
MAX_UNDECIMATED_SAMPLES = 2**15  # above it, overlapping coefficients add time and little accuracy


def estimate_noise(
    x: ArrayLike, *, ndim: int | None = None, channel_axis: int | None = None
) -> Float[ArrayLike, "*batch"]:
    """The standard deviation of the white Gaussian noise in each signal and channel, in the units of `x`.

    It is the minimum of several robust estimates, each from high-frequency coefficients in which some class
    of signals is sparse: the finest diagonal band of short and long wavelets, and for tones, chirps and
    periodic patterns, windowed sinusoids. Gaps and constant regions, such as borders, are excluded. It has no
    gradient. The arguments are those of `denoise`.
    """
    signals = validate_signals(x, ndim, channel_axis)
    levels = estimate_levels(signals.values, ndim=signals.ndim, has_gaps=signals.may_have_gaps)
    return signals.axes.drop_space().restore_level(signals.restore_scale(levels))


@compilation.jit
def estimate_levels(x: Array, *, ndim: int, has_gaps: bool) -> Array:
    """`estimate_noise` for each real signal of `(*batch, *space)`."""

    def estimate_row(row: Array) -> Array:
        normalization, missing = estimate_normalization(row), jnp.isnan(row)
        normalized = jnp.where(missing, 0, normalization.apply(row))
        excluded = missing | find_constant_samples(normalized, CONSTANT_SIDE[ndim])
        level = estimate_level(normalized, excluded)
        if has_gaps:
            sparse_level = estimate_level_across_gaps(normalized, excluded)
            level = jnp.where(has_few_neighbours(missing), sparse_level, level)
        return jnp.where(jnp.isinf(row).any() | missing.all(), jnp.nan, normalization.scale.squeeze() * level)

    if x.ndim == ndim:
        return estimate_row(x)
    rows = x.reshape(-1, *x.shape[-ndim:])
    batch_size = balance_batch_size(len(rows), xla.get_max_batch_samples() // rows[0].size)
    return map_in_batches(jax.vmap(estimate_row), rows, batch_size).reshape(x.shape[:-ndim])


def estimate_level(x: Float[Array, "*space"], excluded: Bool[Array, "*space"]) -> Float[Array, ""]:
    """`estimate_noise` for one normalized signal, from coefficients that touch no `excluded` sample."""
    x = lax.stop_gradient(x)
    mask, stride = excluded.astype(x.dtype), 2 if x.size > MAX_UNDECIMATED_SAMPLES else 1
    bands: list[tuple[Array, Array]] = []  # coefficients, and whether each is usable
    for wavelet in WAVELETS[x.ndim]:
        taps = get_filter_bank(wavelet)[1]
        if wavelet == "haar" or min(x.shape) >= 2 * len(taps):
            usable = _correlate_axes(mask, np.ones_like(taps), stride) == 0
            bands.append((_correlate_axes(x, taps, stride).ravel(), usable.ravel()))
    if min(x.shape) >= (512 if x.ndim == 1 else 32):
        high_band = tuple(slice(size // 4, size - size // 4) for size in x.shape)
        # In one dimension this estimate has a high variance, so it is inflated to be selected less often.
        factor = 2**0.5 * (1.3 if x.ndim == 1 else 1)
        values = factor * compute_windowed_fft(x, excluded)[high_band].real.ravel()
        bands.append((values, jnp.broadcast_to((~excluded).sum() >= 400, values.shape)))
    if x.ndim == 1:
        bands += [_project_on_sinusoids(x, mask, length) for length in FRAME_LENGTHS if x.size >= 2 * length]

    max_length = max(len(values) for values, _ in bands)
    values, usable = (
        jnp.stack([jnp.pad(part, (0, max_length - len(part))) for part in parts])
        for parts in zip(*bands, strict=True)
    )
    levels, counts = jax.vmap(_estimate_robust_std)(values, usable), usable.sum(1, x.dtype)
    # Bands are compared by an upper confidence bound, so that one with few values is not selected by chance.
    has_enough = counts >= jnp.clip(counts.max() / 2, 1, 96)
    bounds = jnp.where(has_enough, levels * (1 + 3 * lax.rsqrt(counts)), jnp.inf)
    # Coarse quantization makes many Haar coefficients exactly zero, which would bias that estimate low.
    is_quantized = (usable[0] & (jnp.abs(values[0]) < jnp.finfo(x.dtype).eps)).sum() > 0.2 * counts[0]
    level = levels[bounds.at[0].set(jnp.where(is_quantized, jnp.inf, bounds[0])).argmin()]
    if x.ndim == 1 and x.size >= 4 * FRAME_LENGTHS[-1]:
        # A signal may fill most of every band. Stronger rejection still finds the noise, but its variance
        # is high, so it is used only where it halves the estimate.
        estimate_strictly = jax.vmap(partial(_estimate_robust_std, rejection=2.0, step_count=24))
        strict = jnp.where(counts[-2:] >= 128, estimate_strictly(values[-2:], usable[-2:]), jnp.inf).min()
        level = jnp.where(strict < level / 2, strict, level)
    return jnp.where(counts.max() > 0, level, 0)


def has_few_neighbours(missing: Bool[Array, "*space"]) -> Bool[Array, ""]:
    """Whether gaps touch most Haar coefficients, as when every other sample is missing."""
    is_complete = _correlate_axes(missing.astype(np.float32), np.ones(2), 1) == 0
    return missing.any() & (3 * is_complete.sum() < (~missing).sum())


def estimate_level_across_gaps(x: Float[Array, "*space"], excluded: Bool[Array, "*space"]) -> Array:
    """A less accurate `estimate_level`, from the remaining samples as if they were adjacent.

    Runs of three known samples show less of the signal, if there are enough of them.
    """
    (indices,), count = jnp.nonzero(~excluded.ravel(), size=x.size), (~excluded).sum()
    taps = get_filter_bank("db2" if x.size > 8 else "haar")[1]
    values = _correlate_axes(lax.stop_gradient(x).ravel()[indices], taps, 1)
    level = _estimate_robust_std(values, jnp.arange(len(values)) <= count - len(taps))
    if min(x.shape) >= 3:
        runs = [
            [
                lax.slice_in_dim(part, start, size - 2 + start, axis=axis).ravel()
                for axis, size in enumerate(x.shape)
            ]
            for part in (lax.stop_gradient(x), ~excluded)
            for start in range(3)
        ]
        first, middle, last, *are_known = map(jnp.concatenate, runs)
        is_complete = reduce(jnp.logical_and, are_known)
        run_level = _estimate_robust_std((first - 2 * middle + last) / 6**0.5, is_complete)
        level = jnp.where(is_complete.sum() >= MIN_RUN_COUNT, jnp.minimum(level, run_level), level)
    return jnp.where(count >= len(taps), level, 0)


def _correlate_axes(x: Array, taps: Float[np.ndarray, " taps"], stride: int) -> Array:
    """`x` correlated with `taps` along every axis, where the filter lies wholly inside it."""
    for axis, size in enumerate(x.shape):
        terms = (
            tap * lax.slice_in_dim(x, k, size - len(taps) + 1 + k, stride, axis)
            for k, tap in enumerate(taps.tolist())
        )
        x = xla.materialize(reduce(jnp.add, terms))
    return x


def _project_on_sinusoids(
    x: Float[Array, " n"], mask: Float[Array, " n"], length: int
) -> tuple[Array, Array]:
    """The upper half of the spectrum of half-overlapping Hann frames, and whether `mask` is zero in each."""

    def extract_frames(values: Array) -> Array:
        halves = values[: len(values) - len(values) % (length // 2)].reshape(-1, length // 2)
        return jnp.concatenate([halves[:-1], halves[1:]], axis=1)

    time = np.arange(length)[:, None]
    phases = 2 * np.pi * time * np.arange(length // 4, length // 2) / length
    atoms = np.sin(np.pi * time / length) ** 2 * np.concatenate([np.cos(phases), np.sin(phases)], axis=1)
    atoms = jnp.asarray(atoms / np.linalg.norm(atoms, axis=0), x.dtype)
    values = jnp.matmul(extract_frames(x), atoms, precision="highest")
    usable = extract_frames(mask).sum(1, keepdims=True) == 0
    return values.ravel(), jnp.broadcast_to(usable, values.shape).ravel()


def _estimate_robust_std(
    values: Float[Array, "*shape"],
    usable: Bool[Array, "*shape"],
    rejection: float = 0.5,
    step_count: int = 8,
) -> Array:
    """A standard deviation that gives large values almost no weight. Unlike a median, it needs no sort.

    Weighting Gaussian values by `exp(-rejection * x**2 / (2 v))` divides their variance `v` by
    `1 + rejection`, so `v` is a fixed point. The geometric mean starts the iteration below any outliers.
    """
    squares, floor = jnp.square(values), float(jnp.finfo(values.dtype).eps) ** 2

    def average(values: Array, weights: Array) -> Array:
        return (weights * values).sum() / weights.sum()

    def refine_variance(_: Array, variance: Array) -> Array:
        weights = jnp.where(usable, jnp.exp(-rejection * squares / (2 * variance)), 0)
        return (1 + rejection) * average(squares, weights) + floor

    mean_log = average(jnp.log(squares + floor), (usable & (squares > floor)).astype(values.dtype))
    start = 3.56 * jnp.exp(mean_log)  # a Gaussian's variance over the geometric mean of its squares
    return jnp.sqrt(lax.fori_loop(0, step_count, refine_variance, jnp.where(start > 0, start, floor)))
