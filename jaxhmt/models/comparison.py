"""Comparing models: with each other, and on data."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt._utils.arrays import safe_log
from jaxhmt._utils.batching import map_samples
from jaxhmt.inference.semirings import SCALED, select_sum_product
from jaxhmt.models.data_scale import count_coefficients
from jaxhmt.models.emissions.family import Emission, get_family, get_fields
from jaxhmt.models.inputs import SweepConfig, require_decimated
from jaxhmt.models.params import Params, check_compatible
from jaxhmt.models.queries import log_likelihood
from jaxhmt.models.sampling import sample
from jaxhmt.models.statistics import compute_prior_counts
from jaxhmt.wavelets.pyramid import Pyramid, get_first_observation


class DivergenceEstimate(NamedTuple):
    """A Monte Carlo estimate of a divergence and its standard error, both in nats."""

    value: Float[Array, ""]
    standard_error: Float[Array, ""]


def kl_bound(p: Params, q: Params, like: Pyramid) -> Float[Array, ""]:
    """An upper bound on the Kullback-Leibler divergence from `p` to `q`, in nats for one observation.

    It is the exact divergence between the joint distributions of states and coefficients. It can be many
    times the divergence of the coefficients alone, even between two fits of similar data, since different
    hidden states can explain the same coefficients; `estimate_kl_divergence` measures that one. `like` gives
    the size of an observation; its values, mask and batch axes play no part.
    """
    (p, like), (q, _) = check_compatible(p, like, "like"), check_compatible(q, like, "like")
    shapes = [
        (m.structure._replace(model=m.structure.model == "chain"), type(m.emission), m.state_count)
        for m in (p, q)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            "kl_bound needs two models of one graph, tying, emission family and number of states"
        )
    labels = p.labels, q.labels
    if not validation.is_traced(labels) and not jax.tree.all(jax.tree.map(np.array_equal, *labels)):
        raise ValueError("kl_bound needs two models with the same tying labels")
    semiring = select_sum_product(p.probabilities, p.initial.dtype)
    return _compute_kl_bound(p, q, like, config=SweepConfig(semiring))


def estimate_kl_divergence(
    key: Array, p: Params, q: Params, like: Pyramid, *, sample_count: int = 256
) -> DivergenceEstimate:
    """The Kullback-Leibler divergence from `p` to `q`, in nats for one observation, by Monte Carlo.

    It is the mean of `log p(w) - log q(w)` over coefficients `w` drawn from `p`. The models may differ in
    graph, tying, emission and number of states. `like` is as in `kl_bound`, and must be decimated.

    Args:
        sample_count: The number of draws; the standard error falls with its square root.
    """
    (p, like), (q, _) = check_compatible(p, like, "like"), check_compatible(q, like, "like")
    require_decimated("estimate_kl_divergence", like)
    if (p.scaling is None) != (q.scaling is None):
        raise ValueError("p and q must both model the scaling coefficients, or neither")
    validation.require_key(key)
    return _estimate_kl_divergence(
        key, p, q, like, sample_count=validation.require_count("sample_count", sample_count, 2)
    )


def held_out_score(params: Params, coeffs: Pyramid) -> Float[Array, ""]:
    """The log-likelihood of data that the fit has not seen, in nats per coefficient; higher is better."""
    params, coeffs = check_compatible(params, coeffs)
    return log_likelihood(params, coeffs).sum() / _count_modelled_coefficients(params, coeffs)


def bic(params: Params, coeffs: Pyramid) -> Float[Array, ""]:
    """The Bayesian information criterion on the training data; lower is better.

    It is `parameter_count * log(coefficients) - 2 * log_likelihood`, counting observed coefficients.
    """
    params, coeffs = check_compatible(params, coeffs)
    log_count = jnp.log(_count_modelled_coefficients(params, coeffs))
    penalty = parameter_count(params, coeffs).astype(params.initial.dtype) * log_count
    return penalty - 2 * log_likelihood(params, coeffs).sum()


def parameter_count(params: Params, like: Pyramid) -> Array:
    """How many free parameters coefficients shaped as `like` use. A zero probability is not free."""
    return _count_parameters(*check_compatible(params, like, "like"))


def compute_part_divergences(p: Params, q: Params) -> list[Array]:
    """The divergence of each row of `initial`, `transitions` and `emission`, then of the scaling model's."""

    def compute_categorical(p: Array, q: Array) -> Array:
        return _multiply_where_nonzero(p, safe_log(p) - safe_log(q)).sum(-1)

    parts = [*map(compute_categorical, p.probabilities, q.probabilities)]
    parts.append(get_family(p.emission).divergence(p.emission, q.emission))
    if p.scaling is not None and q.scaling is not None:
        parts.append(compute_categorical(p.scaling.initial, q.scaling.initial))
        parts.append(get_family(p.scaling.emission).divergence(p.scaling.emission, q.scaling.emission))
    return parts


def _multiply_where_nonzero(weights: Array, values: Array) -> Array:
    """The product, where a weight of zero cancels even an infinite value."""
    return weights * jnp.where(weights == 0, 0, values)


def _count_modelled_coefficients(params: Params, coeffs: Pyramid) -> Array:
    count = count_coefficients(coeffs)
    if params.scaling is None or coeffs.approx is None:
        return count
    shift_fraction = 1 if coeffs.decimated else 2.0 ** (-len(coeffs.details) * coeffs.ndim)
    return count + coeffs.approx.size * shift_fraction


@compilation.jit
@sharding.run_on_any_mesh()
def _compute_kl_bound(p: Params, q: Params, like: Pyramid, *, config: SweepConfig) -> Array:
    counts = compute_prior_counts(p, like, config)
    weights = [counts.initial.sum(-1), counts.transitions.sum(-1), counts.emission.counts]
    if counts.scaling is not None:
        weights += [counts.scaling.counts.sum(), counts.scaling.counts]
    parts = zip(weights, compute_part_divergences(p, q), strict=True)
    total = jnp.stack([_multiply_where_nonzero(*part).sum() for part in parts]).sum()
    if p.labels is None or q.labels is None:
        return total
    return jnp.where(
        jnp.stack([(a == b).all() for a, b in zip(p.labels, q.labels, strict=True)]).all(), total, jnp.nan
    )


@compilation.jit
@sharding.run_on_any_mesh()
def _estimate_kl_divergence(
    key: Array, p: Params, q: Params, like: Pyramid, *, sample_count: int
) -> DivergenceEstimate:
    observation = get_first_observation(like)

    def draw_log_ratio(key: Array) -> Array:
        coeffs = sample(key, p, observation).coeffs
        return log_likelihood(p, coeffs) - log_likelihood(q, coeffs)

    log_ratios = map_samples(draw_log_ratio, key, sample_count, sum(v.size for v in observation.details))
    return DivergenceEstimate(log_ratios.mean(), log_ratios.std(ddof=1) / sample_count**0.5)


@compilation.jit
@sharding.run_on_any_mesh()
def _count_parameters(params: Params, like: Pyramid) -> Array:
    # Under uniform transitions every parameter that the graph uses at all has a positive count.
    initial, transitions = (jnp.full_like(table, 1 / params.state_count) for table in params.probabilities)
    counts = compute_prior_counts(
        replace(params, initial=initial, transitions=transitions), like, SweepConfig(SCALED)
    )

    def count_free(table: Array, used: Array) -> Array:
        return jnp.where(used.sum(-1) > 0, (table > 0).sum(-1) - 1, 0)

    def count_per_state(emission: Emission, states: int) -> int:
        sizes = {
            name: sum(leaf.size for leaf in jax.tree.leaves(part)) // states
            for name, part in get_fields(emission).items()
        }
        if "covariances" in sizes:  # symmetric
            sizes["covariances"] = (sizes["covariances"] + (params.structure.features or 0)) // 2
        return sum(sizes.values())

    node_counts, rows = counts.emission.counts, params.structure.free_parents
    total = (
        count_free(params.initial, counts.initial).sum()
        + count_free(params.transitions, counts.transitions)[..., rows].sum()
    )
    total += (node_counts > 0).sum() * count_per_state(params.emission, node_counts.size)
    if params.scaling is not None:
        total += params.state_count * (1 + count_per_state(params.scaling.emission, params.state_count)) - 1
    return total
