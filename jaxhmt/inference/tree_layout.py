"""The storage of binary, quad and oct trees, decimated or not, and the scans over their levels.

A scan needs steps of one size, yet padding every level to the finest costs O(N log N). So the levels form
a fixed number of stages, each a scan padded to its own finest level: the large levels get a stage each,
and the small ones share. The work is O(N), and the program does not grow with depth.

A decimated level's nodes are *packed* into one run along the last space axis, because XLA vectorizes only the
innermost loop, and the rows of a volume are short.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import shift_circularly
from jaxhmt.inference import state_layout
from jaxhmt.inference.graph import Evidence, Semiring, Staged
from jaxhmt.inference.state_layout import PerState, Transitions


@dataclass(frozen=True)
class TreeLayout:
    """A forest with one tree under each node of the coarsest level. It is a `GraphLayout`.

    Undecimated, it holds the forests of all shifts at once. A subtree is the same in every shift that has
    it, so the upward sweep is shared. The downward step is linear in the parent's posterior, so the mean over
    a node's possible parents gives the exact mean over shifts.

    Attributes:
        unrolled_octaves: The finest levels get a stage each until the node count has halved this often.
    """

    root_shape: tuple[int, ...]
    depth: int
    is_decimated: bool = True
    unrolled_octaves: int = xla.DEFAULT_UNROLLED_OCTAVES

    @property
    def ndim(self) -> int:
        return len(self.root_shape)

    @property
    def root_shift_fraction(self) -> float:
        return 1.0 if self.is_decimated else 2.0 ** (-self.depth * self.ndim)

    @property
    def stages(self) -> list[range]:
        """The levels of each stage, coarse to fine: the rest, a few octaves that share, and single levels."""
        stage_depths = [1] * ceil(self.unrolled_octaves / self.ndim)
        if self.unrolled_octaves >= xla.SHARED_STAGE_OCTAVES:
            stage_depths.append(ceil(xla.SHARED_STAGE_OCTAVES / self.ndim))
        edges = [self.depth]
        for depth in stage_depths if self.is_decimated else ():
            # A last level on its own would cost more to compile than its padding does to run.
            if edges[0] - depth > (depth > 1):
                edges.insert(0, edges[0] - depth)
        return list(map(range, [0, *edges[:-1]], edges))

    def scan_upward(
        self,
        visit: Callable[..., Any],
        semiring: Semiring,
        transitions: Staged,
        data: Staged,
        evidence: Evidence,
    ) -> tuple[Staged, Array]:
        """Each stage's beliefs and the total log-scale, from the `visit` of `sweep_upward`."""

        def step(stage: range, incoming: PerState, inputs: Any) -> tuple[PerState, Any]:
            index, transitions, data = inputs
            level = Level(self, stage, index, semiring, transitions)
            log_evidence = semiring.split(evidence(data))
            if incoming is None:
                incoming = jax.tree.map(jnp.zeros_like, log_evidence)
            outgoing, *outputs = visit(level, *level.mask_padding((log_evidence, incoming)), transitions)
            return outgoing, outputs

        incoming, beliefs, log_scales = None, [], []
        for stage, *inputs in reversed(list(zip(self.stages, transitions, data, strict=True))):
            if incoming is None and len(stage) > 1:
                incoming = jax.tree.map(jnp.zeros_like, semiring.split(evidence(_get_first_step(inputs[1]))))
            incoming, (belief, log_scale) = _scan_stage(step, incoming, stage, inputs, reverse=True)
            if len(stage) > 1 and stage[0] > 0:
                incoming = self.resize(incoming, stage[-1], stage[0] - 1)
            beliefs.insert(0, belief)
            log_scales.append(log_scale.sum(0))
        return beliefs, reduce(jnp.add, log_scales)

    def scan_downward(
        self, visit: Callable[..., Any], semiring: Semiring, root_parent: Array, *staged: Staged
    ) -> Staged:
        """Each stage's summaries, from the `visit` of `sweep_downward`."""

        def step(stage: range, coarser: PerState, inputs: Any) -> tuple[PerState, Any]:
            index, belief, transitions, data = inputs
            return visit(Level(self, stage, index, semiring, transitions), coarser, belief, transitions, data)

        coarser, summaries = self.pack(root_parent), []
        if root_parent.ndim > 2 + self.ndim:  # a distribution, and not one state
            coarser = semiring.split(coarser)
        for stage, *inputs in zip(self.stages, *staged, strict=True):
            if len(stage) > 1:
                coarser = self.resize(coarser, max(stage[0] - 1, 0), stage[-1])
            coarser, summary = _scan_stage(step, coarser, stage, inputs)
            summaries.append(summary)
        return summaries

    def to_stages(self, levels: Sequence[Array]) -> Staged:
        def pad(values: Array, shape: tuple[int, ...]) -> Array:
            event = values.shape[2 + self.ndim :]
            return self.pack(_pad_or_crop(values, (*shape, *event)), len(event))

        return [
            jnp.stack([pad(levels[i], self.get_shape(stage[-1])) for i in stage]) for stage in self.stages
        ]

    def tie_to_stages(self, values: Array, state_axis_count: int) -> Staged:
        values = jnp.expand_dims(values, range(3 + state_axis_count, 3 + state_axis_count + self.ndim))
        return jnp.split(values, [stage.start for stage in self.stages[1:]])

    def to_levels(self, staged: Staged) -> list[Array]:
        event = staged[0].shape[3 + self.ndim :]
        stages = (self.unpack(v, stage[-1], len(event)) for v, stage in zip(staged, self.stages, strict=True))
        steps = [step for stage in stages for step in jnp.unstack(stage)]
        return [_pad_or_crop(step, (*self.get_shape(level), *event)) for level, step in enumerate(steps)]

    def drop_roots(self, levels: list[Array]) -> list[Array]:
        return levels[1:]

    def get_roots(self, staged: Staged) -> Any:
        """The coarsest step of `staged`, still packed and padded."""
        return _get_first_step(staged[0])

    def unpack_roots(self, values: PerState) -> Array:
        """Values of the coarsest step as one array `(states, batch, bands, *root_shape)`."""
        return _pad_or_crop(self.unpack(state_layout.stack(values), self.stages[0][-1]), self.root_shape)

    def get_shape(self, level: int) -> tuple[int, ...]:
        """The space shape of one level."""
        return tuple(size << level for size in self.root_shape) if self.is_decimated else self.root_shape

    def pack(self, values: Array, event_rank: int = 0) -> Array:
        """`values` as they are stored. `event_rank` axes follow those of space."""
        if not self.is_decimated:
            return values
        end = values.ndim - event_rank
        run = (*(1,) * (self.ndim - 1), prod(values.shape[end - self.ndim : end]))
        return values.reshape(*values.shape[: end - self.ndim], *run, *values.shape[end:])

    def unpack(self, values: Array, level: int, event_rank: int = 0) -> Array:
        """The inverse of `pack`, for values of the size of `level`."""
        end = values.ndim - event_rank
        return values.reshape(*values.shape[: end - self.ndim], *self.get_shape(level), *values.shape[end:])

    def resize(self, values: Any, source: int, target: int) -> Any:
        """A pytree of packed values of the size of level `source`, cropped or padded to that of `target`."""
        if target > source and self.is_decimated:
            values = xla.materialize(values)
        return jax.tree.map(
            lambda v: self.pack(_pad_or_crop(self.unpack(v, source), self.get_shape(target))), values
        )


class Level(NamedTuple):
    """One step of a stage: the moves between a level and its parents. `index` is traced inside a scan."""

    tree: TreeLayout
    stage: range
    index: Any  # pyright: ignore[reportIncompatibleMethodOverride]
    semiring: Semiring
    transitions: Transitions

    @property
    def shift_fraction(self) -> Array | float:
        """The fraction of all shifts that contain each node."""
        if self.tree.is_decimated:
            return 1.0
        fractions = self.tree.root_shift_fraction * 2.0 ** (self.tree.ndim * np.arange(self.tree.depth))
        return jnp.asarray(fractions, self.transitions.dtype)[self.index]

    def log_product_over_siblings(self, message: PerState) -> PerState:
        """At each parent, the logarithm of the product of its children's messages."""
        if self.stage == range(1):
            return None
        if self.transitions.shape[-1] > 1:  # transitions that vary by node are slow to read with a stride
            message = xla.materialize(message)
        gather = self._gather_decimated if self.tree.is_decimated else self._gather_undecimated
        return jax.tree.map(gather, message)

    def repeat_for_children(self, coarser: PerState) -> PerState:
        """At each node, its parent's value. The roots' parent comes with one value for each root."""
        if self.stage == range(1):
            return coarser

        def repeat_values(values: Array) -> Array:
            repeat = self._repeat_decimated if self.tree.is_decimated else self._repeat_undecimated
            result = repeat(values)
            return xla.materialize(jnp.where(self.index == 0, values, result) if 0 in self.stage else result)

        return jax.tree.map(repeat_values, coarser)

    def sum_over_nodes(self, values: Array) -> Array:
        """Each observation's sum; if undecimated, the mean over shifts of that sum."""
        return self.shift_fraction * state_layout.sum_nodes(values, (1,) * (values.ndim - 1)).ravel()

    def mask_padding(self, values: Any) -> Any:
        """A pytree of node arrays, with zeros beyond this level's own size."""
        if len(self.stage) == 1 or not self.tree.is_decimated:
            return values
        shape = self.tree.get_shape(self.stage[-1])
        is_inside = [
            lax.broadcasted_iota(np.int32, shape, axis) < size << self.index
            for axis, size in enumerate(self.tree.root_shape)
        ]
        return state_layout.mask(values, self.tree.pack(reduce(jnp.logical_and, is_inside)))

    def _gather_decimated(self, message: Array) -> Array:
        shape = self.tree.get_shape(self.stage[-1])
        leading, (row_count, *others) = message.shape[: -len(shape)], shape
        # Siblings along the first axis are whole runs apart, so the costly logarithm reads with no stride.
        runs = (row_count, prod(others)) if others else (row_count,)
        gathered = self.semiring.log_product(*_split_siblings(message.reshape(*leading, *runs), -len(runs)))
        gathered = gathered.reshape(*leading, -1, *others)
        for axis in range(-len(others), 0):
            gathered = jnp.add(*_split_siblings(gathered, axis))
        if others or len(self.stage) > 1:
            gathered = xla.materialize(gathered)
        return self.tree.pack(gathered if len(self.stage) == 1 else _pad_or_crop(gathered, shape))

    def _repeat_decimated(self, values: Array) -> Array:
        tree, finest = self.tree, self.stage[-1]
        parents = tree.resize(values, finest, finest - 1) if len(self.stage) > 1 else values
        repeated = jnp.repeat(parents, 2, -1)
        if tree.ndim == 1:
            return repeated
        rows = tree.get_shape(finest - 1)[:-1]
        repeated = xla.materialize(repeated).reshape(*values.shape[: -tree.ndim], *rows, -1)
        for axis in range(-tree.ndim, -1):
            repeated = jnp.repeat(repeated, 2, axis)
        return tree.pack(repeated)

    def _gather_undecimated(self, message: Array) -> Array:
        message = self.semiring.log_product(message, self._shift_to_sibling(message, 1, -1))
        for axis in range(-2, -self.tree.ndim - 1, -1):
            message += self._shift_to_sibling(message, 1, axis)
        return message

    def _repeat_undecimated(self, values: Array) -> Array:
        for axis in range(-self.tree.ndim, 0):
            values = self.semiring.average_posteriors(values, self._shift_to_sibling(values, -1, axis))
        return values

    def _shift_to_sibling(self, values: Array, direction: int, axis: int) -> Array:
        """Undecimated siblings are as many samples apart as this level's decimated coefficients."""
        distance = jnp.asarray(1 << (self.tree.depth - self.index), jnp.int32)
        return shift_circularly(values, direction * distance[None], axis)[0]


def _scan_stage(
    step: Callable[..., Any], carry: Any, stage: range, inputs: Sequence[Any], reverse: bool = False
) -> Any:
    """`lax.scan` over a stage. A single level is a plain call, so its carry may change size."""
    if len(stage) > 1:
        # Each step's inputs are sliced out first: XLA does not vectorize a loop that has to look them up.
        steps = (np.array(stage, np.int32), *inputs)
        return lax.scan(
            lambda carry, x: step(stage, carry, xla.materialize(x)), carry, steps, reverse=reverse
        )
    carry, result = step(stage, carry, (stage[0], *_get_first_step(inputs)))
    return carry, jax.tree.map(lambda leaf: lax.expand_dims(leaf, (0,)), result)


def _get_first_step(stage: Any) -> Any:
    return jax.tree.map(partial(lax.index_in_dim, index=0, keepdims=False), stage)


def _split_siblings(values: Array, axis: int) -> list[Array]:
    return [lax.slice_in_dim(values, first, None, 2, axis) for first in (0, 1)]


def _pad_or_crop(values: Array, trailing_shape: tuple[int, ...]) -> Array:
    """`values` with its trailing axes cropped, or padded with zeros, to `trailing_shape`."""
    shape = (*values.shape[: values.ndim - len(trailing_shape)], *trailing_shape)
    if shape == values.shape:
        return values
    if all(new <= old for new, old in zip(shape, values.shape, strict=True)):
        return lax.slice(values, (0,) * values.ndim, shape)
    widths = [(0, new - old, 0) for new, old in zip(shape, values.shape, strict=True)]
    return lax.pad(values, values.dtype.type(0), widths)
