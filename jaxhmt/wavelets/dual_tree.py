"""The dual-tree complex transform: orthonormal transforms whose wavelets are Hilbert pairs, combined."""

from itertools import product

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, validation
from jaxhmt.wavelets import decimated
from jaxhmt.wavelets.filters import FilterBank
from jaxhmt.wavelets.hilbert_pair import design_hilbert_pair
from jaxhmt.wavelets.pyramid import DUAL_TREE, Pyramid, check_coefficients
from jaxhmt.wavelets.transforms import choose_depth, require_unmasked


def dtcwt(x: ArrayLike, levels: int | None = None, *, ndim: int | None = None) -> Pyramid:
    """The dual-tree complex wavelet transform of real, periodic signals or images.

    The magnitudes hardly change when `x` shifts. An image has six bands, which respond to stripes at about
    75, 15, 45, -75, -15 and -45 degrees from the rows. In white noise, the mean variance of the real and the
    imaginary part of each band is the noise's own. An image's `approx` has one more axis, of length 2.

    Args:
        x: As for `dwt`, and so is `levels`.
        ndim: How many trailing axes are space: 1 or 2; all of them by default.

    Example:
        >>> coeffs = hmt.dtcwt(np.ones((64, 64)), 3)
        >>> coeffs.details[-1].shape, coeffs.details[-1].dtype.name, hmt.idtcwt(coeffs).shape
        ((6, 32, 32), 'complex64', (64, 64))
    """
    x = validation.as_float("x", x)
    if (ndim := validation.resolve_ndim(x.shape, ndim)) > 2:
        raise ValueError("dtcwt takes signals and images; if leading axes are a batch, pass ndim=1 or 2")
    return _analyze(x, levels=choose_depth(levels, x.shape[-ndim:], design_hilbert_pair()[0]), ndim=ndim)


def idtcwt(coeffs: Pyramid) -> Float[Array, "*batch_and_space"]:
    """The inverse of `dtcwt`: the mean of the inverses of its real trees."""
    coeffs = require_unmasked(check_coefficients(coeffs))
    is_complete = coeffs.is_complex and coeffs.approx is not None and coeffs.decimated
    if (
        coeffs.wavelet != DUAL_TREE
        or not is_complete
        or (coeffs.ndim, coeffs.band_count) not in ((1, 1), (2, 6))
    ):
        raise ValueError("coeffs must be as from dtcwt: complex, with approx, and with 1 band or 6")
    return _synthesize(coeffs)


def _list_trees(ndim: int) -> list[tuple[int, ...]]:
    """For each real tree, whether it has the imaginary filters along each axis."""
    return list(product((0, 1), repeat=ndim))


def _list_banks(tree: tuple[int, ...], depth: int) -> list[tuple[FilterBank, ...]]:
    """At the finest level, the trees differ by a shift of the input instead."""
    pair = design_hilbert_pair()
    return [tuple(pair[part] for part in tree)] * (depth - 1) + [(pair[0],) * len(tree)]


def _combine_trees(trees: list[Array], axis: int) -> Array:
    """In two dimensions, sums and differences separate the two diagonals, which `axis` then holds."""
    if len(trees) == 2:
        return lax.complex(*trees)
    aa, ab, ba, bb = (tree * 0.5**0.5 for tree in trees)
    return jnp.stack([lax.complex(aa - bb, ab + ba), lax.complex(aa + bb, ab - ba)], axis)


def _separate_trees(values: Array, axis: int, ndim: int) -> list[Array]:
    """The inverse of `_combine_trees`."""
    if ndim == 1:
        return [values.real, values.imag]
    first, second = jnp.unstack(values * 0.5**0.5, axis=axis)
    return [(first + second).real, (first + second).imag, (first - second).imag, (second - first).real]


@compilation.jit
def _analyze(x: Array, *, levels: int, ndim: int) -> Pyramid:
    batch, rows, space = x.shape[:-ndim], x.reshape(-1, *x.shape[-ndim:]), range(1, 1 + ndim)
    trees = [
        decimated.analyze(jnp.roll(rows, [-part for part in tree], space), _list_banks(tree, levels))
        for tree in _list_trees(ndim)
    ]
    details, approx = zip(*trees, strict=True)
    details = [_combine_trees(list(level), 1) for level in zip(*details, strict=True)]
    approx = _combine_trees(list(approx), -1)
    return Pyramid(
        [level.reshape(*batch, -1, *level.shape[-ndim:]) for level in details],
        approx.reshape(*batch, *approx.shape[1:]),
        ndim=ndim,
        wavelet=DUAL_TREE,
    )


@compilation.jit
def _synthesize(coeffs: Pyramid) -> Array:
    assert coeffs.approx is not None
    ndim, batch, bands = coeffs.ndim, coeffs.batch_shape, (1,) if coeffs.ndim == 1 else (2, 3)
    details = [_separate_trees(v.reshape(-1, *bands, *v.shape[-ndim:]), 1, ndim) for v in coeffs.details]
    approx = _separate_trees(coeffs.approx.reshape(-1, *coeffs.approx.shape[len(batch) :]), -1, ndim)
    inverses = [
        jnp.roll(decimated.synthesize(levels, low, _list_banks(tree, len(levels))), tree, range(1, 1 + ndim))
        for tree, low, *levels in zip(_list_trees(ndim), approx, *details, strict=True)
    ]
    return jnp.stack(inverses).mean(0).reshape(*batch, *inverses[0].shape[1:])
