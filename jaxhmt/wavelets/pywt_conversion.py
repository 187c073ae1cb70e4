"""Conversion between a `Pyramid` and the list that `pywt.wavedecn` returns."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pywt

from jaxhmt._utils import validation
from jaxhmt.wavelets.pyramid import Pyramid, check_coefficients
from jaxhmt.wavelets.transforms import require_unmasked


def from_wavedecn(coeffs: Sequence[Any], wavelet: str | None = None, *, mode: str | None = None) -> Pyramid:
    """The `Pyramid` of `pywt.wavedecn(x, wavelet, mode="periodization")`.

    Args:
        coeffs: The scaling coefficients, then a dictionary of bands for each level. If only some axes were
            transformed, they must be the last ones, in order; those before them are a batch.
        wavelet: Its name, which `idwt` needs, and `shrink` if it is biorthogonal.
        mode: `"periodization"` skips the test for other modes. Only one level with constant borders needs
            it, since several modes could have made that.
    """
    validation.require_choice("mode", mode, (None, "periodization"))
    if len(coeffs) < 2 or not all(isinstance(level, Mapping) and level for level in coeffs[1:]):
        raise ValueError(
            "coeffs must come from pywt.wavedecn (also for signals and images, in place of wavedec and"
            " wavedec2): an array, then a dictionary for each of one or more levels"
        )
    approx, *levels = coeffs
    ndim = len(next(iter(levels[0])))
    keys = _get_band_keys(ndim)
    if any(sorted(level) != keys for level in levels):
        raise ValueError(f"each level of coeffs must hold the bands {', '.join(keys)}")
    details = [
        jnp.stack([validation.as_inexact("coeffs", level[key]) for key in keys], -ndim - 1)
        for level in levels
    ]
    sizes = [level.shape[-ndim:] for level in details]
    if any(fine != tuple(2 * size for size in coarse) for coarse, fine in pairwise(sizes)):
        raise ValueError(
            f"the levels have sizes {sizes}, but each must be twice the last: use mode='periodization', on"
            " the last axes, with sizes divisible by 2**level"
        )
    if mode is None and wavelet is not None and len(levels) == 1 and not validation.is_traced(coeffs):
        _reject_redundant_mode(list(coeffs), wavelet, ndim)
    return check_coefficients(Pyramid(details, approx, ndim=ndim, wavelet=wavelet))


def to_wavedecn(coeffs: Pyramid) -> list[Any]:
    """NumPy copies for `pywt.waverecn(..., mode="periodization")`; with batch axes, give it `axes` too."""
    coeffs = check_coefficients(coeffs)
    keys = _get_band_keys(coeffs.ndim)
    if not coeffs.decimated or coeffs.approx is None or coeffs.features or coeffs.band_count != len(keys):
        raise ValueError(
            f"coeffs must be as from dwt: decimated, with approx, {len(keys)} bands, no features"
        )
    require_unmasked(coeffs)
    bands = (np.moveaxis(np.array(level), -coeffs.ndim - 1, 0) for level in coeffs.details)
    return [np.array(coeffs.approx), *(dict(zip(keys, level, strict=True)) for level in bands)]


def _reject_redundant_mode(coeffs: list[Any], wavelet: str, ndim: int) -> None:
    """One level has no sizes that show its mode. But other modes are redundant, so only their own
    coefficients survive their round trip."""
    tap_count = pywt.Wavelet(wavelet).dec_len  # pyright: ignore[reportAttributeAccessIssue]
    if tap_count == 2:
        return
    axes, expected = range(-ndim, 0), np.stack(jax.tree.leaves(coeffs))
    if min(expected.shape[-ndim:]) < tap_count // 2 + 1:
        return
    samples: Any = pywt.waverecn(coeffs, wavelet, "zero", axes)
    for mode in sorted(set(pywt.Modes.modes) - {"periodization"}, key="symmetric".__ne__):  # pyright: ignore[reportAttributeAccessIssue]
        for crop in product((None, -1), repeat=ndim):  # an odd size comes back one sample longer
            round_trip = pywt.wavedecn(samples[(..., *map(slice, crop))], wavelet, mode, 1, axes)
            if abs(np.stack(jax.tree.leaves(round_trip)) - expected).max() < 1e-5 * abs(expected[1:]).max():
                raise ValueError(
                    f"coeffs look like the result of mode={mode!r}, which idwt would misread. Use"
                    " mode='periodization' in wavedecn; if you did, pass it to from_wavedecn too"
                )


def _get_band_keys(ndim: int) -> list[str]:
    return ["".join(letters) for letters in product("ad", repeat=ndim)][1:]
