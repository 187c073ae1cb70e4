"""Signals of any size as padded tiles of few sizes, and back.

Large signals are split, which bounds the memory and gives each tile its own model and noise level. Small ones
are padded to the next length bucket, so that similar lengths share a compiled program. On concrete input all
of this runs in NumPy and compiles nothing.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.batching import balance_batch_size, map_in_batches
from jaxhmt.noise.axes import HostOrTraced

MIN_TILE_MARGINS = 16  # a split signal's tiles hold this many margins, so at most an eighth is overlap
MAX_COARSELY_BUCKETED = 2**13  # below this length, compiling costs more than running on extra padding


class AxisTiling(NamedTuple):
    """The tiling of one axis: tile `i` holds `tile_size` samples from `i * step - margin` on."""

    size: int
    tile_size: int
    step: int
    margin: int
    is_periodic: bool

    @property
    def tile_count(self) -> int:
        return -(-self.size // self.step)


def plan_axis(
    size: int, margin: int, block_size: int, max_tile_size: int | None, is_periodic: bool, use_buckets: bool
) -> AxisTiling:
    """Tiles whose size is a multiple of `block_size`. With no `max_tile_size`, one minimally padded tile."""
    if is_periodic and size % block_size == 0 and (max_tile_size is None or size <= max_tile_size):
        return AxisTiling(size, size, size, 0, is_periodic)

    def round_up(length: int) -> int:
        if use_buckets and max_tile_size:
            buckets_per_octave = 2 if length < MAX_COARSELY_BUCKETED else 4
            length += -length % max(1, 2 ** (length.bit_length() - 1) // buckets_per_octave)
        return length + -length % block_size

    if use_buckets and 2 * margin <= block_size <= size:  # a power of two then stays in its own bucket
        tile_size = round_up(size) + block_size
    else:
        tile_size = round_up(size + min(2 * margin, size))
    limit = max(max_tile_size or tile_size, MIN_TILE_MARGINS * margin)
    if tile_size <= limit:
        return AxisTiling(size, tile_size, size, (tile_size - size) // 2, is_periodic)
    tile_size = round_up(balance_batch_size(size, limit - 2 * margin) + 2 * margin)
    return AxisTiling(size, tile_size, tile_size - 2 * margin, margin, is_periodic)


def has_several_tiles(axes: Sequence[AxisTiling]) -> bool:
    return any(axis.tile_count > 1 for axis in axes)


def map_tiles(
    function: Callable[..., Any], inputs: Any, is_spatial: Any, axes: Sequence[AxisTiling], operands: Any
) -> Any:
    """`function(tiles, is_inside, operands)` on batches of tiles. `is_inside` is False in the padding.

    The results have the axes `(signals, *tile_counts, ...)`.

    Args:
        inputs: A pytree of arrays, of which the first is `(signals, channels, *space)`.
        is_spatial: A prefix of `inputs`: True for such arrays, which are split, and False for those that are
            already `(signals, *tile_counts, ...)`, as results and `repeat_for_tiles` are.
        operands: A pytree that all tiles share.
    """
    signal_count, channel_count = jax.tree.leaves(inputs)[0].shape[:2]
    grid = (signal_count, *(axis.tile_count for axis in axes))
    tile_samples = channel_count * prod(axis.tile_size for axis in axes)

    def run_batch(tile_indices: Any) -> Any:
        xp, signals = get_array_namespace((inputs, tile_indices)), tile_indices[0]
        sample_indices, is_inside = _locate_samples(tile_indices[1:], axes)
        rows = signals.reshape(-1, *(1,) * len(axes))

        def extract_tiles(split: bool, leaf: Any) -> Any:
            leaf = xp.asarray(leaf)
            return xp.moveaxis(leaf[rows, :, *sample_indices], -1, 1) if split else leaf[*tile_indices]

        tiles = jax.tree.map(extract_tiles, jax.tree.broadcast(is_spatial, inputs), inputs)
        return function(tiles, is_inside, operands)

    batch_size = balance_batch_size(prod(grid), xla.get_max_batch_samples() // tile_samples)
    tile_indices = list(np.indices(grid, np.int32).reshape(len(grid), -1))
    results = map_in_batches(run_batch, tile_indices, batch_size, (inputs, operands))
    return jax.tree.map(lambda leaf: leaf.reshape(*grid, *leaf.shape[1:]), results)


def repeat_for_tiles[Tree](values: Tree, axes: Sequence[AxisTiling]) -> Tree:
    """A pytree of `(signals, ...)` arrays as `(signals, *tile_counts, ...)`."""

    def repeat(leaf: Any) -> Any:
        shape = (len(leaf), *(axis.tile_count for axis in axes), *leaf.shape[1:])
        return get_array_namespace(leaf).broadcast_to(leaf[:, *(None,) * len(axes)], shape)

    return jax.tree.map(repeat, values)


def merge_tiles(tiles: Any, axes: Sequence[AxisTiling]) -> HostOrTraced:
    """`(signals, *tile_counts, channels, *tile)` as `(signals, channels, *space)`, with cross-fades."""
    xp = get_array_namespace(tiles)
    for index, axis in enumerate(axes):
        tiles = xp.moveaxis(tiles, (1, index - len(axes)), (-2, -1))
        fade = axis.margin if axis.tile_count > 1 else 0
        start = axis.margin - fade // 2  # the outer half of each margin is only context
        if fade:
            ramp = ((np.arange(fade) + 0.5) / fade).astype(tiles.dtype).reshape(*(1,) * (tiles.ndim - 1), -1)
            heads, tails = (tiles[..., first : first + fade] for first in (start, start + axis.step))
            heads = heads + (1 - ramp) * (xp.concatenate([heads[..., :1, :], tails[..., :-1, :]], -2) - heads)
            line = xp.concatenate([heads, tiles[..., start + fade : start + axis.step]], -1)
            line = line.reshape(*line.shape[:-2], -1)
            if line.shape[-1] < fade // 2 + axis.size:
                line = xp.concatenate([line, tails[..., -1, :]], -1)
        else:
            line = tiles[..., 0, start:]
        tiles = xp.moveaxis(line[..., fade // 2 : fade // 2 + axis.size], -1, index - len(axes))
    return tiles


def _locate_samples(tile_indices: Sequence[Any], axes: Sequence[AxisTiling]) -> tuple[list[Any], Any]:
    """For a batch of tiles: each axis's indices into the signal, and which samples are not padding."""
    xp, sample_indices, is_inside = get_array_namespace(tile_indices), [], True
    offsets = np.ix_(*(np.arange(axis.tile_size, dtype=np.int32) for axis in axes))
    for axis, tiles, offset in zip(axes, tile_indices, offsets, strict=True):
        positions = (tiles * axis.step - axis.margin).reshape(-1, *(1,) * len(axes)) + offset[None]
        is_inside = is_inside & (positions >= 0) & (positions < axis.size)
        wrapped = positions % (axis.size if axis.is_periodic else 2 * axis.size)
        sample_indices.append(xp.minimum(wrapped, 2 * axis.size - 1 - wrapped))
    return sample_indices, is_inside
