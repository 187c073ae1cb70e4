"""Splits a data set into independent partitions: groups of observations, or of one observation's trees.

The sweep pads and slices along space, and its sums fold the batch, so a sharded axis would send data between
devices. With each device's shard as one partition on a new leading axis, only sums over that axis are sent.
"""

from dataclasses import replace
from math import gcd, prod

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxhmt._utils import sharding, xla
from jaxhmt.models.params import Structure
from jaxhmt.wavelets.pyramid import Pyramid

type PartitionCounts = tuple[int, ...]  # along each batch axis, then each space axis
type Weights = Float[Array, "*batch"] | None


def has_exchangeable_trees(structure: Structure, coeffs: Pyramid) -> bool:
    """Whether each tree could as well be an observation by itself."""
    return coeffs.decimated and structure.model != "chain" and structure.tying in ("scale", "trees")


def count_device_partitions(structure: Structure, coeffs: Pyramid) -> PartitionCounts:
    """One partition for each device. Where tracing hides the sharding, the first axis that fits is split."""
    batch, finest = coeffs.batch_shape, coeffs.details[-1]
    sizes = (*batch, *_get_divisible_roots(structure, coeffs))
    if (counts := sharding.count_shards(finest)) is not None:
        return tuple(map(gcd, sizes, (*counts[: len(batch)], *counts[len(batch) + 1 :])))
    divisors = [gcd(size, sharding.count_devices(finest)) for size in sizes]
    return tuple(count if axis == divisors.index(max(divisors)) else 1 for axis, count in enumerate(divisors))


def partition(coeffs: Pyramid, weights: Weights, counts: PartitionCounts) -> tuple[Pyramid, Weights]:
    """The same data with one more batch axis in front, which runs over the partitions."""
    rank = len(coeffs.batch_shape)
    with_bands = (*counts[:rank], 1, *counts[rank:])
    partitioned = replace(
        coeffs,
        details=[_partition_array(level, with_bands) for level in coeffs.details],
        approx=None if coeffs.approx is None else _partition_array(coeffs.approx, counts),
        mask=coeffs.mask and [_partition_array(level, with_bands) for level in coeffs.mask],
    )
    if weights is None:
        return partitioned, None
    return partitioned, jnp.repeat(_partition_array(weights, counts[:rank]), prod(counts[rank:]), axis=0)


def move_trees_to_batch(structure: Structure, coeffs: Pyramid, weights: Weights) -> tuple[Pyramid, Weights]:
    """The same trees as more and smaller observations, where that is faster."""
    root_count, batch = _get_divisible_roots(structure, coeffs)[0], coeffs.batch_shape
    leaf_count, run_count = prod(coeffs.get_space_shape(-1)), prod(batch) * coeffs.band_count
    if structure.tying == "trees":  # a sum over the batch is cheaper than a scatter
        max_count = leaf_count * 2 // xla.MIN_LOOP_NODES
    else:  # XLA divides a loop among cores along its first axis, and leaves an odd one whole
        is_large = run_count > 1 and run_count * leaf_count >= xla.LARGE_COEFFICIENT_COUNT
        max_count = 2 if is_large and prod(batch) % 2 else 1
    count = next(n for n in range(max(min(root_count, max_count), 1), 0, -1) if root_count % n == 0)
    if count == 1:
        return coeffs, weights
    return partition(coeffs, weights, (*(1,) * len(batch), count, *(1,) * (coeffs.ndim - 1)))


def build_minimal_pyramid(structure: Structure, like: Pyramid) -> Pyramid:
    """Zeros in the shape of one observation, or of one of its trees if they are exchangeable."""
    batch, like = like.batch_shape, replace(like, mask=None)
    shapes = jax.eval_shape(
        lambda: partition(like, None, (*batch, *_get_divisible_roots(structure, like)))[0]
    )
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1 + len(batch) :], leaf.dtype), shapes)


def _get_divisible_roots(structure: Structure, coeffs: Pyramid) -> tuple[int, ...]:
    return coeffs.get_space_shape(0) if has_exchangeable_trees(structure, coeffs) else (1,) * coeffs.ndim


def _partition_array(values: Array, counts: PartitionCounts) -> Array:
    rank = len(counts)
    pairs = (n for size, count in zip(values.shape, counts, strict=False) for n in (count, size // count))
    split = jnp.moveaxis(values.reshape(*pairs, *values.shape[rank:]), range(0, 2 * rank, 2), range(rank))
    return split.reshape(prod(counts), *split.shape[rank:])
