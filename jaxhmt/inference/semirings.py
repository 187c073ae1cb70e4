"""The variants of the steps in `upward_downward`, and the choice between the two that are sum-products."""

from collections.abc import Callable
from functools import reduce
from math import exp, log, log10
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Int

from jaxhmt._utils import validation, xla
from jaxhmt._utils.arrays import safe_log
from jaxhmt.inference import state_layout, upward_downward
from jaxhmt.inference.graph import Semiring, SumPairs
from jaxhmt.inference.state_layout import PerState, StagedTransitions, Transitions


def get_min_probability(dtype: DTypeLike) -> float:
    """The least transition probability for which `SCALED` is exact: 1e-10 in float32, 1e-80 in float64."""
    return 10.0 ** round(0.26 * log10(jnp.finfo(dtype).tiny))


def _get_max_log_odds(dtype: DTypeLike) -> float:
    """Odds that outweigh `get_min_probability` to rounding, yet whose square does not overflow."""
    return -0.45 * log(jnp.finfo(dtype).tiny)


class _PlainPosteriors:
    """The downward sweep carries probabilities."""

    def normalize_posterior(self, log_weights: Array) -> Array:
        return jax.nn.softmax(log_weights, axis=0)

    def average_posteriors(self, first: Array, second: Array) -> Array:
        return (first + second) / 2


class _ScaledSumProduct(_PlainPosteriors):
    """The steps as they are written in `upward_downward`.

    With two states, a belief is stored as the odds of the second: one exponential and one array a node.
    """

    def split(self, values: PerState) -> PerState:
        return state_layout.split(values)

    def convert_transitions(self, transitions: StagedTransitions, is_log: bool) -> StagedTransitions:
        return jnp.exp(transitions) if is_log else transitions

    def get_neutral_transition(self, state_count: int) -> float:
        return 1 / state_count

    def upward_step(
        self, log_evidence: PerState, log_child_messages: PerState, transitions: Transitions
    ) -> tuple[Any, PerState, Array]:
        if len(transitions) != 2:
            return upward_downward.upward_step(log_evidence, log_child_messages, transitions)
        first, second = state_layout.add(log_evidence, log_child_messages)
        max_log_odds = _get_max_log_odds(first.dtype)
        odds = xla.materialize(jnp.exp(jnp.minimum(second - first, max_log_odds)))
        return odds, self.compute_message(odds, transitions), jnp.maximum(first, second - max_log_odds)

    def compute_message(self, belief: Any, transitions: Transitions) -> PerState:
        return upward_downward.compute_message((1, belief) if len(transitions) == 2 else belief, transitions)

    def log_product(self, *messages: Array) -> Array:
        return xla.materialize(jnp.log(reduce(jnp.multiply, messages)))

    def downward_step(
        self, parent: PerState, belief: Any, transitions: Transitions
    ) -> tuple[PerState, SumPairs]:
        if len(transitions) != 2:
            posterior, sum_pairs = upward_downward.downward_step(parent, belief, transitions)
            return xla.materialize(posterior), sum_pairs
        (first, second), sum_pairs = upward_downward.downward_step(parent, (1, belief), transitions)
        # Clipped odds leave a trace of the first state, which an outlier's square would amplify.
        is_unclipped = belief < 0.999 * exp(_get_max_log_odds(belief.dtype))
        return xla.materialize((is_unclipped.astype(belief.dtype) * first, second)), sum_pairs


class _LogSumProduct(_PlainPosteriors):
    """The steps on logarithms: exact for any transitions, zeros too, at `states**2` exponentials a node."""

    def split(self, values: PerState) -> PerState:
        return state_layout.stack(values)

    def convert_transitions(self, transitions: StagedTransitions, is_log: bool) -> StagedTransitions:
        return transitions if is_log else safe_log(transitions)

    def get_neutral_transition(self, state_count: int) -> float:
        return -log(state_count)

    def upward_step(
        self, log_evidence: PerState, log_child_messages: PerState, transitions: Transitions
    ) -> tuple[Any, PerState, Array]:
        log_belief = state_layout.add(log_evidence, log_child_messages)
        log_scale = lax.stop_gradient(state_layout.maximum(log_belief))
        belief = xla.materialize(state_layout.subtract(log_belief, _replace_minus_infinity(log_scale)))
        return belief, self.compute_message(belief, transitions), log_scale

    def compute_message(self, belief: Any, transitions: Transitions) -> PerState:
        _, row_sums, log_scale = _compute_joint(belief, transitions)
        return (safe_log(row_sums) + log_scale)[:, 0]

    def log_product(self, *messages: Array) -> Array:
        return reduce(jnp.add, messages)

    def downward_step(self, parent: PerState, belief: Any, transitions: Transitions) -> tuple[PerState, Any]:
        joint, row_sums, _ = _compute_joint(belief, transitions)
        pairs = parent[:, None] * joint / jnp.where(row_sums == 0, 1, row_sums)
        return pairs.sum(0), lambda shape: state_layout.sum_nodes(pairs, shape)


class _LogPosterior(_LogSumProduct):
    """The downward sweep on logarithms too, so that no posterior underflows. Pairs are never summed."""

    def normalize_posterior(self, log_weights: Array) -> Array:
        return jax.nn.log_softmax(log_weights, axis=0)

    def average_posteriors(self, first: Array, second: Array) -> Array:
        return _sum_logarithms(jnp.stack([first, second])) - log(2)

    def downward_step(self, parent: PerState, belief: Any, transitions: Transitions) -> tuple[PerState, Any]:
        outside = parent - _replace_minus_infinity(self.compute_message(belief, transitions))
        pairs = outside[:, None] + transitions + belief[None]
        return _sum_logarithms(pairs), lambda _: pairs


class _MaxProduct(_LogSumProduct):
    """Viterbi's algorithm: the largest term replaces the sum, and one state replaces the posterior."""

    def split(self, values: PerState) -> PerState:
        return state_layout.split(values)

    def get_neutral_transition(self, state_count: int) -> float:
        return 0.0

    def compute_message(self, belief: Any, transitions: Transitions) -> PerState:
        return state_layout.map_rows(
            lambda row: state_layout.maximum(state_layout.add(row, belief)), transitions, belief
        )

    def downward_step(
        self, parent: Int[Array, "*nodes"], belief: Any, transitions: Transitions
    ) -> tuple[Array, None]:
        joint = state_layout.add(state_layout.select_row(transitions, parent), belief)
        best, state = state_layout.maximum(joint), jnp.zeros_like(parent)
        for index in range(1, len(joint)):
            state = jnp.where(joint[index] == best, index, state)
        return xla.materialize(state), None


class _AncestralSampling(_MaxProduct):
    """Drawing from the prior, downward only: the belief is a uniform number, and each row is cumulative."""

    def convert_transitions(self, transitions: StagedTransitions, is_log: bool) -> StagedTransitions:
        return jnp.cumsum(transitions, axis=2) / transitions.sum(2, keepdims=True)

    def get_neutral_transition(self, state_count: int) -> float:
        return 1.0

    def downward_step(
        self, parent: Int[Array, "*nodes"], belief: Any, transitions: Transitions
    ) -> tuple[Array, None]:
        edges = state_layout.select_row(transitions, parent)[:-1]
        exceeded = [(belief >= edge).astype(parent.dtype) for edge in edges]
        return xla.materialize(reduce(jnp.add, exceeded, jnp.zeros_like(parent))), None


SCALED, LOGARITHMIC, LOG_POSTERIOR = _ScaledSumProduct(), _LogSumProduct(), _LogPosterior()
MAX_PRODUCT, ANCESTRAL_SAMPLING = _MaxProduct(), _AncestralSampling()

# A sum-product semiring, or a traced flag that says whether `SCALED` is exact.
type SemiringChoice = Semiring | Bool[Array, ""]


def select_sum_product(probabilities: Any, dtype: DTypeLike) -> Semiring | None:
    """The fastest exact semiring for a pytree of transition probabilities; None if they are traced."""
    if validation.is_traced(probabilities):
        return None
    is_in_range = all(_is_in_range(np.asarray(leaf), dtype) for leaf in jax.tree.leaves(probabilities))
    return SCALED if is_in_range else LOGARITHMIC


def resolve_sum_product(semiring: Semiring | None, probabilities: Any) -> SemiringChoice:
    """The result of `select_sum_product` inside the compiled function, where None becomes a traced flag."""
    if semiring is not None:
        return semiring
    leaves = jax.tree.leaves(lax.stop_gradient(probabilities))
    return xla.all_across_vmap(reduce(jnp.logical_and, (_is_in_range(leaf, leaf.dtype) for leaf in leaves)))


def dispatch[Result](choice: SemiringChoice, run: Callable[[Semiring], Result]) -> Result:
    """`run` in the chosen semiring. For a traced flag, both are compiled and one runs."""
    if isinstance(choice, Array):
        return lax.cond(choice, lambda: run(SCALED), lambda: run(LOGARITHMIC))
    return run(choice)


def _is_in_range(probabilities: Any, dtype: DTypeLike) -> Any:
    # NaN passes: it stays NaN in either semiring. The margin admits a floored probability after rounding.
    return ~((probabilities < get_min_probability(dtype) / 2) | (probabilities > 2)).any()


def _compute_joint(log_belief: Array, log_transitions: Transitions) -> tuple[Array, Array, Array]:
    """`transitions[k, m] * belief[m]` with each row rescaled, the rows' sums, and their log-scales."""
    log_joint = log_transitions + log_belief[None]
    log_scale = _replace_minus_infinity(lax.stop_gradient(log_joint.max(1, keepdims=True)))
    joint = jnp.exp(log_joint - log_scale)
    return joint, joint.sum(1, keepdims=True), log_scale


def _sum_logarithms(log_values: Array) -> Array:
    """`logsumexp` over the first axis, with a derivative of zero rather than NaN where the sum is zero."""
    log_scale = _replace_minus_infinity(lax.stop_gradient(log_values.max(0)))
    return safe_log(jnp.exp(log_values - log_scale[None]).sum(0)) + log_scale


def _replace_minus_infinity(log_scale: Array) -> Array:
    return jnp.where(log_scale == -jnp.inf, 0, log_scale)
