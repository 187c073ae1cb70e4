"""`deconvolve`: a blur is diagonal in the Fourier domain, and unknown borders mask a larger scene."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Inexact

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt._utils.arrays import append_axes, get_array_namespace, pad_trailing_axes, put_on_device_if_exact
from jaxhmt._utils.batching import map_batch, map_in_batches
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.denoising.gaps import find_gaps, interpolate_gaps
from jaxhmt.denoising.prior import Prior
from jaxhmt.inverse import solver
from jaxhmt.inverse.denoiser import Denoiser, build_denoiser
from jaxhmt.noise.arguments import convert_to_working_units, validate_level
from jaxhmt.noise.inputs import validate_signals
from jaxhmt.noise.level import estimate_levels
from jaxhmt.noise.model import Channels, NoiseModel

SCHEDULE = solver.Schedule(
    step_count=8, dual_decay=0.5, penalty=0.45, first_level=0.9, min_last_level=0.02, last_level=1.5
)
SMOOTHNESS = 4  # of the start, times the noise's variance over the signal's
UNOBSERVED_WEIGHT = 0.4  # on the penalty, beyond the frame and in gaps
MASK_DAMPING = 0.01  # in the preconditioner, which ignores the mask
MIN_RELATIVE_SUM = 1e-4  # of a kernel, over the sum of its magnitudes


def deconvolve(
    y: ArrayLike,
    psf: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    boundary: str = "unknown",
    ndim: int | None = None,
    channel_axis: int | None = None,
    prior: str | Prior = "auto",
) -> Inexact[Array, "*shape"]:
    """The sharp `x` for which `y` is `scipy.ndimage.convolve(x, psf)` plus white noise.

    It works under `jit`, `vmap` and `grad`. Infinity in `y`, or a bad value in `psf` or `sigma`, is an error;
    under tracing, the result for that signal is all NaN.

    Args:
        y: As `x` in `denoise`, and so are `ndim` and `channel_axis`. NaN marks a missing sample.
        psf: The real point-spread function, with the space axes of `y` and no larger. Its centre is at
            index `size // 2`. If it sums to 1, the result is in the units of `y`.
        sigma: The noise's standard deviation: one number, or one for each signal and channel. By default it
            is `estimate_noise(y)`.
        boundary: `"unknown"` if the scene continues past the frame, or `"periodic"` if it wraps around.
        prior: As in `denoise`: `"auto"`, `"fit"` or a `Prior`.

    Example:
        >>> steps = np.repeat([0.0, 9.0, 3.0, 6.0], 64)
        >>> noise = 0.05 * np.random.default_rng(0).normal(size=248)
        >>> sharp = hmt.deconvolve(np.convolve(steps, np.ones(9) / 9, "valid") + noise, np.ones(9) / 9)
        >>> sharp[58:62].round().astype(int).tolist()
        [0, 0, 9, 9]
    """
    validation.require_choice("boundary", boundary, ("unknown", "periodic"))
    signals = validate_signals(y, ndim, channel_axis, name="y")
    values = signals.flatten_batch(signals.values)
    kernel, total = _validate_psf(psf, values.shape[2:])
    if sigma is None:
        levels = estimate_levels(signals.values, ndim=signals.ndim, has_gaps=signals.may_have_gaps)
    else:
        levels = convert_to_working_units(NoiseModel(validate_level(sigma, signals)), signals).sigma

    is_periodic, scene = boundary == "periodic", values.shape[2:]
    if not is_periodic:
        scene = tuple(
            _find_fast_size(size + width - 1) for size, width in zip(scene, kernel.shape, strict=True)
        )
    denoiser = build_denoiser((values.shape[1], *scene), prior, "periodic" if is_periodic else "reflect")
    operands = kernel.astype(values.dtype), denoiser
    program = partial(_deconvolve_signals, scene=scene, may_have_gaps=signals.may_have_gaps)
    inputs = values, signals.flatten_batch(levels)
    sharp = map_in_batches(lambda batch: program(*batch, *operands), inputs, 1, operands)

    sharp = signals.restore_scale(signals.restore_batch(sharp))
    sharp = sharp if signals.normalization is None else sharp + signals.normalization.centre
    return put_on_device_if_exact(signals.axes.restore(sharp / total.astype(sharp.dtype)))  # pyright: ignore[reportReturnType]


def _validate_psf(psf: Any, space: tuple[int, ...]) -> tuple[Any, Any]:
    """The kernel divided by its sum, and that sum."""
    psf = validation.as_real("psf", psf)
    if psf.ndim != len(space):
        raise ValueError(
            f"psf has shape {psf.shape}, but y has {len(space)} space axes. Give psf an axis of length 1"
            " where it does not blur; if y has a batch or channels, pass ndim or channel_axis"
        )
    if not all(0 < width <= size for width, size in zip(psf.shape, space, strict=True)):
        raise ValueError(
            f"psf has shape {psf.shape}, which does not fit in the {space} samples of y; crop it"
        )
    validation.require_finite("psf", psf)
    xp = get_array_namespace(psf)
    psf = xp.asarray(psf).astype(np.result_type(psf.dtype, np.float32))
    is_valid = abs(total := psf.sum()) > MIN_RELATIVE_SUM * abs(psf).sum()
    if validation.violates(lambda _, flag: ~flag, is_valid):
        raise ValueError("psf sums to zero, so y holds nothing of the signal's mean; use reconstruct")
    return psf / xp.where(is_valid, total, np.nan), total


def _find_fast_size(size: int) -> int:
    """The next length at which the FFT is fast: one with no prime factor above 7."""
    return next(length for length in range(size, 2 * size + 1) if pow(210, length.bit_length(), length) == 0)


@compilation.jit
@sharding.run_on_any_mesh()
def _deconvolve_signals(
    y: Array, sigma: Array, psf: Array, denoiser: Denoiser, *, scene: tuple[int, ...], may_have_gaps: bool
) -> Array:
    return map_batch(partial(_deconvolve_signal, psf, denoiser, scene, may_have_gaps), y, sigma)


def _deconvolve_signal(
    psf: Array, denoiser: Denoiser, scene: tuple[int, ...], may_have_gaps: bool, y: Channels, sigma: Array
) -> Channels:
    space, gaps = tuple(range(-psf.ndim, 0)), find_gaps(y, may_have_gaps)
    normalization = estimate_normalization(y, space)
    filled = interpolate_gaps(normalization.apply(jnp.where(gaps.mask, normalization.centre, y)), gaps)[None]
    widths = [((new - old) // 2, (new - old + 1) // 2) for new, old in zip(scene, y.shape[1:], strict=True)]
    padded = pad_trailing_axes(filled, widths, "symmetric")
    weights = pad_trailing_axes((~gaps.mask).astype(y.dtype)[None], widths)

    kernel = jnp.pad(psf, [(0, size - width) for size, width in zip(scene, psf.shape, strict=True)])
    response = jnp.fft.rfftn(jnp.roll(kernel, [-(width // 2) for width in psf.shape], space))[None, None]

    def apply_filter(x: Array, response: Array) -> Array:
        return jnp.fft.irfftn(jnp.fft.rfftn(x, axes=space) * response, scene, space)

    def project_back(values: Array) -> Array:
        return apply_filter(weights * values, response.conj())

    def precondition(x: Array, penalty: Array | float, smoothness: Array | float) -> Array:
        frequencies = np.ix_(*map(np.fft.fftfreq, scene[:-1]), np.fft.rfftfreq(scene[-1]))
        laplacian = sum(jnp.square(2 * jnp.sin(np.pi * f.astype(x.dtype)))[None, None] for f in frequencies)
        power = response.real**2 + response.imag**2 + MASK_DAMPING * (1 - weights.min())
        return apply_filter(x, 1 / (power + penalty + smoothness * laplacian))

    data = solver.LeastSquares(
        lambda x: project_back(apply_filter(x, response)),
        lambda x: project_back(padded - apply_filter(x, response)),
        precondition,
        UNOBSERVED_WEIGHT + (1 - UNOBSERVED_WEIGHT) * weights,
    )
    sigma, scale = (append_axes(sigma, y) / normalization.scale)[None], solver.compute_scale(filled, space)
    start = padded
    if scene != y.shape[1:]:  # a mirror image of the frame is a poor guess of what lies beyond it
        smoothness = SMOOTHNESS * jnp.square(jnp.minimum(sigma / scale, 1)) + solver.MIN_PENALTY
        start = solver.find_smooth_solution(data, padded, smoothness)
    sharp = solver.solve(data, start, scale, sigma, denoiser, SCHEDULE)
    sharp = lax.dynamic_slice(sharp[0], (0, *(before for before, _ in widths)), y.shape)
    sharp = normalization.centre + normalization.scale * sharp
    return jnp.where(jnp.isfinite(sharp).all() & jnp.isfinite(sigma).all(), sharp, jnp.nan)
