"""The statistics rule: ridge regression on the features, tuned by exact leave-one-out errors."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.recognition.features import FeatureGroups

# One regression is fitted for each row, which gives each group's relative part of the total variance.
GROUP_WEIGHTS = (
    FeatureGroups(transitions=3, moments=2, magnitudes=1, occupancy=1, samples=0.2),
    FeatureGroups(transitions=1, moments=1, magnitudes=3, occupancy=0, samples=0),
    FeatureGroups(transitions=0, moments=0, magnitudes=0, occupancy=1, samples=0),
    FeatureGroups(transitions=0, moments=0, magnitudes=0, occupancy=0, samples=1),
)
PENALTIES = np.logspace(-2.5, 2, 10)
MAX_STANDARD_SCORE = 6
# Added to each feature's standard deviation, so that a nearly constant feature is not amplified.
RELATIVE_STD_OFFSET, ABSOLUTE_STD_OFFSET = 0.01, 1e-4

_matmul = partial(jnp.matmul, precision="highest")


class Readout(NamedTuple):
    """A linear map from standardized features to a score for each class."""

    centre: Float[Array, " features"]
    scale: Float[Array, " features"]
    weights: Float[Array, "features classes"]
    bias: Float[Array, " classes"]


def apply_readout(readout: Readout, groups: FeatureGroups[Array]) -> Float[Array, "examples classes"]:
    """The class scores, under equal priors."""
    return _matmul(_standardize(groups, readout.centre, readout.scale), readout.weights) + readout.bias[None]


def _standardize(groups: FeatureGroups[Array], centre: Array, scale: Array) -> Array:
    features = (jnp.concatenate(groups, 1) - centre[None]) / scale[None]
    return jnp.clip(features, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def fit_readout(
    groups: FeatureGroups[Array], one_hot: Float[Array, "examples classes"]
) -> tuple[Readout, Float[Array, "examples classes"]]:
    """The readout that predicts the labels `one_hot`, and each example's leave-one-out scores."""
    centre, stds = jnp.concatenate([group.mean(0) for group in groups]), [group.std(0) for group in groups]
    scale = jnp.concatenate([std + RELATIVE_STD_OFFSET * std.mean() + ABSOLUTE_STD_OFFSET for std in stds])
    features = _standardize(groups, centre, scale)

    # Each class has the same total weight, so that the priors can be added afterwards.
    weights = (one_hot / jnp.maximum(one_hot.sum(0, keepdims=True), 1)).sum(1, keepdims=True)
    weights /= weights.mean()
    feature_mean, target_mean = ((weights * values).mean(0, keepdims=True) for values in (features, one_hot))
    targets = jnp.sqrt(weights) * (one_hot - target_mean)

    def solve(column_scales: Array) -> tuple[Array, Array, Array]:
        design = jnp.sqrt(weights) * (features - feature_mean) * column_scales[None]
        is_wide = design.shape[1] >= len(design)
        values, vectors = jnp.linalg.eigh(_matmul(design, design.T) if is_wide else _matmul(design.T, design))
        values = jnp.maximum(values, 0)
        components = vectors * jnp.sqrt(values)[None] if is_wide else _matmul(design, vectors)
        projected = _matmul(components.T, targets)

        def evaluate_penalty(penalty: Array) -> tuple[Array, Array, Array]:
            gains = 1 / (values + penalty)[:, None]
            residuals = targets - _matmul(components, gains * projected)
            leverage = _matmul(jnp.square(components), gains) + weights / len(design)
            held_out_residuals = residuals / jnp.maximum(1 - leverage, 1e-6)
            return jnp.square(held_out_residuals).sum(), residuals / penalty, held_out_residuals

        results = lax.map(evaluate_penalty, jnp.asarray(PENALTIES, one_hot.dtype))
        error, dual, held_out_residuals = (result[results[0].argmin()] for result in results)
        held_out_scores = one_hot - held_out_residuals / jnp.sqrt(weights)
        return error, column_scales[:, None] * _matmul(design.T, dual), held_out_scores

    sizes = np.array([group.shape[1] for group in groups])
    column_scales = np.sqrt([np.repeat(np.divide(row, sum(row) * sizes), sizes) for row in GROUP_WEIGHTS])
    errors, *solutions = lax.map(solve, jnp.asarray(column_scales, one_hot.dtype))
    # Bayesian model averaging over the regressions, for Gaussian errors of unknown variance.
    posterior = jax.nn.softmax(-len(one_hot) / 2 * jnp.log(errors + 1e-12))
    matrix, held_out_scores = ((posterior[:, None, None] * solution).sum(0) for solution in solutions)
    return Readout(centre, scale, matrix, (target_mean - _matmul(feature_mean, matrix))[0]), held_out_scores
