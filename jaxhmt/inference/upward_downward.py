"""The upward-downward algorithm: equations 16 to 24 of Crouse, Nowak and Baraniuk (1998). Read this first.

Node `i` has a coefficient `w_i`, a hidden state `S_i` and a parent `p(i)`; `T_i` is the subtree beneath it.

    name          paper                                                            equation
    evidence      g(w_i; m), the density of w_i in state m                         25
    transitions   epsilon[k, m] = P(S_i = m | S_p(i) = k), with the parent first
    belief        beta_i(m)      = f(T_i | S_i = m)                                16
    message       beta_i,p(i)(k) = f(T_i | S_p(i) = k)                             17
    posterior     P(S_i = m | all w)                                               23
    pairs         P(S_p(i) = k, S_i = m | all w)                                   24

The paper's alpha and beta underflow on a large tree, so two things differ, and neither changes a result:

- Each belief is divided by its largest entry. The logarithms of those scales add up to the log-likelihood.
- The posterior goes down in place of alpha (19), since posterior = alpha * beta / f(w) by (20) and (22).

A root has a transition matrix too, whose rows all equal the initial distribution.

The functions of `state_layout` act on the state axis, at all the nodes of a level at once. `semirings` has
the variants of the two steps: in logarithms, for Viterbi's algorithm, for sampling, and a faster upward step
for exactly two states, which divides the belief by its first entry instead.
"""

from typing import Any

from jax import Array

from jaxhmt.inference import state_layout
from jaxhmt.inference.graph import (
    Evidence,
    Semiring,
    Staged,
    StepPosterior,
    Summarize,
    SumPairs,
    UpwardResult,
)
from jaxhmt.inference.state_layout import PerState, Transitions
from jaxhmt.inference.tree_layout import Level, TreeLayout


def upward_step(
    log_evidence: PerState, log_child_messages: PerState, transitions: Transitions
) -> tuple[PerState, PerState, Array]:
    """A node's belief, its message to its parent, and the logarithm of the scale that was divided out.

        beta_i(m) = g(w_i; m) * product over children c of beta_c,i(m)             (16)

    The factors are added as logarithms, so that neither depth nor the number of children can underflow.
    """
    log_belief = state_layout.add(log_evidence, log_child_messages)
    belief, log_scale = state_layout.rescale_exp(log_belief)
    return belief, compute_message(belief, transitions), log_scale


def compute_message(belief: PerState, transitions: Transitions) -> PerState:
    """The likelihood of a node's subtree in each state of its parent.

    beta_i,p(i)(k) = sum_m epsilon[k, m] * beta_i(m)                               (17)
    """
    return state_layout.matvec(transitions, belief)


def downward_step(
    parent_posterior: PerState, belief: PerState, transitions: Transitions
) -> tuple[PerState, SumPairs]:
    """A node's posterior, and a function that sums the posteriors of parent-child pairs.

    Dividing the parent's posterior by this node's message removes this subtree's evidence from it:

        outside(k)   = alpha_p(i)(k) * beta_p(i)\\i(k) / f(w)                       (18, 19)
                     = posterior_p(i)(k) / beta_i,p(i)(k)
        pairs(k, m)  = outside(k) * epsilon[k, m] * beta_i(m)                      (21, 24)
        posterior(m) = sum_k pairs(k, m)                                           (20, 23)

    The scale of the belief cancels between the first line and the second.
    """
    outside = state_layout.divide(parent_posterior, compute_message(belief, transitions))
    posterior = state_layout.multiply(state_layout.vecmat(outside, transitions), belief)

    def sum_pairs(shape: tuple[int, ...]) -> Transitions:
        """`pairs`, summed over the node axes where `shape` is 1: EM needs only the sums over tied nodes."""
        return transitions * state_layout.sum_outer_products(outside, belief, shape)

    return posterior, sum_pairs


def sweep_upward(
    tree: TreeLayout, semiring: Semiring, transitions: Staged, data: Staged, compute_evidence: Evidence
) -> UpwardResult:
    """`upward_step` on every level, from the leaves to the roots.

    The roots' message is the likelihood of their tree, so with the scales put back,

        log f(w) = log sum_m p(S_1 = m) * beta_1(m) = log_root_message + log_scale (22)
    """

    def visit(
        level: Level, log_evidence: PerState, log_child_messages: PerState, transitions: Transitions
    ) -> tuple[PerState, Any, Array]:
        belief, message, log_scale = semiring.upward_step(log_evidence, log_child_messages, transitions)
        return level.log_product_over_siblings(message), belief, level.sum_over_nodes(log_scale)

    beliefs, log_scale = tree.scan_upward(visit, semiring, transitions, data, compute_evidence)
    root_message = semiring.compute_message(tree.get_roots(beliefs), tree.get_roots(transitions))
    return UpwardResult(beliefs, log_scale, semiring.log_product(tree.unpack_roots(root_message)))


def sweep_downward(
    tree: TreeLayout,
    semiring: Semiring,
    transitions: Staged,
    beliefs: Staged,
    root_parent: Array,
    data: Staged,
    summarize: Summarize,
) -> Staged:
    """`downward_step` on every level, from the roots to the leaves.

    Args:
        root_parent: The posterior of the roots' parent. Any distribution serves where they have none.
        summarize: Reduces each level's data and posteriors to what the caller needs, such as EM's sums.

    Returns:
        The summaries of each stage of levels.
    """

    def visit(
        level: Level, coarser_posterior: PerState, belief: Any, transitions: Transitions, data: Any
    ) -> tuple[PerState, Any]:
        parent_posterior = level.repeat_for_children(coarser_posterior)
        posterior, sum_pairs = semiring.downward_step(parent_posterior, belief, transitions)
        return posterior, summarize(data, StepPosterior(posterior, sum_pairs, level.shift_fraction))

    return tree.scan_downward(visit, semiring, root_parent, beliefs, transitions, data)
