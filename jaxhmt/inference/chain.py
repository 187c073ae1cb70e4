"""The forward-backward algorithm, with the steps of `upward_downward`: each node has a single child.

One node at a time would leave the vector units idle, so the blocks of a `ChainLayout` are swept side by side:

1. Each block is reduced to one transition matrix, from the node before it to its own last node.
2. Those last nodes form a chain that is shorter by the block length, and is swept one node at a time.
3. With its two ends known, each block is swept by itself. A layout with no blocks needs only this step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.inference import state_layout
from jaxhmt.inference.chain_layout import ChainLayout
from jaxhmt.inference.graph import Evidence, Semiring, Staged, StepPosterior, Summarize, UpwardResult
from jaxhmt.inference.semirings import ANCESTRAL_SAMPLING, LOG_POSTERIOR, LOGARITHMIC, MAX_PRODUCT
from jaxhmt.inference.state_layout import PerState


class _Beliefs(NamedTuple):
    nodes: Any
    block_ends: Any = None
    block_transitions: Any = None


def sweep_upward(
    chains: ChainLayout, semiring: Semiring, transitions: Staged, data: Staged, compute_evidence: Evidence
) -> UpwardResult:
    """The backward sweep, from each chain's last node to its first."""
    log_evidence = jax.vmap(lambda step: state_layout.stack(compute_evidence(step)))(data[0])
    log_evidence = jnp.where(chains.node_mask[:, None], log_evidence, 0)
    # An outlier's huge log-density would round away the messages that it is added to.
    offsets = lax.stop_gradient(jax.vmap(state_layout.maximum)(log_evidence))
    log_evidence -= offsets[:, None]
    node_transitions = _neutralize_padding(chains, semiring, transitions)

    if not chains.is_blocked:
        log_message, beliefs, log_scale = _scan_backward(semiring, node_transitions, log_evidence)
        return UpwardResult(_Beliefs(beliefs), (offsets.sum(0) + log_scale).sum((1, 2)), log_message)

    block_transitions, block_log_scale = _reduce_blocks(semiring, node_transitions, log_evidence)
    block_transitions, end_evidence = (jnp.moveaxis(v, -1, 0) for v in (block_transitions, log_evidence[-1]))
    log_message, ends, end_log_scale = _scan_backward(
        _get_end_semiring(semiring), block_transitions, end_evidence
    )
    log_evidence = log_evidence.at[-1].set(jnp.moveaxis(jax.vmap(state_layout.stack)(ends), 0, -1))
    beliefs = _scan_backward(semiring, node_transitions, log_evidence)[1]

    log_scale = (offsets.sum(0) + block_log_scale).sum((1, 2)) + end_log_scale.sum(1)
    return UpwardResult(_Beliefs(beliefs, ends, block_transitions), log_scale, log_message[..., None])


def sweep_downward(
    chains: ChainLayout,
    semiring: Semiring,
    transitions: Staged,
    beliefs: Any,
    root_parent: Array,
    data: Staged,
    summarize: Summarize,
) -> Staged:
    """The forward sweep; the arguments are those of `upward_downward.sweep_downward`."""
    node_transitions = _neutralize_padding(chains, semiring, transitions)
    node_beliefs = beliefs[0]  # `_Beliefs.nodes`, or in sampling the only stage of uniform numbers
    entry = root_parent
    if semiring in (MAX_PRODUCT, ANCESTRAL_SAMPLING):
        if chains.is_blocked:
            entry = _find_entry_states(semiring, node_transitions, node_beliefs, root_parent[..., 0])
    else:
        if chains.is_blocked:
            entry = _find_entry_posteriors(_get_end_semiring(semiring), beliefs, root_parent[..., 0])
        entry = semiring.split(entry)

    def step(parent: PerState, inputs: Any) -> tuple[PerState, Any]:
        belief, transitions, data = inputs
        posterior, sum_pairs = semiring.downward_step(parent, belief, transitions)
        return posterior, summarize(data, StepPosterior(posterior, sum_pairs, 1.0))

    inputs = node_beliefs, node_transitions, data[0]
    if chains.is_blocked:
        return [lax.scan(step, entry, inputs)[1]]
    # These steps are small, so the summaries are cheaper afterwards, over all of them at once.
    parents = lax.scan(lambda parent, inputs: (step(parent, inputs)[0], parent), entry, inputs)[1]
    return [jax.vmap(step)(parents, inputs)[1]]


def _get_end_semiring(semiring: Semiring) -> Semiring:
    """The semiring for the blocks' last nodes, whose transitions are logarithms."""
    return semiring if semiring in (MAX_PRODUCT, LOG_POSTERIOR) else LOGARITHMIC


def _neutralize_padding(chains: ChainLayout, semiring: Semiring, transitions: Staged) -> Array:
    neutral = semiring.get_neutral_transition(transitions[0].shape[1])
    return jnp.where(chains.node_mask[:, None, None], transitions[0], neutral)


def _step_backward(
    semiring: Semiring, log_incoming: PerState, transitions: Array, log_evidence: Array
) -> tuple[PerState, tuple[Any, Array]]:
    belief, message, log_scale = semiring.upward_step(semiring.split(log_evidence), log_incoming, transitions)
    return jax.tree.map(semiring.log_product, message), (belief, log_scale)


def _scan_backward(semiring: Semiring, transitions: Array, log_evidence: Array) -> tuple[Array, Any, Array]:
    """Along the first axis, from its end: the first node's log-message, the beliefs and their log-scale."""
    log_message, (beliefs, log_scales) = lax.scan(
        lambda log_incoming, inputs: _step_backward(semiring, log_incoming, *inputs),
        semiring.split(jnp.zeros_like(log_evidence[0])),
        (transitions, log_evidence),
        reverse=True,
    )
    return state_layout.stack(log_message), beliefs, log_scales.sum(0)


def _reduce_blocks(semiring: Semiring, transitions: Array, log_evidence: Array) -> tuple[Array, Array]:
    """Each block's log-transitions, without its last node's evidence, and the log-scale taken from them."""

    def step(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, None]:
        log_messages, offsets, log_scale = carry
        log_messages, (_, scales) = jax.vmap(lambda m: _step_backward(semiring, m, *inputs))(log_messages)
        common = lax.stop_gradient(state_layout.maximum(offsets + scales))
        return (log_messages, offsets + scales - common[None], log_scale + common), None

    # One copy of the recursion for each state of the last node.
    zeros = jnp.zeros_like(log_evidence[0])
    columns = jnp.broadcast_to(
        semiring.log_product(transitions[-1].swapaxes(0, 1)), (len(zeros), *zeros.shape)
    )
    start = jax.vmap(semiring.split)(columns), zeros, zeros[0]
    (log_messages, offsets, log_scale), _ = lax.scan(
        step, start, (transitions[:-1], log_evidence[:-1]), reverse=True
    )
    return jax.vmap(state_layout.stack, out_axes=1)(log_messages) + offsets[None], log_scale


def _find_entry_posteriors(
    semiring: Semiring, beliefs: _Beliefs, root_parent: Array
) -> Float[Array, "states batch bands blocks"]:
    """The posterior of the node before each block."""

    def step(parent: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        return semiring.downward_step(parent, *inputs)[0], parent

    return jnp.moveaxis(
        lax.scan(step, root_parent, (beliefs.block_ends, beliefs.block_transitions))[1], 0, -1
    )


def _find_entry_states(semiring: Semiring, transitions: Array, beliefs: Any, root_parent: Array) -> Array:
    """The state of the node before each block, from the state that each block ends in after every entry."""
    shape = jax.tree.leaves(beliefs)[0].shape[-3:]

    def find_exit_state(entry: Array) -> Array:
        start = jnp.full(shape, entry)
        return lax.scan(lambda state, x: semiring.downward_step(state, *x), start, (beliefs, transitions))[0]

    exits = jnp.moveaxis(
        jax.vmap(find_exit_state)(jnp.arange(transitions.shape[1], dtype=root_parent.dtype)), -1, 0
    )
    entries = lax.scan(lambda state, exits: (lax.select_n(state, *exits), state), root_parent, exits)[1]
    return jnp.moveaxis(entries, 0, -1)
