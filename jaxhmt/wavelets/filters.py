"""Filter banks: PyWavelets' by name, or the caller's own."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pywt
from jaxtyping import Float

from jaxhmt._utils import validation

type Taps = tuple[float, ...]

MAX_RECONSTRUCTION_ERROR = 1e-6  # which admits taps that were rounded to float32
_NAMES = pywt.wavelist(kind="discrete")  # pyright: ignore[reportAttributeAccessIssue]
_FAMILIES_HINT = "use haar, or one of the db, sym or coif families, such as 'db2' or 'sym8'"


class FilterBank(NamedTuple):
    """Two pairs of a low-pass and a high-pass filter. It is hashable, so it can be a static argument.

    Attributes:
        analysis: PyWavelets' `dec_lo` and `dec_hi`.
        dual: The inverse transform is the transpose of the analysis by these. They are PyWavelets' `rec_lo`
            and `rec_hi` reversed, and equal to `analysis` for an orthonormal wavelet.
    """

    analysis: tuple[Taps, Taps]
    dual: tuple[Taps, Taps]

    @property
    def is_orthonormal(self) -> bool:
        return bool(np.allclose(self.analysis, self.dual, 0, MAX_RECONSTRUCTION_ERROR))

    def swap_pairs(self) -> "FilterBank":
        return FilterBank(self.dual, self.analysis)

    def __repr__(self) -> str:
        return f"FilterBank({len(self.analysis[0])} taps)"


def get_filter_bank(wavelet: str) -> Float[np.ndarray, "2 taps"]:
    """The low-pass and high-pass analysis filters of an orthonormal wavelet, which the tasks need."""
    if not isinstance(wavelet, str):
        raise ValueError(f"wavelet must be a name, not {wavelet!r}; {_FAMILIES_HINT}")
    if not (bank := _load_named_bank(wavelet)).is_orthonormal:
        raise ValueError(f"wavelet {wavelet!r} is not orthonormal; {_FAMILIES_HINT}")
    return np.array(bank.analysis)


def as_filter_bank(wavelet: Any) -> FilterBank:
    """The bank of a name, a `pywt.Wavelet`, an orthonormal scaling filter, or PyWavelets' four filters."""
    if isinstance(wavelet, FilterBank):
        return wavelet
    if isinstance(wavelet, str):
        return _load_named_bank(wavelet)
    taps = getattr(wavelet, "filter_bank", wavelet)
    if validation.is_traced(taps):
        raise ValueError("wavelet is traced, but its taps must be static")
    if taps is None or np.ndim(taps := np.asarray(validation.as_real("wavelet", taps), float)) not in (1, 2):
        raise ValueError(f"wavelet must be a name, a pywt.Wavelet or filter taps, not {wavelet!r}")
    if taps.shape[:-1] not in ((), (4,)) or taps.shape[-1] % 2 or not taps.any():
        raise ValueError(
            f"wavelet has shape {taps.shape}, but must be a scaling filter, or the four filters of"
            " pywt.Wavelet.filter_bank, with an even number of taps"
        )
    return _build_bank(np.array(pywt.orthogonal_filter_bank(taps)) if taps.ndim == 1 else taps, "wavelet")


def compute_noise_gains(
    wavelet: str | FilterBank | None, size: int, depth: int
) -> Float[np.ndarray, "levels 2"] | None:
    """The variance of unit white noise after the low-pass and the high-pass filter of each level.

    `size` is the length of the transformed axis, and levels run coarse to fine. The result is None where all
    are one, or the wavelet is unknown.
    """
    if not (isinstance(wavelet, FilterBank) or wavelet in _NAMES) or wavelet == "dmey":
        return None
    bank = as_filter_bank(wavelet)
    if bank.is_orthonormal:
        return None
    taps = np.array(bank.analysis)
    frequencies = np.fft.fftfreq(min(size, taps.shape[1] << depth))  # beyond that size no filter wraps around
    low_power, gains = 1, []
    for level in range(depth):
        phases = 2j * np.pi * np.outer(np.arange(taps.shape[1]), frequencies * 2**level)
        powers = low_power * np.abs(taps @ np.exp(phases)) ** 2
        low_power = powers[0]
        gains.insert(0, powers.mean(1))
    return np.array(gains)


@cache
def _load_named_bank(name: str) -> FilterBank:
    if name not in _NAMES:
        raise ValueError(f"unknown wavelet {name!r}; {_FAMILIES_HINT}")
    return _build_bank(np.array(pywt.Wavelet(name).filter_bank), f"wavelet {name!r}")  # pyright: ignore[reportAttributeAccessIssue]


def _build_bank(filters: Float[np.ndarray, "4 taps"], name: str) -> FilterBank:
    analysis, dual, tap_count = filters[:2], filters[2:, ::-1], filters.shape[1]
    padded = np.pad(dual, ((0, 0), (tap_count, tap_count)))
    overlaps = np.array(
        [analysis @ padded[:, start:][:, :tap_count].T for start in range(0, 2 * tap_count, 2)]
    )
    overlaps[tap_count // 2] -= np.eye(2)
    if not (error := np.abs(overlaps).max()) <= MAX_RECONSTRUCTION_ERROR:
        raise ValueError(
            f"{name} is not orthonormal or biorthogonal: its reconstruction has an error of {error:.1g}"
        )
    return FilterBank(*(tuple(map(tuple, pair.tolist())) for pair in (analysis, dual)))  # pyright: ignore[reportArgumentType]
