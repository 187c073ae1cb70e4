"""The trained estimator: a small network from a channel's features to its kind of noise and its spectrum.

There is one for each number of space axes. `experiments/noise_estimator` trains them on simulated noise.
"""

from functools import cache
from importlib import resources
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxhmt.noise.features import Features

# The frequencies along each axis, in cycles per sample, at which the network gives the log-power.
KNOTS = {
    1: np.r_[0, 2 ** np.arange(-9, -5, 0.5), 2 ** np.linspace(-5, -1, 17)],
    2: np.array([0, 1, 2, 4, 6, 8, 12, 16, 24, 32]) / 64,
    3: np.array([0, 1, 2, 4, 8]) / 16,
}


class Weights(NamedTuple):
    """Each matrix has its bias as its last row."""

    scale_layer: Float[Array, "statistics width"]  # shared by the scales
    input_layer: Float[Array, "inputs hidden"]
    hidden_layers: Float[Array, "layers hidden_and_bias hidden"]
    output_layer: Float[Array, "hidden_and_bias outputs"]
    affinities: Float[
        Array, "knots bands"
    ]  # the log-weight of each band's floor at each knot; it has no bias


class Prediction(NamedTuple):
    """The network's output. A benefit is the expected fall in the mean absolute error of the log-variance."""

    colour_logit: Array  # the log-odds that there is coloured noise beneath a foreground
    line_benefit: Array  # of `Measurements.line` over a constant variance
    local_benefit: Array  # of `Measurements.local_variance`
    log_level_ratio: Array  # if the noise is white, its level over `Measurements.level`
    log_error: Array  # the logarithm of the mean absolute error of `log_power`
    log_power: Array  # if the noise is coloured, at `KNOTS`, relative to `Measurements.log_unit`


@cache
def load_weights(ndim: int) -> Weights:
    """The shipped weights, which are stored as float16."""
    with resources.files(__package__).joinpath("estimators.npz").open("rb") as file, np.load(file) as arrays:
        return Weights(*(arrays[f"{ndim}.{name}"].astype(np.float32) for name in Weights._fields))


def predict_noise(weights: Weights, features: Features, ndim: int) -> Prediction:
    """A residual perceptron on the features of one channel."""

    def apply_layer(matrix: Array, *inputs: Array) -> Array:
        values, matrix = jnp.concatenate(inputs), jnp.asarray(matrix, features.summary.dtype)
        return jnp.matmul(values, matrix[:-1], precision="highest") + matrix[-1]

    scales = jax.nn.silu(jax.vmap(apply_layer, (None, 0))(weights.scale_layer, features.scales))
    hidden = apply_layer(weights.input_layer, scales.ravel(), features.floors / 4, features.summary)
    for matrix in weights.hidden_layers:
        hidden += apply_layer(matrix, jax.nn.silu(hidden))
    outputs = apply_layer(weights.output_layer, jax.nn.silu(hidden))
    boundaries = np.cumsum([len(Prediction._fields) - 1, len(features.floors), len(features.floors)]).tolist()
    scalars, reliabilities, corrections, residuals = jnp.split(outputs, boundaries)
    # The spectrum is a weighted mean of the floors that the network trusts, so that it keeps their precision.
    reliabilities = jnp.where(features.floors == 0, -30, 4 * reliabilities)
    attention = jax.nn.softmax(8 * jnp.asarray(weights.affinities, hidden.dtype) + reliabilities[None])
    log_power = jnp.matmul(attention, features.floors + corrections, precision="highest") + residuals
    return Prediction(*scalars, log_power=log_power.reshape((len(KNOTS[ndim]),) * ndim))
