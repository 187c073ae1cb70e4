"""The undecimated transform, as one scan over levels.

Position `n` of every band is the first coefficient of the decimated transform of `roll(x, -n)`. The taps
are data, so one compiled program serves every wavelet of a given length.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Inexact, Int

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import list_dilations, shift_circularly


def analyze(
    x: Inexact[Array, " batch *space"], bank: Inexact[Array, "2 taps"], levels: int
) -> tuple[Inexact[Array, " levels batch bands *space"], Inexact[Array, " batch *space"]]:
    """Details, coarse to fine, and the scaling coefficients."""
    approx, details = lax.scan(partial(_split_bands, bank), x, _get_spacings(levels), reverse=True)
    return details, approx


def analyze_unrolled(
    x: Inexact[Array, " batch *space"], bank: Inexact[Array, "2 taps"], levels: int
) -> tuple[list[Inexact[Array, " batch bands *space"]], Inexact[Array, " batch *space"]]:
    """`analyze`, with an array for each level: that saves clearing and copying the stack.

    The levels' kernels are identical, so XLA compiles them once.
    """
    details = []
    for level in range(levels):
        x, bands = _split_bands(bank, x, np.int32(2**level))
        details.insert(0, bands)
    return details, x


def synthesize(
    details: Inexact[Array, " levels batch bands *space"],
    approx: Inexact[Array, " batch *space"],
    bank: Inexact[Array, "2 taps"],
) -> Inexact[Array, " batch *space"]:
    """The mean, over all shifts, of the inverse decimated transform."""

    def step(approx: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
        detail, spacing = level
        bands = [approx, *jnp.unstack(detail, axis=1)]
        for axis in reversed(range(1, approx.ndim)):
            shifted = [shift_circularly(band, -spacing * _get_tap_offsets(bank), axis) for band in bands]
            pairs = zip(shifted[::2], shifted[1::2], strict=True)
            bands = [_sum_weighted(low + high, bank.ravel() / 2) for low, high in pairs]
        return bands[0], None

    return lax.scan(step, approx, (details, _get_spacings(len(details))))[0]


@jax.jit
def _split_bands(
    bank: Inexact[Array, "2 taps"], approx: Array, spacing: Int[Array, ""]
) -> tuple[Array, Array]:
    bands = [approx]
    for axis in range(1, approx.ndim):
        shifted = [shift_circularly(band, spacing * _get_tap_offsets(bank), axis) for band in bands]
        bands = [_sum_weighted(terms, taps) for terms in shifted for taps in bank]
    return bands[0], jnp.stack(xla.materialize(bands[1:]), axis=1)


def _get_spacings(levels: int) -> Int[Array, " levels"]:
    return list_dilations(levels)[::-1]


def _get_tap_offsets(bank: Inexact[Array, "2 taps"]) -> Int[np.ndarray, " taps"]:
    return bank.shape[1] // 2 - np.arange(bank.shape[1], dtype=np.int32)


def _sum_weighted(terms: list[Array], taps: Inexact[Array, " terms"]) -> Array:
    products = [lax.mul(term, tap) for term, tap in zip(terms, jnp.unstack(taps), strict=True)]
    return sum(products[1:], products[0])
