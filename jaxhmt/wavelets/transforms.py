"""The public transforms: argument checks and batch axes around the two filter cascades."""

from typing import Any

import jax.numpy as jnp
import pywt
from jax import Array
from jaxtyping import ArrayLike, Inexact

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.wavelets import decimated, undecimated
from jaxhmt.wavelets.filters import FilterBank, as_filter_bank
from jaxhmt.wavelets.pyramid import DUAL_TREE, Pyramid, check_coefficients, place_like_pyramid

type Wavelet = str | Any  # or a `pywt.Wavelet`, or filter taps


def dwt(x: ArrayLike, wavelet: Wavelet, levels: int | None = None, *, ndim: int | None = None) -> Pyramid:
    """The wavelet transform; equal to PyWavelets' with `mode="periodization"`.

    Args:
        x: Real or complex samples, `(*batch, *space)`. Each space axis must be divisible by `2**levels`.
        wavelet: An orthonormal or biorthogonal one: a name in PyWavelets, such as `"sym4"` or `"bior4.4"`
            (CDF 9/7); a `pywt.Wavelet`; its four filters; or the taps of an orthonormal scaling filter.
        levels: The depth. By default, PyWavelets' greatest useful depth, or less if the size requires.
        ndim: How many trailing axes are space (1, 2 or 3); all of them by default.

    Example:
        >>> coeffs = hmt.dwt(np.ones((5, 64)), "haar", 2, ndim=1)
        >>> [level.shape for level in coeffs.details], hmt.idwt(coeffs).shape
        ([(5, 1, 16), (5, 1, 32)], (5, 64))
    """
    return _transform(x, wavelet, levels, ndim, is_decimated=True)


def swt(x: ArrayLike, wavelet: Wavelet, levels: int | None = None, *, ndim: int | None = None) -> Pyramid:
    """The undecimated transform: `dwt` at every circular shift, with the same arguments.

    Every `2**j`-th coefficient of the `j`-th finest level belongs to `dwt(x)`, so with an orthonormal wavelet
    white noise keeps its variance. Likelihoods and posteriors on the result are exact means over all shifts.
    """
    return _transform(x, wavelet, levels, ndim, is_decimated=False)


def idwt(coeffs: Pyramid) -> Inexact[Array, "*batch_and_space"]:
    """The inverse of `dwt`."""
    return _synthesize(_check_invertible(coeffs, is_decimated=True))


def iswt(coeffs: Pyramid) -> Inexact[Array, "*batch_and_space"]:
    """The inverse of `swt`: the mean of `idwt` over all shifts."""
    return _synthesize(_check_invertible(coeffs, is_decimated=False))


def require_depth(levels: int, space: tuple[int, ...]) -> int:
    """`levels` as an integer, if a signal of size `space` is long enough for it."""
    max_depth = min(space).bit_length() - 1
    if validation.require_count("levels", levels) > max_depth:
        raise ValueError(f"levels must be from 1 to {max_depth} for size {space}, not {levels}")
    return int(levels)


def choose_depth(levels: int | None, space: tuple[int, ...], bank: FilterBank) -> int:
    """`levels`, or its default, if each size in `space` can be halved that often."""
    if levels is None:
        max_halvings = min((size & -size).bit_length() - 1 for size in space)
        levels = max(1, min(max_halvings, pywt.dwt_max_level(min(space), len(bank.analysis[0]))))
    levels = require_depth(levels, space)
    if any(size % 2**levels for size in space):
        raise ValueError(
            f"x has size {space}, which is not divisible by 2**levels = {2**levels}; pad or crop it, or use"
            " fewer levels (denoise takes any size). If leading axes are a batch, pass ndim"
        )
    return levels


def require_unmasked(coeffs: Pyramid) -> Pyramid:
    if coeffs.mask is not None:
        raise ValueError("coeffs has a mask; fill the gaps first, with predict(params, coeffs).mean")
    return coeffs


def _transform(
    x: ArrayLike, wavelet: Wavelet, levels: int | None, ndim: int | None, is_decimated: bool
) -> Pyramid:
    x, bank = validation.as_inexact("x", x), as_filter_bank(wavelet)
    ndim = validation.resolve_ndim(x.shape, ndim)
    levels, wavelet = (
        choose_depth(levels, x.shape[-ndim:], bank),
        wavelet if isinstance(wavelet, str) else bank,
    )
    return _analyze(x, wavelet=wavelet, levels=levels, ndim=ndim, is_decimated=is_decimated)


def _check_invertible(coeffs: Pyramid, is_decimated: bool) -> Pyramid:
    coeffs = check_coefficients(coeffs)
    if coeffs.wavelet == DUAL_TREE:
        raise ValueError("coeffs come from dtcwt; use idtcwt")
    if coeffs.decimated != is_decimated:
        raise ValueError(f"coeffs has decimated={coeffs.decimated}; use {'iswt' if is_decimated else 'idwt'}")
    if coeffs.wavelet is None or coeffs.approx is None:
        raise ValueError("the inverse transform needs coeffs.wavelet and coeffs.approx")
    if coeffs.features is not None or coeffs.band_count != 2**coeffs.ndim - 1:
        raise ValueError(f"the inverse transform needs {2**coeffs.ndim - 1} bands and no feature axis")
    return require_unmasked(coeffs)


def _place_like_samples(
    x: Array, wavelet: str | FilterBank, levels: int, ndim: int, is_decimated: bool
) -> sharding.Placement:
    return sharding.place_like_observations(x, x.ndim - ndim, range(x.ndim - ndim, x.ndim))


@compilation.jit
@sharding.run_on_any_mesh(_place_like_samples)
def _analyze(x: Array, *, wavelet: str | FilterBank, levels: int, ndim: int, is_decimated: bool) -> Pyramid:
    batch, rows = x.shape[:-ndim], x.reshape(-1, *x.shape[-ndim:])
    bank = as_filter_bank(wavelet)
    if is_decimated:
        details, approx = decimated.analyze(rows, [[bank] * ndim] * levels)
    else:
        # With more axes, unrolled levels hold too many partial bands at once.
        analyze = undecimated.analyze_unrolled if ndim == 1 else undecimated.analyze
        details, approx = analyze(rows, jnp.asarray(bank.analysis, x.dtype), levels)
    *details, approx = (level.reshape(*batch, *level.shape[1:]) for level in (*details, approx))
    return Pyramid(details, approx, ndim=ndim, wavelet=wavelet, decimated=is_decimated)


@compilation.jit
@sharding.run_on_any_mesh(place_like_pyramid)
def _synthesize(coeffs: Pyramid) -> Array:
    assert coeffs.approx is not None
    batch, bank = coeffs.batch_shape, as_filter_bank(coeffs.wavelet)
    *details, approx = (
        level.reshape(-1, *level.shape[len(batch) :]) for level in (*coeffs.details, coeffs.approx)
    )
    if coeffs.decimated:
        rows = decimated.synthesize(details, approx, [[bank] * coeffs.ndim] * len(details))
    else:
        rows = undecimated.synthesize(jnp.stack(details), approx, jnp.asarray(bank.dual, approx.dtype))
    return rows.reshape(*batch, *rows.shape[1:])
