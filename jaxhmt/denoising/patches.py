"""Trees whose nodes emit patches: the neighbourhood of each Haar coefficient, in all bands at once.

A node of one level sees `width` scaling coefficients of the next finer level along each axis, in every
channel. That is an orthonormal rotation of the nearby Haar coefficients, so white noise stays white. Patches
lie two samples apart and overlap; their estimates are added up. Given their patches, the trees are
independent, so they can be swept a strip at a time with no seam.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import append_axes, pad_trailing_axes
from jaxhmt.inference import queries, state_layout
from jaxhmt.inference.semirings import SCALED
from jaxhmt.inference.tree_layout import TreeLayout
from jaxhmt.wavelets.filters import get_filter_bank

# The sizes differ from one level to the next, so they are not bound.
type Image = Float[Array, "_batch _channels *_space"]
type Patches = Float[Array, "_features _batch *_nodes"]

STRIP_NODE_COUNT = 2048  # strips of about this size keep a sweep's temporaries in the cache


def extract_patches(x: Image, width: int) -> Patches:
    """The periodic patches of `x`. Features run over `list_positions`, then channels."""
    ndim, nodes = x.ndim - 2, [size // 2 for size in x.shape[2:]]
    padded = pad_trailing_axes(x, [(width // 2 - 1, width // 2 - 1)] * ndim, "wrap")
    phases = padded.reshape(*x.shape[:2], *(n for size in padded.shape[2:] for n in (size // 2, 2)))
    patches = phases.transpose(*range(3, phases.ndim, 2), 1, *range(0, phases.ndim, 2))
    patches = patches.reshape(-1, *patches.shape[ndim + 1 :])
    for axis in reversed(range(ndim)):
        patches = xla.materialize(patches)
        patches = jnp.concatenate(
            [lax.slice_in_dim(patches, i, i + nodes[axis], axis=2 + axis) for i in range(width // 2)]
        )
    return patches


def overlap_add_patches(patches: Patches, width: int) -> Image:
    """The transpose of `extract_patches`: at each sample, the sum over the patches that contain it."""
    feature_count, batch_size, *nodes = patches.shape
    shape = (batch_size, feature_count // width ** len(nodes), *(2 * size for size in nodes))
    image = jax.ShapeDtypeStruct(shape, patches.dtype)
    return jax.linear_transpose(partial(extract_patches, width=width), image)(patches)[0]


def list_positions(width: int, ndim: int) -> np.ndarray:
    """The position in the patch of each feature of one channel, as `(features, ndim)`."""
    offsets, phases = (np.array(list(product(range(n), repeat=ndim))) for n in (width // 2, 2))
    return (2 * offsets[:, None] + phases).reshape(-1, ndim)


def build_pyramid(x: Image, width: int, depth: int) -> list[Patches]:
    """Each level's patches, coarse to fine."""
    finest = extract_patches(x, width)
    coarser = build_pyramid(downsample_patches(finest, width), width, depth - 1) if depth > 1 else []
    return [*coarser, finest]


def downsample_patches(patches: Patches, width: int) -> Image:
    """The scaling coefficient of each patch: the image of the next coarser level."""
    taps = jnp.asarray(_build_scaling_filter(width, patches.ndim - 2), patches.dtype)
    return apply_matrix(taps[None], patches.reshape(len(taps), -1, *patches.shape[1:]))[0].swapaxes(0, 1)


def upsample_to_patches(x: Image, width: int) -> Patches:
    """The transpose of `downsample_patches`."""
    taps = jnp.asarray(_build_scaling_filter(width, x.ndim - 2), x.dtype)
    nodes = x.swapaxes(0, 1)[None]
    patches = append_axes(taps, nodes) * nodes
    return patches.reshape(-1, len(x), *x.shape[2:])


def compute_patch_stds(noise_std: Image, width: int, depth: int) -> list[Patches]:
    """The root mean square of `noise_std` over each patch, with one feature per channel; coarse to fine."""
    variance, levels = jnp.square(noise_std), []
    for _ in range(depth):
        batch_size, channel_count, *space = variance.shape
        nodes = [size // 2 for size in space]
        means = extract_patches(variance, width).reshape(-1, channel_count, batch_size, prod(nodes)).mean(0)
        levels.insert(0, jnp.sqrt(means).reshape(channel_count, batch_size, *nodes))
        pairs = variance.reshape(batch_size, channel_count, *(n for size in nodes for n in (size, 2)))
        variance = pairs.mean(range(3, pairs.ndim, 2))
    return levels


def apply_matrix(matrix: Float[Array, "outputs features"], patches: Float[Array, "features *nodes"]) -> Array:
    """`matrix` times the features of each node."""
    flat = jnp.matmul(matrix, patches.reshape(len(patches), -1), precision="highest")
    return flat.reshape(-1, *patches.shape[1:])


def compute_state_posteriors(
    transitions: Float[Array, "levels states states"], evidence: Sequence[Patches]
) -> list[Patches]:
    """Each level's posteriors, with the states first as in `evidence`. `transitions[0]` has equal rows."""
    graph = TreeLayout(evidence[0].shape[2:], len(evidence))
    problem = queries.Problem(
        graph,
        graph.tie_to_stages(transitions[..., None, None], 2),
        graph.to_stages(evidence),
        lambda log_densities: log_densities[:, :, None],
        evidence[0].shape[1:2],
    )
    expectations = queries.compute_expectations(
        problem, SCALED, lambda _, posterior: state_layout.stack(posterior.states)[:, :, 0]
    )
    return graph.to_levels(expectations.summaries)


def map_strips(function: Callable[[Any], Any], levels: Any) -> Any:
    """`function(levels)`, on pytrees of `Patches`, a few rows of trees at a time. It must not couple trees.

    Strips are sliced in place, where `map_in_batches` would first copy all the patches into another order.
    """
    leaves = jax.tree.leaves(levels)
    row_count = leaves[0].shape[2]
    max_count = min(row_count, prod(leaves[-1].shape[2:]) // STRIP_NODE_COUNT)
    strip_count = max((n for n in range(1, max_count + 1) if row_count % n == 0), default=1)
    if strip_count == 1:
        return function(levels)

    def slice_strip(index: Array, level: Patches) -> Patches:
        size = level.shape[2] // strip_count
        return xla.materialize(lax.dynamic_slice_in_dim(level, index * size, size, 2))

    indices = jnp.arange(strip_count)
    results = lax.map(lambda index: function(jax.tree.map(partial(slice_strip, index), levels)), indices)
    return jax.tree.map(lambda v: jnp.moveaxis(v, 0, 2).reshape(*v.shape[1:3], -1, *v.shape[4:]), results)


def _build_scaling_filter(width: int, ndim: int) -> Float[np.ndarray, " features"]:
    """An orthonormal low-pass filter of the size of a patch."""
    wavelet = {4: "db2", 6: "coif1"}.get(width, f"sym{width // 2}")
    return get_filter_bank(wavelet)[0, ::-1][list_positions(width, ndim)].prod(1)
