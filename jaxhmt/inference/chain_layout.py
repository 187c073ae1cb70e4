"""The storage of chains: all the chains of a band end to end, split into blocks that are swept side by side.

A first node's transition matrix has equal rows, which makes it independent of the chain before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool

from jaxhmt._utils import xla
from jaxhmt.inference.graph import Staged


@dataclass(frozen=True)
class ChainLayout:
    """One chain along the last axis of each row of each level. It is a `GraphLayout` with one stage."""

    level_shapes: tuple[tuple[int, ...], ...]
    observation_count: int

    root_shape = (1,)
    root_shift_fraction = 1.0

    @property
    def is_blocked(self) -> bool:
        """Many short observations fill the vector units by themselves, and need no blocks."""
        return self.observation_count < max(xla.MIN_UNBLOCKED_CHAINS, sum(map(prod, self.level_shapes)) // 32)

    @property
    def block_length(self) -> int:
        """Near the square root of the node count, yet short enough that little is padding."""
        if not self.is_blocked:
            return 1
        balanced = 2 ** (sum(map(prod, self.level_shapes)).bit_length() // 2 - 1)
        max_chain_length = max(shape[-1] for shape in self.level_shapes)
        return max(2, min(int(balanced), xla.MAX_BLOCK_LENGTH, max_chain_length // 8))

    @property
    def node_mask(self) -> Bool[Array, "steps 1 1 blocks"]:
        """False on padding."""
        lengths = np.repeat(
            np.array([shape[-1] for shape in self.level_shapes], np.int32), self._block_counts
        )
        return self._orient(self._positions < np.pad(lengths, (0, self._padding_count))[None, None, None])

    def to_stages(self, levels: Sequence[Array]) -> Staged:
        blocks, length = [], self.block_length
        for values, shape in zip(levels, self.level_shapes, strict=True):
            event = values.shape[2 + len(shape) :]
            widths = [(0, 0)] * (1 + len(shape)) + [(0, -shape[-1] % length)] + [(0, 0)] * len(event)
            blocks.append(jnp.pad(values, widths).reshape(*values.shape[:2], -1, length, *event))
        padding = jnp.zeros_like(
            blocks[0], shape=(*blocks[0].shape[:2], self._padding_count, *blocks[0].shape[3:])
        )
        return [self._orient(jnp.moveaxis(jnp.concatenate([*blocks, padding], axis=2), 3, 0))]

    def tie_to_stages(self, values: Array, state_axis_count: int) -> Staged:
        axis, counts = 2 + state_axis_count, self._block_counts
        counts[-1] += self._padding_count
        levels = jnp.unstack(jnp.expand_dims(values, 1 + axis))
        runs = [jnp.repeat(level, count, axis) for level, count in zip(levels, counts, strict=True)]
        by_block = xla.materialize(jnp.concatenate(runs, axis))
        return [
            self._orient(jnp.broadcast_to(by_block, (self.block_length, *by_block.shape)), state_axis_count)
        ]

    def to_levels(self, staged: Staged) -> list[Array]:
        blocks = jnp.moveaxis(self._orient(staged[0]), 0, 3)
        levels = jnp.split(blocks, np.cumsum(self._block_counts), axis=2)[:-1]
        return [
            lax.slice_in_dim(v.reshape(*v.shape[:2], *rows, -1, *v.shape[4:]), 0, length, axis=2 + len(rows))
            for v, (*rows, length) in zip(levels, self.level_shapes, strict=True)
        ]

    def drop_roots(self, levels: list[Array]) -> list[Array]:
        return [lax.slice_in_dim(values, 1, None, axis=1 + len(self.level_shapes[0])) for values in levels]

    def merge_transitions(self, initial: Staged, transitions: Staged) -> Staged:
        """`initial` at each chain's first node, `transitions` at the others, and zero on padding."""
        is_first, is_node = (
            mask[:, None, None] for mask in (self._orient(self._positions == 0), self.node_mask)
        )
        return [jnp.where(is_node, jnp.where(is_first, initial[0], transitions[0]), 0)]

    @property
    def _block_counts(self) -> list[int]:
        return [prod(shape[:-1]) * -(-shape[-1] // self.block_length) for shape in self.level_shapes]

    @property
    def _padding_count(self) -> int:
        """Empty blocks that fill the last vector, which would otherwise be done one lane at a time."""
        return -sum(self._block_counts) % xla.VECTOR_LANES if self.is_blocked else 0

    @property
    def _positions(self) -> Array:
        """Each node's index within its chain."""
        length = self.block_length
        starts = [np.tile(np.arange(0, shape[-1], length), prod(shape[:-1])) for shape in self.level_shapes]
        starts = np.concatenate([*starts, np.zeros(self._padding_count, int)], dtype=np.int32)
        return lax.broadcasted_iota(np.int32, (length, 1, 1, 1), 0) + starts[None, None, None]

    def _orient(self, stage: Array, state_axis_count: int = 0) -> Array:
        """`stage`; if it is not blocked, with its blocks, which are single nodes, as the steps."""
        return stage if self.is_blocked else stage.swapaxes(0, 3 + state_axis_count)
