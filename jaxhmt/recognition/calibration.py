"""Class probabilities from the scores of one or two rules, weighted by their fit to held-out labels."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import compilation
from jaxhmt.recognition.features import FeatureGroups
from jaxhmt.recognition.labels import ClassIndices
from jaxhmt.recognition.ridge import Readout, apply_readout, fit_readout

WEIGHT_GRID = np.geomspace(0.1, 30, 24)  # a rule's log-odds at a typical margin, unless it is unused
LABEL_SMOOTHING = 0.25  # pseudo-examples with random labels, which keep the weights finite on separable data
LIKELIHOOD_RULE_LOG_ODDS = 2.0  # the prior favours that rule alone, which has far fewer parameters
MIN_MARGIN = 1e-6  # keeps the logarithm of a tie finite
MIN_LOG_PRIOR = -1e30  # an infinite score would give NaN when it is multiplied by a weight
EMPIRICAL_PRIOR = -1  # in `priors`, selects the training frequencies without compiling another program


class Decision(NamedTuple):
    """The fields of `Classifier` that map log-likelihoods and features to probabilities."""

    log_priors: Float[Array, " classes"]
    weights: Float[Array, " rules"]
    margins: Float[Array, " rules"]
    readout: Readout | None


@compilation.jit
def apply_decision(
    decision: Decision, log_likelihoods: Array | None, groups: FeatureGroups[Array] | None
) -> Float[Array, "examples classes"]:
    """The log-probabilities. The input of a rule that is absent, or has a weight of zero, may be None."""
    readout = decision.readout
    rules = [log_likelihoods, None if groups is None or readout is None else apply_readout(readout, groups)]
    if len(decision.weights) == 2:
        rules = [jnp.zeros_like(jax.tree.leaves(rules)[0]) if scores is None else scores for scores in rules]
    scores, offset = _stack_scores(rules, decision.log_priors)
    evidence = _compress_scores(scores, decision.margins)
    return jax.nn.log_softmax(offset[None] + (decision.weights[:, None, None] * evidence).sum(0))


@compilation.jit
def fit_decision(
    log_likelihoods: Array | None,
    groups: FeatureGroups[Array] | None,
    indices: ClassIndices,
    priors: Float[Array, " classes"],
) -> Decision:
    """The decision for the training examples' cross-validated `log_likelihoods` and features."""
    log_likelihoods, groups = lax.stop_gradient((log_likelihoods, groups))
    one_hot = jax.nn.one_hot(indices, len(priors), dtype=priors.dtype)
    readout, ridge_scores = (None, None) if groups is None else fit_readout(groups, one_hot)
    frequencies = one_hot.mean(0)
    scores, offset = _stack_scores([log_likelihoods, ridge_scores], jnp.log(frequencies))
    top_two = lax.top_k(scores, 2)[0]
    margins = top_two[..., 0] - top_two[..., 1]
    margins = jnp.exp(jnp.log(jnp.where(jnp.isinf(margins), 1, margins) + MIN_MARGIN).mean(1))
    weights = _fit_weights(_compress_scores(scores, margins), offset, one_hot)
    weights = jnp.where((indices >= 0).all(), weights, jnp.nan)  # a traced label may be unknown
    priors = jnp.where(priors == EMPIRICAL_PRIOR, frequencies, priors * (frequencies > 0))
    return Decision(jnp.log(priors / priors.sum()), weights, margins, readout)


def _stack_scores(rules: Sequence[Array | None], log_priors: Array) -> tuple[Array, Array]:
    """The scores of the likelihood and statistics rules, if present; and the offset after their weighting."""
    scores = jnp.stack(jax.tree.leaves(rules))
    if rules[1] is not None:
        return scores, log_priors
    # Alone, Bayes' rule is tempered together with its priors, which leaves its decisions unchanged.
    offset = jnp.where(jnp.isinf(log_priors), log_priors, 0)
    return scores + jnp.maximum(log_priors, MIN_LOG_PRIOR)[None, None], offset


def _compress_scores(scores: Float[Array, "rules examples classes"], margins: Array) -> Array:
    """Scores relative to the best, in margins. Large differences grow only logarithmically."""
    return jnp.arcsinh((scores - scores.max(2, keepdims=True)) / margins[:, None, None])


def _fit_weights(
    evidence: Float[Array, "rules examples classes"],
    offset: Float[Array, " classes"],
    one_hot: Float[Array, "examples classes"],
) -> Float[Array, " rules"]:
    """The weights in `softmax(offset + sum(weight * evidence))`, by Bayes' rule on a grid.

    The subset of rules with the highest marginal likelihood is selected, and the others get exactly zero.
    Within that subset the weights are posterior means, which stay finite where a maximum would diverge.
    """
    rule_count, dtype, class_sizes = len(evidence), one_hot.dtype, one_hot.sum(0, keepdims=True)
    grid = np.array(list(product([0, *WEIGHT_GRID], repeat=rule_count))[1:])
    subsets = (grid > 0) @ 2 ** np.arange(rule_count)
    log_prior = LIKELIHOOD_RULE_LOG_ODDS * (subsets == 1) - np.log(np.bincount(subsets)[subsets])
    log_prior = jnp.asarray(np.where(np.unique(subsets)[:, None] == subsets, log_prior, -np.inf), dtype)
    held_out = one_hot * (class_sizes > 1)  # the only example of a class cannot be held out
    targets = held_out + LABEL_SMOOTHING * held_out.sum(1, keepdims=True) * class_sizes / len(one_hot) ** 2

    def compute_log_likelihood(weights: Array) -> Array:
        logits = offset[None] + jnp.tensordot(weights, evidence, 1, precision="highest")
        return jnp.where(targets > 0, targets * jax.nn.log_softmax(logits), 0).sum()

    grid = jnp.asarray(grid, dtype)
    log_joint = log_prior + lax.map(compute_log_likelihood, grid)[None]
    # With one example of each class nothing can be validated, so every rule is kept.
    subset = jnp.where(held_out.any(), jax.nn.logsumexp(log_joint, 1).argmax(), -1)
    return (jax.nn.softmax(log_joint[subset])[:, None] * grid).sum(0)
