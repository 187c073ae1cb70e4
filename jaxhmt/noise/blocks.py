"""The energy of a signal by position, scale and frequency band, from half-overlapping windowed blocks.

At every scale a block is projected on the same number of low-frequency atoms, so that doubling its side
lowers its bands by an octave. White noise of variance `v` has the expected energy `v` in every band.
"""

from functools import cache, reduce
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.noise.exclusions import Exclusions


class BlockConfig(NamedTuple):
    side: int  # at the finest scale; also the number of atoms along each axis
    scale_count: int
    band_edges: tuple[int, ...]  # along each axis, as atom indices; the band of the lowest atoms is dropped


CONFIGS = {
    1: BlockConfig(16, 7, (0, 2, 4, 6, 8, 12, 16)),
    2: BlockConfig(8, 4, (0, 2, 4, 6, 8)),
    3: BlockConfig(8, 2, (0, 2, 4, 8)),
}
MIN_HIGH_FREQUENCY = {1: 0.18, 2: 0.3, 3: 0.35}  # of the high band, in cycles per sample
ALTERED_FRACTION_SCALE = 0.1  # a block's weight falls by a factor of e for this fraction of altered samples


class Blocks(NamedTuple):
    """The blocks of all scales in one row, fine to coarse; or those of one scale, on their grid."""

    energies: Float[Array, "*blocks bands"]
    high_energy: Float[Array, "*blocks"]  # of the atoms above `MIN_HIGH_FREQUENCY`, at the finest scale
    mean: Float[Array, "*blocks"]
    weight: Float[Array, "*blocks"]  # zero for a block that touches a masked sample


def list_grids(space: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The number of blocks along each axis, for each scale that fits."""
    sides = (CONFIGS[len(space)].side << scale for scale in range(CONFIGS[len(space)].scale_count))
    return [tuple(2 * size // side - 1 for size in space) for side in sides if side <= min(space)]


def measure_blocks(x: Float[Array, "*space"], exclusions: Exclusions) -> Blocks:
    """The blocks of all scales."""
    atom_count, grids = CONFIGS[x.ndim].side, list_grids(x.shape)
    coefficients, mean_factors = [], []
    for scale, grid in enumerate(grids):
        atoms = _build_atoms(atom_count << scale, atom_count)
        coefficients.append(_project_blocks(x, atoms).reshape(prod(grid), -1))
        mean_factors.append(np.full(prod(grid), atoms[:, 0].sum() ** -x.ndim, x.dtype))
    coefficients, bands = jnp.concatenate(coefficients), jnp.asarray(_build_band_matrix(x.ndim), x.dtype)
    energies = jnp.matmul(jnp.square(coefficients), bands, precision="highest") + jnp.finfo(x.dtype).eps ** 2
    masked, altered = _average_blocks(jnp.stack([exclusions.masked, exclusions.altered]).astype(x.dtype))
    return Blocks(
        energies[:, :-1] + exclusions.min_energy,
        energies[:, -1],
        coefficients[:, 0] * np.concatenate(mean_factors),
        jnp.where(masked > 0, 0, jnp.exp(-altered / ALTERED_FRACTION_SCALE)),
    )


def select_finest(blocks: Blocks, space: tuple[int, ...]) -> Blocks:
    """The blocks of the finest scale, on their grid."""
    grid = list_grids(space)[0]
    return Blocks(*(leaf[: prod(grid)].reshape(*grid, *leaf.shape[1:]) for leaf in blocks))


@cache
def get_high_band_shape(ndim: int) -> float:
    """The shape parameter of the gamma distribution that `high_energy` has in white Gaussian noise."""
    atoms = _build_atoms(CONFIGS[ndim].side, CONFIGS[ndim].side)
    gram, weights = reduce(np.kron, [atoms.T @ atoms] * ndim), _build_band_matrix(ndim)[:, -1]
    return float(0.5 / (weights @ np.square(gram) @ weights))


def _project_blocks(x: Float[Array, "*space"], atoms: Float[np.ndarray, "side atoms"]) -> Array:
    """The products of each block with the separable atoms; the grid's axes come first."""
    hop, halves = len(atoms) // 2, jnp.asarray(np.concatenate(np.split(atoms, 2), 1), x.dtype)
    for axis in range(x.ndim):
        count = x.shape[axis] // hop
        x = lax.slice_in_dim(x, 0, count * hop, axis=axis)
        x = x.reshape(*x.shape[:axis], count, hop, *x.shape[axis + 1 :])
        first, second = jnp.split(jnp.tensordot(x, halves, (axis + 1, 0), precision="highest"), 2, -1)
        x = lax.slice_in_dim(first, 0, count - 1, axis=axis) + lax.slice_in_dim(second, 1, count, axis=axis)
    return x


def _average_blocks(values: Float[Array, "batch *space"]) -> Float[Array, "batch blocks"]:
    """The mean over each block of all scales. A block is the union of two finer ones along each axis."""
    ndim, side, means = values.ndim - 1, CONFIGS[values.ndim - 1].side, []
    for scale in range(len(list_grids(values.shape[1:]))):
        width, stride, dilation = ((1, *(n,) * ndim) for n in ((2, 2, 2) if scale else (side, side // 2, 1)))
        values = lax.reduce_window(values, 0.0, lax.add, width, stride, "VALID", None, dilation) / prod(width)
        means.append(values.reshape(len(values), -1))
    return jnp.concatenate(means, 1)


def _build_atoms(side: int, count: int) -> Float[np.ndarray, "side count"]:
    """Hann-windowed cosines of unit norm. Atom `k` is orthogonal to polynomials of degree under min(k, 3)."""
    time = (np.arange(side)[:, None] + 0.5) / side
    functions = np.cos(np.pi * time * np.arange(count))
    functions[:, :3] = time ** np.arange(3)
    root_window = np.sin(np.pi * time)
    atoms = root_window * np.linalg.qr(root_window * functions)[0]
    return atoms / np.linalg.norm(atoms, axis=0)


def _build_band_matrix(ndim: int) -> Float[np.ndarray, "atoms bands"]:
    """The weights that average the atoms of each band; the high band is the last."""
    side, _, edges = CONFIGS[ndim]
    members = np.digitize(np.arange(side), edges)[:, None] == np.arange(1, len(edges))
    frequencies = np.linalg.norm(np.indices((side,) * ndim), axis=0).ravel() / (2 * side)
    members = np.c_[reduce(np.kron, [members] * ndim)[:, 1:], frequencies >= MIN_HIGH_FREQUENCY[ndim]]
    return members / members.sum(0)
