"""Lays coefficients and parameter rows onto a graph's stages, and sums what comes back into rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import append_axes, safe_log
from jaxhmt.inference import state_layout
from jaxhmt.inference.chain_layout import ChainLayout
from jaxhmt.inference.graph import Staged
from jaxhmt.inference.queries import Problem, move_states_first
from jaxhmt.inference.state_layout import PerState
from jaxhmt.inference.tree_layout import TreeLayout
from jaxhmt.models.emissions.family import Emission, get_family
from jaxhmt.models.params import Params, Structure
from jaxhmt.models.partitioning import has_exchangeable_trees
from jaxhmt.models.tying import get_node_rows
from jaxhmt.wavelets.pyramid import STATIC, Pyramid


class Nodes(NamedTuple):
    """The data of one stage, or of one of its steps. Parameters have their state axis ahead of the nodes."""

    values: Float[Array, "*nodes_and_features"]
    is_observed: Bool[Array, "*nodes"] | None
    emission: Emission = None
    tables: Any = None  # any other pytree with one entry for each row and state

    def get_values_for(self, emission: Emission) -> Array:
        """`values`, with a state axis if `emission`, which came from `map_states`, still has one."""
        return self.values[None] if emission is self.emission else self.values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """One data set arranged for one structure, from `build_layout`. Built once, it serves every pass.

    Attributes:
        tree_mask: False for a tree with no observed detail, whose counts would only slow EM down.
        rows: Each node's row of the emission; None under scale tying.
        transition_rows: Each node's row of `initial` and `transitions`, concatenated.
    """

    structure: Structure = field(metadata=STATIC)
    graph: TreeLayout | ChainLayout = field(metadata=STATIC)
    is_prior: bool = field(metadata=STATIC)
    coeffs: Pyramid
    nodes: list[Nodes]
    tree_mask: Bool[Array, "*trees"] | None
    rows: Staged | None
    transition_rows: Staged | None

    def build_problem(self, params: Params, tables: Any = None) -> Problem:
        """The inputs of a sweep. Its data are `Nodes`, with their rows of the emission and `tables`."""
        leaves, structure = jax.tree.flatten((params.emission, tables))
        stages = map(structure.unflatten, zip(*map(self.gather_rows, leaves), strict=True))
        scaling_log_joint = None
        if params.scaling is not None:
            log_evidence = state_layout.stack(
                _compute_evidence(self.get_scaling_nodes(params.scaling.emission))
            )
            scaling_log_joint = append_axes(safe_log(params.scaling.initial), log_evidence) + log_evidence
        return Problem(
            self.graph,
            self.gather_transitions(params.initial, params.transitions),
            [Nodes(*nodes[:2], *stage) for nodes, stage in zip(self.nodes, stages, strict=True)],
            _compute_evidence,
            self.coeffs.batch_shape,
            (self.coeffs.band_count,),
            scaling_log_joint=scaling_log_joint,
            is_scaling_parent=self.structure.scaling == "parent",
        )

    def get_scaling_nodes(self, emission: Emission) -> Nodes:
        """The scaling coefficients as one step of nodes in a single band."""
        assert self.coeffs.approx is not None
        batch, ndim = self.coeffs.batch_shape, self.coeffs.ndim
        values = self.coeffs.approx.reshape(prod(batch), 1, *self.coeffs.approx.shape[len(batch) :])
        emission = jax.tree.map(lambda leaf: jnp.expand_dims(leaf, range(1, 3 + ndim)), emission)
        if self.is_prior:
            return Nodes(jnp.zeros_like(values), jnp.zeros(values.shape[: 2 + ndim], bool), emission)
        return Nodes(values, None, emission)

    def to_levels(self, staged: Staged) -> tuple[Array, ...]:
        """Arrays shaped as the details, from stages."""
        return tuple(v.reshape(*self.coeffs.batch_shape, *v.shape[1:]) for v in self.graph.to_levels(staged))

    def gather_rows(self, table: Float[Array, "*rows_states_event"]) -> Staged:
        """Each node's row of `table`, state axis first, broadcasting wherever nodes are tied."""
        return self._gather(table, self.rows, 1)

    def gather_rows_by_level(self, table: Float[Array, "*rows_states_event"]) -> list[Array]:
        """Each node's row of `table`, as `(*batch, bands, *space, states, ...)` with a batch of ones."""
        end, batch_axes = self._node_rank, range(len(self.coeffs.batch_shape))
        staged = [
            jnp.broadcast_to(stage, (len(stage), 1, *nodes.values.shape[2:end], *stage.shape[end:]))
            for stage, nodes in zip(self._gather(table, self.rows, 0), self.nodes, strict=True)
        ]
        return [jnp.expand_dims(level[0], batch_axes) for level in self.graph.to_levels(staged)]

    def gather_transitions(self, initial: Array, transitions: Array) -> Staged:
        """Each node's transition matrix. The transpose of this map turns pair posteriors into counts."""
        if self.structure.scaling != "parent":
            initial = jnp.stack([initial] * initial.shape[-1], -2)  # a broadcast's transpose would be slower
        if isinstance(self.graph, ChainLayout):
            return self.graph.merge_transitions(
                *(self._gather(v, self.rows, 2) for v in (initial, transitions))
            )
        initial = initial[None] if self.structure.has_stacked_levels else initial
        return self._gather(jnp.concatenate([initial, transitions]), self.transition_rows, 2)

    def sum_into_rows(self, staged: Staged) -> Float[Array, "*rows_states_event"]:
        """The transpose of `gather_rows`: sums over the nodes that share a row."""
        state_count, event = staged[0].shape[1], staged[0].shape[self._node_rank + 1 :]
        table = jax.ShapeDtypeStruct((*self.structure.row_shape, state_count, *event), staged[0].dtype)
        sums = [
            values.sum(
                [axis for axis, size in enumerate(tied.shape) if size < values.shape[axis]], keepdims=True
            )
            for values, tied in zip(staged, jax.eval_shape(self.gather_rows, table), strict=True)
        ]
        return jax.linear_transpose(self.gather_rows, table)(sums)[0]

    @property
    def _node_rank(self) -> int:
        """The axes of a stage before any state or event axis: steps, batch, bands and space."""
        return 3 + len(self.graph.root_shape)

    def _gather(self, table: Array, rows: Staged | None, state_axis_count: int) -> Staged:
        if rows is None:
            table = jnp.expand_dims(table, (1, 2) if self.structure.bands is None else 1)
            return self.graph.tie_to_stages(move_states_first(table, 3, state_axis_count), state_axis_count)
        # A traced label that names no row gives NaN.
        staged = [table.at[stage].get(mode="fill", wrap_negative_indices=False) for stage in rows]
        return [move_states_first(stage, self._node_rank, state_axis_count) for stage in staged]


def build_layout(
    structure: Structure,
    labels: Sequence[Array] | None,
    coeffs: Pyramid,
    unrolled_octaves: int = xla.DEFAULT_UNROLLED_OCTAVES,
    *,
    is_prior: bool = False,
) -> Layout:
    """The layout of `coeffs`. With `is_prior` nothing is observed, so that a sweep finds the prior."""
    levels, batch = range(structure.levels), coeffs.batch_shape
    shapes = tuple(coeffs.get_space_shape(level) for level in levels)
    if structure.model == "chain":
        graph = ChainLayout(shapes, prod(batch))
    else:
        graph = TreeLayout(shapes[0], len(shapes), coeffs.decimated, unrolled_octaves)

    def to_stages(levels: Sequence[Array]) -> Staged:
        return graph.to_stages([level.reshape(-1, *level.shape[len(batch) :]) for level in levels])

    details, mask, tree_mask = coeffs.details, coeffs.mask, None
    if is_prior:
        mask = [jnp.zeros(coeffs.get_node_shape(level), bool) for level in levels]
    elif mask is not None and has_exchangeable_trees(structure, coeffs) and structure.scaling is None:
        tree_mask = _find_observed_trees(coeffs, mask)
    if mask is not None:
        details = [jnp.where(append_axes(m, v), v, 0) for v, m in zip(details, mask, strict=True)]
    elif structure.model == "chain":  # posterior mass flows on through a chain's padding
        mask = [jnp.ones(coeffs.get_node_shape(level), bool) for level in levels]
    values = to_stages(details)
    nodes = list(map(Nodes, values, [None] * len(values) if mask is None else to_stages(mask)))

    rows = transition_rows = None
    if structure.classes is not None:
        roots, *others = (level[None] for level in get_node_rows(structure, labels, shapes[0]))
        rows = graph.to_stages([roots, *others])
        transition_rows = graph.to_stages([roots, *(level + structure.classes for level in others)])
    return Layout(structure, graph, is_prior, coeffs, nodes, tree_mask, rows, transition_rows)


def _find_observed_trees(coeffs: Pyramid, mask: Sequence[Array]) -> Bool[Array, "batch bands *roots"]:
    levels = []
    for level, is_observed in enumerate(mask):
        space = (size for count in coeffs.get_space_shape(0) for size in (count, 2**level))
        by_tree = is_observed.reshape(-1, coeffs.band_count, *space)
        levels.append(by_tree.any(range(3, by_tree.ndim, 2)))
    return reduce(jnp.logical_or, levels)


def _compute_evidence(nodes: Nodes) -> PerState:
    log_density = get_family(nodes.emission).log_density
    log_evidence = state_layout.map_states(lambda e: log_density(e, nodes.get_values_for(e)), nodes.emission)
    return log_evidence if nodes.is_observed is None else state_layout.mask(log_evidence, nodes.is_observed)
