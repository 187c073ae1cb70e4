"""What a sweep computes, on trees and chains alike: likelihoods, expectations, posteriors and states."""

from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxhmt._utils.arrays import append_axes
from jaxhmt.inference import chain, semirings, state_layout, upward_downward
from jaxhmt.inference.chain_layout import ChainLayout
from jaxhmt.inference.graph import Evidence, GraphLayout, Semiring, Staged, StepPosterior, Summarize
from jaxhmt.inference.semirings import ANCESTRAL_SAMPLING, LOGARITHMIC, MAX_PRODUCT, SemiringChoice


class Posterior(NamedTuple):
    """State probabilities given the data.

    Attributes:
        states: For each level, `P(state | data)` at each node, with the state axis last (equation 23).
        log_likelihood: In nats, for each observation (equation 22).
        pairs: On request, `P(parent, state | data)` (equation 24). In a tree, `pairs[l]` is at the nodes of
            level `l + 1`, as `transitions[l]` is; in a chain, at every node but the first.
        scaling: `P(state | data)` of the scaling coefficients, where those are modelled.
    """

    states: Any
    log_likelihood: Float[Array, "*batch"]
    pairs: Any = None
    scaling: Float[Array, "*nodes states"] | None = None


class Path(NamedTuple):
    """The most likely states.

    Attributes:
        states: For each level, an integer at each node; -1 throughout if the input was not finite.
        log_probability: Of those states and the data together, in nats, for each observation.
        scaling: The states of the scaling coefficients, where those are modelled.
    """

    states: Any
    log_probability: Float[Array, "*batch"]
    scaling: Int[Array, "*nodes"] | None = None


class Problem(NamedTuple):
    """The inputs of a sweep, in the stages of `graph`. It is valid within one trace.

    Attributes:
        transitions: At each node. A root's matrix has equal rows, unless the scaling state is its parent.
        batch_shape: With `band_shape`, what the first two axes of the results are reshaped to.
        is_log: Whether `transitions` are logarithms.
        scaling_log_joint: For one more hidden state at each coarsest position, shared by the bands: the
            logarithm of its prior probability times its evidence.
    """

    graph: GraphLayout
    transitions: Staged
    data: Staged
    compute_evidence: Evidence
    batch_shape: tuple[int, ...]
    band_shape: tuple[int, ...] = ()
    is_log: bool = False
    scaling_log_joint: Float[Array, "states batch 1 *space"] | None = None
    is_scaling_parent: bool = False


class Expectations(NamedTuple):
    """The result of `compute_expectations`."""

    log_likelihood: Float[Array, " batch"]
    summaries: Staged
    scaling_posterior: Float[Array, "states batch 1 *space"] | None


class _Upward(NamedTuple):
    log_likelihood: Float[Array, " batch"]
    transitions: Staged  # in the semiring's form
    beliefs: Any
    log_root_message: Array
    scaling_log_belief: Array | None


def compute_log_likelihood(problem: Problem, choice: SemiringChoice) -> Float[Array, "*batch"]:
    """The upward sweep alone. Its derivative comes from the downward sweep, as an expectation."""

    def rebuild(transitions: Staged, data: Staged, scaling: Any, flag: Any) -> tuple[Problem, SemiringChoice]:
        rebuilt = problem._replace(transitions=transitions, data=data, scaling_log_joint=scaling)
        return rebuilt, choice if flag is None else flag

    # The semiring is dispatched inside the rule: a `cond` around it would keep both branches' residuals.
    @jax.custom_jvp
    def evaluate(*inputs: Any) -> Array:
        problem, choice = rebuild(*inputs)
        return semirings.dispatch(choice, lambda semiring: _sweep_upward(problem, semiring).log_likelihood)

    evaluate.defjvp(lambda inputs, tangents: _compute_jvp(*rebuild(*inputs), *tangents[:-1]))
    flag = choice if isinstance(choice, Array) else None
    total = evaluate(problem.transitions, problem.data, problem.scaling_log_joint, flag)
    return total.reshape(problem.batch_shape)


def compute_expectations(
    problem: Problem,
    semiring: Semiring,
    summarize: Summarize,
    weights: Float[Array, " batch"] | None = None,
    tree_mask: Bool[Array, "batch bands *roots"] | None = None,
) -> Expectations:
    """Both sweeps, keeping what `summarize` makes of each step.

    `weights` scale the posteriors, which are zero in the trees where `tree_mask` is False.
    """
    upward = _sweep_upward(problem, semiring)

    def apply_weights(posterior: Array) -> Array:
        return posterior if weights is None else posterior * append_axes(weights[None], posterior)

    scaling, root_message = None, upward.log_root_message
    if upward.scaling_log_belief is not None:
        scaling = apply_weights(semiring.normalize_posterior(upward.scaling_log_belief))
    if scaling is not None and problem.is_scaling_parent:
        parent = jnp.broadcast_to(scaling, root_message.shape)
    else:
        parent = apply_weights(semiring.normalize_posterior(jnp.zeros_like(root_message)))
    parent = parent if tree_mask is None else state_layout.mask(parent, tree_mask)
    summaries = _get_sweeps(problem).sweep_downward(
        problem.graph, semiring, upward.transitions, upward.beliefs, parent, problem.data, summarize
    )
    return Expectations(upward.log_likelihood, summaries, scaling)


def compute_posterior(problem: Problem, semiring: Semiring, with_pairs: bool = False) -> Posterior:
    """Every node's posterior, and on request every parent-child pair's."""

    def summarize(_: Any, posterior: StepPosterior) -> tuple[Array, Array | None]:
        states = state_layout.stack(posterior.states, axis=-1)
        pairs = jnp.moveaxis(posterior.sum_pairs(states.shape[:-1]), (0, 1), (-2, -1)) if with_pairs else None
        return states, pairs

    total, summaries, scaling = compute_expectations(problem, semiring, summarize)
    graph, (states, pairs) = problem.graph, map(list, zip(*summaries, strict=True))
    return Posterior(
        states=finalize_levels(problem, graph.to_levels(states), total),
        log_likelihood=total.reshape(problem.batch_shape),
        pairs=finalize_levels(problem, graph.drop_roots(graph.to_levels(pairs)), total)
        if with_pairs
        else None,
        scaling=None if scaling is None else _finalize_scaling(problem, jnp.moveaxis(scaling, 0, -1), total),
    )


def find_most_likely_states(problem: Problem) -> Path:
    """Viterbi's algorithm."""
    total, transitions, beliefs, _, scaling = _sweep_upward(problem, MAX_PRODUCT)
    scaling = None if scaling is None else scaling.argmax(0).astype(jnp.int32)
    states = _sweep_states_downward(problem, MAX_PRODUCT, transitions, beliefs, scaling)
    return Path(
        states=finalize_levels(problem, problem.graph.to_levels(states), total),
        log_probability=total.reshape(problem.batch_shape),
        scaling=None if scaling is None else _finalize_scaling(problem, scaling, total),
    )


def draw_states(
    problem: Problem, uniforms: Staged, scaling_states: Int[Array, "batch 1 *space"] | None
) -> Staged:
    """States drawn from the prior, one for each uniform number."""
    transitions = [ANCESTRAL_SAMPLING.convert_transitions(stage, False) for stage in problem.transitions]
    return _sweep_states_downward(problem, ANCESTRAL_SAMPLING, transitions, uniforms, scaling_states)


def draw_posterior_states(problem: Problem, key: Array) -> tuple[Staged, Float[Array, " batch"]]:
    """A joint draw of the states given the data, and the log-likelihood.

    Given its parent's state, a node's is distributed as its transitions times its belief. So Viterbi's
    downward step draws it, if Gumbel noise is added to the log-beliefs. Under a `vmap` over `key`, the upward
    sweep runs once.
    """
    total, transitions, beliefs, _, scaling = _sweep_upward(problem, LOGARITHMIC)
    scaling_key, *keys = jax.random.split(key, 1 + len(transitions))
    perturbed = [
        jax.vmap(state_layout.split)(stage + jax.random.gumbel(key, stage.shape, stage.dtype))
        for key, stage in zip(keys, beliefs, strict=False)  # a chain's nodes are its first entry
    ]
    scaling = None if scaling is None else jax.random.categorical(scaling_key, scaling, 0).astype(jnp.int32)
    return _sweep_states_downward(problem, MAX_PRODUCT, transitions, perturbed, scaling), total


def finalize_levels(
    problem: Problem, levels: list[Array], log_likelihood: Float[Array, " batch"]
) -> tuple[Array, ...]:
    """Levels with their batch axes back, and NaN (or -1) throughout an observation that was not finite."""

    def finalize(values: Array) -> Array:
        fill_value = jnp.nan if jnp.issubdtype(values.dtype, jnp.floating) else -1
        values = jnp.where(append_axes(jnp.isfinite(log_likelihood), values), values, fill_value)
        return values.reshape(*problem.batch_shape, *problem.band_shape, *values.shape[2:])

    return tuple(map(finalize, levels))


def move_states_first(stage: Array, axis: int, state_axis_count: int) -> Array:
    """`stage` with its state axes moved from `axis` to just after its step axis."""
    return jnp.moveaxis(stage, range(axis, axis + state_axis_count), range(1, 1 + state_axis_count))


def _get_sweeps(problem: Problem) -> Any:
    """The module with `sweep_upward` and `sweep_downward` for this graph."""
    return chain if isinstance(problem.graph, ChainLayout) else upward_downward


def _sweep_upward(problem: Problem, semiring: Semiring) -> _Upward:
    transitions = [semiring.convert_transitions(stage, problem.is_log) for stage in problem.transitions]
    beliefs, total, log_root_message = _get_sweeps(problem).sweep_upward(
        problem.graph, semiring, transitions, problem.data, problem.compute_evidence
    )

    def sum_over_roots(values: Array) -> Array:
        return problem.graph.root_shift_fraction * values.sum(range(1, values.ndim))

    scaling = problem.scaling_log_joint
    if scaling is not None and problem.is_scaling_parent:
        scaling += log_root_message.sum(2, keepdims=True)
    else:
        total += sum_over_roots(log_root_message[0])
    if scaling is not None:
        total += sum_over_roots(scaling.max(0) if semiring is MAX_PRODUCT else jax.nn.logsumexp(scaling, 0))
    return _Upward(total, transitions, beliefs, log_root_message, scaling)


def _sweep_states_downward(
    problem: Problem, semiring: Semiring, transitions: Staged, beliefs: Any, scaling_states: Any
) -> Staged:
    shape = (prod(problem.batch_shape), prod(problem.band_shape), *problem.graph.root_shape)
    parent = jnp.broadcast_to(scaling_states if problem.is_scaling_parent else jnp.int32(0), shape)
    return _get_sweeps(problem).sweep_downward(
        problem.graph, semiring, transitions, beliefs, parent, problem.data, lambda _, step: step.states
    )


def _compute_jvp(
    problem: Problem,
    choice: SemiringChoice,
    transition_tangents: Staged,
    data_tangents: Staged,
    scaling_tangent: Array | None,
) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
    """The log-likelihood, and its tangent by Fisher's identity: the posterior mean of the log-joint's."""

    def summarize(data: Any, posterior: StepPosterior) -> Any:
        pairs = posterior.sum_pairs((prod(problem.batch_shape), *data[1].shape[3:]))
        return jax.tree.map(
            lambda v: posterior.shift_fraction * v, (state_layout.split(posterior.states), pairs)
        )

    def sum_by_observation(values: Array, batch_axis: int) -> Array:
        return values.sum([axis for axis in range(values.ndim) if axis != batch_axis])

    with_transitions = problem._replace(
        data=list(zip(problem.data, problem.transitions, strict=True)),
        compute_evidence=lambda data: problem.compute_evidence(data[0]),
    )
    total, summaries, scaling = semirings.dispatch(
        choice, lambda semiring: compute_expectations(with_transitions, semiring, summarize)
    )
    tangent = jnp.zeros_like(total)
    if scaling is not None and scaling_tangent is not None:
        tangent = problem.graph.root_shift_fraction * sum_by_observation(scaling * scaling_tangent, 1)
    compute_evidence = jax.vmap(lambda data: state_layout.split(problem.compute_evidence(data)))
    for stage, (states, pairs) in enumerate(summaries):
        evidence_tangent = jax.jvp(compute_evidence, (problem.data[stage],), (data_tangents[stage],))[1]
        for term in jax.tree.leaves(state_layout.multiply(states, evidence_tangent)):
            tangent += sum_by_observation(term, 1 if state_layout.is_separate(states) else 2)
        if not problem.is_log:
            pairs /= jnp.where(problem.transitions[stage] == 0, 1, problem.transitions[stage])
        tangent += sum_by_observation(pairs * transition_tangents[stage], 3)
    return total, tangent


def _finalize_scaling(problem: Problem, values: Array, log_likelihood: Array) -> Array:
    return finalize_levels(problem._replace(band_shape=()), [values], log_likelihood)[0]
