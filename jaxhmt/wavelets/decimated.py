"""The periodized transform (equations 1 to 3).

Filters are sums of shifted slices, since convolutions are slower on a CPU.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Inexact

from jaxhmt._utils import xla
from jaxhmt.wavelets.filters import FilterBank, Taps

type Banks = Sequence[Sequence[FilterBank]]  # for each level, coarse to fine, and each space axis


def analyze(
    x: Inexact[Array, " batch *space"], banks: Banks
) -> tuple[list[Inexact[Array, "batch bands ..."]], Inexact[Array, "batch ..."]]:
    """Details, coarse to fine, and the scaling coefficients."""
    details = []
    for level_banks in reversed(banks):
        for axis in range(1, x.ndim):
            x = _split_bands(x, level_banks[axis - 1], axis)
        bands = x.reshape(-1, 2 ** (x.ndim - 1), *x.shape[1:])
        x = bands[:, 0]
        details.append(bands[:, 1:])
    return details[::-1], x


def synthesize(
    details: Sequence[Inexact[Array, "batch bands ..."]], approx: Inexact[Array, "batch ..."], banks: Banks
) -> Inexact[Array, " batch *space"]:
    """The inverse of `analyze`."""
    x = approx
    for level, level_banks in zip(details, banks, strict=True):
        x = jnp.concatenate([x[:, None], level], axis=1).reshape(-1, *x.shape[1:])
        for axis in reversed(range(1, x.ndim)):
            x = _merge_bands(x, level_banks[axis - 1], axis)
    return x


def _get_polyphase_taps(filters: tuple[Taps, Taps]) -> tuple[Float[np.ndarray, "band phase shift"], int]:
    """`taps` and `radius` in `band[i] = sum(taps[band, phase, s] * x[2 * (i + s - radius) + phase])`."""
    bank = np.array(filters)[:, ::-1]
    before = bank.shape[1] // 2 - 1  # PyWavelets' alignment, which puts children under their parent
    bank = np.pad(bank, ((0, 0), (before % 2, before % 2)))
    return bank.reshape(2, -1, 2).transpose(0, 2, 1), (before + 1) // 2


def _shift_periodically(x: Array, axis: int, radius: int) -> list[Array]:
    """`x` shifted periodically by each of `-radius` to `radius`."""
    widths = [(radius, radius) if index == axis else (0, 0) for index in range(x.ndim)]
    # Stored first, so that each window is a plain contiguous read.
    padded = xla.materialize(jnp.pad(x, widths, mode="wrap"))
    return [lax.slice_in_dim(padded, s, s + x.shape[axis], axis=axis) for s in range(2 * radius + 1)]


def _sum_weighted(terms: Sequence[Array], taps: Float[np.ndarray, " terms"]) -> Array:
    products = [lax.mul(term, term.dtype.type(tap)) for term, tap in zip(terms, taps, strict=True) if tap]
    return sum(products[1:], products[0])


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _split_bands(
    x: Inexact[Array, " rows *space"], bank: FilterBank, axis: int
) -> Inexact[Array, "2*rows ..."]:
    """Each row becomes a low-pass and a high-pass row, halved along `axis`."""
    taps, radius = _get_polyphase_taps(bank.analysis)
    phases = [lax.slice_in_dim(x, phase, None, 2, axis) for phase in (0, 1)]
    terms = [window for phase in phases for window in _shift_periodically(phase, axis, radius)]
    bands = jnp.stack([_sum_weighted(terms, band.ravel()) for band in taps], axis=1)
    return xla.materialize(bands).reshape(-1, *bands.shape[2:])


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _merge_bands(
    x: Inexact[Array, " rows *space"], bank: FilterBank, axis: int
) -> Inexact[Array, "rows//2 ..."]:
    """The inverse of `_split_bands`."""
    taps, radius = _get_polyphase_taps(bank.dual)
    bands = [lax.slice_in_dim(x, band, None, 2) for band in (0, 1)]
    terms = [window for band in bands for window in _shift_periodically(band, axis, radius)]
    phases = [_sum_weighted(terms, taps[:, phase, ::-1].ravel()) for phase in (0, 1)]
    shape = [2 * size if index == axis else size for index, size in enumerate(phases[0].shape)]
    return jnp.stack(xla.materialize(phases), axis=axis + 1).reshape(shape)


def _make_jvp_rule(forward: Callable[..., Array], inverse: Callable[..., Array]) -> Callable:
    """A derivative whose transpose is one call of `inverse`; transposing every slice compiles slowly."""

    def rule(
        bank: FilterBank, axis: int, primals: tuple[Array], tangents: tuple[Array]
    ) -> tuple[Array, Array]:
        (x,), (tangent,) = primals, tangents
        result = forward(x, bank, axis)

        def apply(flat: Array) -> Array:
            return forward(flat.reshape(x.shape), bank, axis).ravel()

        def invert(flat: Array, bank: FilterBank = bank) -> Array:
            return inverse(flat.reshape(result.shape), bank, axis).ravel()

        result_tangent = lax.custom_linear_solve(
            invert, tangent.ravel(), lambda _, b: apply(b), lambda _, b: invert(b, bank.swap_pairs())
        )
        return result, result_tangent.reshape(result.shape)

    return rule


_split_bands.defjvp(_make_jvp_rule(_split_bands, _merge_bands))
_merge_bands.defjvp(_make_jvp_rule(_merge_bands, _split_bands))
