"""Inference on per-state log-likelihoods, for any emission that you can write down."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxhmt._utils import compilation, validation
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.batching import map_samples
from jaxhmt.inference import queries, semirings
from jaxhmt.inference.chain_layout import ChainLayout
from jaxhmt.inference.graph import Semiring
from jaxhmt.inference.queries import Path, Posterior
from jaxhmt.inference.tree_layout import TreeLayout

type Levels = Sequence[ArrayLike]


class _Inputs(NamedTuple):
    log_initial: Array
    log_transitions: list[Array]
    log_evidence: list[Array]


def tree_posterior(
    log_initial: ArrayLike,
    log_transitions: Levels | ArrayLike,
    log_evidence: Levels,
    *,
    ndim: int,
    decimated: bool = True,
    pairs: bool = False,
    log: bool = False,
) -> Posterior:
    """The upward-downward algorithm on a forest of binary, quad or oct trees.

    Args:
        log_initial: The roots' log-probabilities: `(M,)`, or any shape that broadcasts to `log_evidence[0]`.
        log_transitions: For each level but the first, `[..., parent, child]`: `(M, M)`, or any shape that
            broadcasts to `(*batch, *space, M, M)`. An array `(L - 1, M, M)` serves. `-inf` forbids a step.
        log_evidence: For each level, coarse to fine, `log f(node | state)`, as `(*batch, *space, M)`.
        ndim: The number of space axes. The parent of index `i` is `i // 2` along each.
        decimated: False where levels are laid out as by `swt`; results are then means over all shifts.
        pairs: Whether to return the parent-child posteriors too.
        log: Whether to return logarithms, which are finite wherever the probability is not exactly zero.

    Example:
        >>> evidence = [np.log([[0.5, 0.5]]), np.log([[0.9, 0.1], [0.9, 0.1]])]  # a root and its two children
        >>> initial, transitions = np.log([0.5, 0.5]), np.log([[[0.8, 0.2], [0.2, 0.8]]])
        >>> result = hmt.inference.tree_posterior(initial, transitions, evidence, ndim=1)
        >>> round(float(result.states[0][0, 0]), 2)
        0.89
    """
    inputs, graph = _check_tree_inputs(log_initial, log_transitions, log_evidence, ndim, decimated)
    semiring = semirings.LOG_POSTERIOR if log else _select_semiring(inputs)
    return _compute_posterior(inputs, graph=graph, semiring=semiring, with_pairs=bool(pairs))


def tree_log_likelihood(
    log_initial: ArrayLike,
    log_transitions: Levels | ArrayLike,
    log_evidence: Levels,
    *,
    ndim: int,
    decimated: bool = True,
) -> Float[Array, "*batch"]:
    """The upward half of `tree_posterior`. Its gradient in `log_evidence` is the posterior.

    Data that no assignment of states allows give NaN or `-inf`.
    """
    inputs, graph = _check_tree_inputs(log_initial, log_transitions, log_evidence, ndim, decimated)
    return _compute_log_likelihood(inputs, graph=graph, semiring=_select_semiring(inputs))


def tree_viterbi(
    log_initial: ArrayLike, log_transitions: Levels | ArrayLike, log_evidence: Levels, *, ndim: int
) -> Path:
    """The most likely states of a forest; the arguments are those of `tree_posterior`."""
    inputs, graph = _check_tree_inputs(log_initial, log_transitions, log_evidence, ndim, True)
    return _find_most_likely_states(inputs, graph=graph)


def tree_sample(
    key: Array,
    log_initial: ArrayLike,
    log_transitions: Levels | ArrayLike,
    log_evidence: Levels,
    *,
    ndim: int,
    sample_count: int,
) -> tuple[Int[Array, " samples *nodes"], ...]:
    """For each level, exact joint draws of the states given the evidence; -1 if that is not finite.

    The other arguments are those of `tree_posterior`.
    """
    inputs, graph = _check_tree_inputs(log_initial, log_transitions, log_evidence, ndim, True)
    return _draw_states(key, inputs, graph=graph, sample_count=validation.require_sampling(key, sample_count))


def chain_posterior(
    log_initial: ArrayLike,
    log_transitions: ArrayLike,
    log_evidence: ArrayLike,
    *,
    pairs: bool = False,
    log: bool = False,
) -> Posterior:
    """The forward-backward algorithm. The result's `states` and `pairs` are single arrays.

    Args:
        log_initial: `(M,)`, or any shape that broadcasts to `(*batch, M)`.
        log_transitions: `(M, M)`, or any shape that broadcasts to `(*batch, length - 1, M, M)`.
        log_evidence: `log f(node | state)`, as `(*batch, length, M)`.
        pairs: Whether to return the posteriors of neighbouring states too.
        log: Whether to return logarithms, as in `tree_posterior`.
    """
    inputs, graph = _check_chain_inputs(log_initial, log_transitions, log_evidence)
    semiring = semirings.LOG_POSTERIOR if log else _select_semiring(inputs)
    result = _compute_posterior(inputs, graph=graph, semiring=semiring, with_pairs=bool(pairs))
    return result._replace(states=result.states[0], pairs=result.pairs[0] if pairs else None)


def chain_log_likelihood(
    log_initial: ArrayLike, log_transitions: ArrayLike, log_evidence: ArrayLike
) -> Float[Array, "*batch"]:
    """The log-likelihood alone; the arguments are those of `chain_posterior`."""
    inputs, graph = _check_chain_inputs(log_initial, log_transitions, log_evidence)
    return _compute_log_likelihood(inputs, graph=graph, semiring=_select_semiring(inputs))


def chain_viterbi(log_initial: ArrayLike, log_transitions: ArrayLike, log_evidence: ArrayLike) -> Path:
    """The most likely states, as one array; the arguments are those of `chain_posterior`."""
    inputs, graph = _check_chain_inputs(log_initial, log_transitions, log_evidence)
    path = _find_most_likely_states(inputs, graph=graph)
    return path._replace(states=path.states[0])


def chain_sample(
    key: Array,
    log_initial: ArrayLike,
    log_transitions: ArrayLike,
    log_evidence: ArrayLike,
    *,
    sample_count: int,
) -> Int[Array, " samples *nodes"]:
    """As `tree_sample`, but one array; the other arguments are those of `chain_posterior`."""
    inputs, graph = _check_chain_inputs(log_initial, log_transitions, log_evidence)
    return _draw_states(
        key, inputs, graph=graph, sample_count=validation.require_sampling(key, sample_count)
    )[0]


def _check_tree_inputs(
    log_initial: ArrayLike,
    log_transitions: Levels | ArrayLike,
    log_evidence: Levels,
    ndim: int,
    decimated: bool,
) -> tuple[_Inputs, TreeLayout]:
    inputs = _convert_inputs(log_initial, list(log_transitions), log_evidence)  # pyright: ignore[reportArgumentType]
    *nodes, states = inputs.log_evidence[0].shape
    if validation.require_count("ndim", ndim) > min(3, len(nodes)):
        raise ValueError(
            f"ndim must be 1, 2 or 3, and log_evidence needs that many space axes; ndim is {ndim}"
        )
    batch, roots, depth = nodes[:-ndim], nodes[-ndim:], len(inputs.log_evidence)
    if len(inputs.log_transitions) != depth - 1:
        raise ValueError(
            f"{depth} levels need {depth - 1} log_transitions, not {len(inputs.log_transitions)}"
        )
    if not decimated and any(size % 2**depth for size in roots):
        raise ValueError(f"undecimated levels need a size divisible by 2**{depth}, not {tuple(roots)}")
    _require_state_shape("log_initial", inputs.log_initial, nodes, (states,))
    for level, transitions in enumerate(inputs.log_transitions, start=1):
        nodes = (*batch, *(size << level if decimated else size for size in roots))
        if (shape := inputs.log_evidence[level].shape) != (*nodes, states):
            raise ValueError(f"log_evidence[{level}] has shape {shape}, not {(*nodes, states)}")
        _require_state_shape(f"log_transitions[{level - 1}]", transitions, nodes, (states, states))
    return inputs, TreeLayout(tuple(roots), depth, decimated)


def _check_chain_inputs(
    log_initial: ArrayLike, log_transitions: ArrayLike, log_evidence: ArrayLike
) -> tuple[_Inputs, ChainLayout]:
    inputs = _convert_inputs(log_initial, [log_transitions], [log_evidence])
    *batch, length, states = inputs.log_evidence[0].shape
    _require_state_shape("log_initial", inputs.log_initial, batch, (states,))
    _require_state_shape("log_transitions", inputs.log_transitions[0], (*batch, length - 1), (states, states))
    return inputs, ChainLayout(((length,),), prod(batch))


def _convert_inputs(log_initial: ArrayLike, log_transitions: Levels, log_evidence: Levels) -> _Inputs:
    evidence = [validation.as_float("log_evidence", level) for level in log_evidence]
    if not evidence or evidence[0].ndim < 2 or evidence[0].size == 0:
        raise ValueError("log_evidence needs at least one node, with space axes and then a state axis")
    convert = partial(validation.as_float, dtype=evidence[0].dtype)
    inputs = _Inputs(
        convert("log_initial", log_initial),
        [convert("log_transitions", level) for level in log_transitions],
        [convert("log_evidence", level) for level in evidence],
    )
    for name, values in inputs._asdict().items():
        for leaf in jax.tree.leaves(values):
            if not validation.is_traced(leaf):
                validation.require_finite(name, leaf, where=np.asarray(leaf) != -np.inf)
    return inputs


def _require_state_shape(name: str, values: Array, nodes: Sequence[int], states: tuple[int, ...]) -> None:
    if values.shape[-len(states) :] != states:
        raise ValueError(f"{name} has shape {values.shape}, but must end in {states}, to match log_evidence")
    validation.require_broadcast(name, values.shape, (*nodes, *states), "nodes, then states")


def _select_semiring(inputs: _Inputs) -> Semiring | None:
    xp = get_array_namespace(inputs[:2])
    # Anything above one is out of range alike, so the clip only stops an overflow.
    probabilities = jax.tree.map(lambda values: xp.exp(xp.minimum(values, 1)), inputs[:2])
    return semirings.select_sum_product(probabilities, inputs.log_initial.dtype)


def _build_problem(inputs: _Inputs, graph: TreeLayout | ChainLayout) -> queries.Problem:
    ndim = graph.ndim if isinstance(graph, TreeLayout) else 1
    *nodes, states = inputs.log_evidence[0].shape
    batch = tuple(nodes[:-ndim])

    def flatten_batch(values: Array, event: int) -> Array:
        return values.reshape(prod(values.shape[: -ndim - event]), 1, *values.shape[-ndim - event :])

    def broadcast_transitions(values: Array, shape: Sequence[int]) -> Array:
        return flatten_batch(jnp.broadcast_to(values, (*shape, states, states)), 2)

    transitions = [inputs.log_initial[..., None, :], *inputs.log_transitions]
    if isinstance(graph, ChainLayout):
        first, others = (
            broadcast_transitions(transitions[0][..., None, :, :], (*batch, 1)),
            broadcast_transitions(transitions[1], (*batch, nodes[-1] - 1)),
        )
        staged = graph.to_stages([jnp.concatenate([first, others], axis=2)])
    elif all(prod(level.shape[-2 - ndim : -2]) == 1 for level in transitions):
        varies_by_observation = any(prod(level.shape[:-2]) > 1 for level in transitions)
        constant = (*(size if varies_by_observation else 1 for size in batch), *(1,) * ndim)
        stacked = jnp.stack([broadcast_transitions(level, constant) for level in transitions])
        staged = graph.tie_to_stages(stacked.reshape(len(transitions), -1, 1, states, states), 0)
    else:
        staged = graph.to_stages(
            [
                broadcast_transitions(v, e.shape[:-1])
                for v, e in zip(transitions, inputs.log_evidence, strict=True)
            ]
        )
    return queries.Problem(
        graph,
        [queries.move_states_first(stage, 3 + ndim, 2) for stage in staged],
        graph.to_stages([flatten_batch(level, 1) for level in inputs.log_evidence]),
        lambda log_evidence: jnp.moveaxis(log_evidence, -1, 0),
        batch,
        is_log=True,
    )


@compilation.jit
def _compute_posterior(
    inputs: _Inputs, *, graph: TreeLayout | ChainLayout, semiring: Semiring | None, with_pairs: bool
) -> Posterior:
    choice = semirings.resolve_sum_product(semiring, jax.tree.map(jnp.exp, inputs[:2]))
    return semirings.dispatch(
        choice, partial(queries.compute_posterior, _build_problem(inputs, graph), with_pairs=with_pairs)
    )


@compilation.jit
def _compute_log_likelihood(
    inputs: _Inputs, *, graph: TreeLayout | ChainLayout, semiring: Semiring | None
) -> Array:
    choice = semirings.resolve_sum_product(semiring, jax.tree.map(jnp.exp, inputs[:2]))
    return queries.compute_log_likelihood(_build_problem(inputs, graph), choice)


@compilation.jit
def _find_most_likely_states(inputs: _Inputs, *, graph: TreeLayout | ChainLayout) -> Path:
    return queries.find_most_likely_states(_build_problem(inputs, graph))


@compilation.jit
def _draw_states(
    key: Array, inputs: _Inputs, *, graph: TreeLayout | ChainLayout, sample_count: int
) -> tuple[Array, ...]:
    problem = _build_problem(inputs, graph)

    def draw(key: Array) -> tuple[Array, ...]:
        states, total = queries.draw_posterior_states(problem, key)
        return queries.finalize_levels(problem, graph.to_levels(states), total)

    return map_samples(draw, key, sample_count, sum(level.size for level in inputs.log_evidence))
