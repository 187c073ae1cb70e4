"""The interfaces of a sweep: a semiring says what is computed at a node, and a layout where nodes are stored.

A layout regroups the levels into *stages*: arrays whose first axis a `lax.scan` runs over. At each step, a
node array has shape `(batch, bands, *space, *event)`, and anything with a state axis has it in front.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from jax import Array
from jaxtyping import Float

from jaxhmt.inference.state_layout import PerState, StagedTransitions, Transitions

type Staged = list[Any]  # one pytree for each stage
type SumPairs = Callable[[tuple[int, ...]], Transitions]
type Evidence = Callable[[Any], PerState]  # from one step's data to its log-densities
type Summarize = Callable[[Any, "StepPosterior"], Any]  # from one step's data and posterior to any pytree


class UpwardResult(NamedTuple):
    """What the upward sweep leaves for the downward one."""

    beliefs: Any
    log_scale: Float[Array, " batch"]  # of all that was divided out of the beliefs
    log_root_message: Float[Array, " states batch bands *space"]


class StepPosterior(NamedTuple):
    """What the downward sweep knows at one step."""

    states: PerState
    sum_pairs: SumPairs  # the parent-child posteriors, summed over the axes where the given shape is 1
    shift_fraction: Float[Array, ""] | float  # the fraction of all shifts that contain each node


class Semiring(Protocol):
    """One form of the steps in `upward_downward`; `semirings` has them all."""

    def split(self, values: PerState) -> PerState:
        """`values` in the state layout that the steps take."""
        ...

    def convert_transitions(self, transitions: StagedTransitions, is_log: bool) -> StagedTransitions:
        """One stage of probabilities, or of their logarithms, in the form that the steps take."""
        ...

    def get_neutral_transition(self, state_count: int) -> float:
        """The transition with which a node that has no evidence sends a message of one."""
        ...

    def upward_step(
        self, log_evidence: PerState, log_child_messages: PerState, transitions: Transitions
    ) -> tuple[Any, PerState, Array]: ...

    def compute_message(self, belief: Any, transitions: Transitions) -> PerState: ...

    def log_product(self, *messages: Array) -> Array:
        """The logarithm of one message, or of the product of two, which is still in range."""
        ...

    def downward_step(
        self, parent: PerState, belief: Any, transitions: Transitions
    ) -> tuple[PerState, Any]: ...

    def normalize_posterior(self, log_weights: Array) -> Array:
        """A distribution over the first axis, in the form that the downward step takes and returns."""
        ...

    def average_posteriors(self, first: Array, second: Array) -> Array: ...


class GraphLayout(Protocol):
    """The storage of a pyramid's nodes, for trees or for chains."""

    @property
    def root_shape(self) -> tuple[int, ...]:
        """The space shape of the nodes that have no parent."""
        ...

    @property
    def root_shift_fraction(self) -> float:
        """The fraction of all shifts that contain each root."""
        ...

    def to_stages(self, levels: Sequence[Array]) -> Staged:
        """Stages from one node array for each level, with zeros for padding."""
        ...

    def tie_to_stages(self, values: Float[Array, "levels ..."], state_axis_count: int) -> Staged:
        """Stages that broadcast against the nodes, from values `(levels, *states, batch, bands, *event)`."""
        ...

    def to_levels(self, staged: Staged) -> list[Array]:
        """The inverse of `to_stages`."""
        ...

    def drop_roots(self, levels: list[Array]) -> list[Array]:
        """`levels` without the nodes that have no parent."""
        ...
