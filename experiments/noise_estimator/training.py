"""Fitting the network's weights to a dataset."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.noise_estimator.dataset import Targets
from jaxhmt.noise import blocks
from jaxhmt.noise.assessment import MIN_BENEFIT
from jaxhmt.noise.features import Features
from jaxhmt.noise.network import KNOTS, Prediction, Weights, predict_noise

SCALE_WIDTH, HIDDEN_WIDTH, HIDDEN_LAYER_COUNT = {1: 40, 2: 48, 3: 32}, {1: 160, 2: 128, 3: 64}, 3
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 256, 4e-3, {1: 0.2, 2: 0.4, 3: 1.0}
VALIDATION_FRACTION = 0.04
# Quantiles of the posterior. An uncertain white level lies under a signal that fills the spectrum, which a
# high estimate would remove. Under a foreground, a low estimate costs more: the rest is taken for signal.
LEVEL_QUANTILE, POWER_QUANTILE = 0.35, 0.65
DETECTOR_WEIGHT = 3  # photon noise is commoner in practice than texture that rises with the signal as it does


def initialize_weights(rng: np.random.Generator, features: Features, ndim: int) -> Weights:
    (_, scale_count, statistic_count), floor_count = features.scales.shape, features.floors.shape[1]
    width, hidden = SCALE_WIDTH[ndim], HIDDEN_WIDTH[ndim]

    def draw_matrix(*shape: int, std: float = 1) -> np.ndarray:
        return np.float32(rng.normal(0, std / shape[-2] ** 0.5, shape))

    return Weights(
        draw_matrix(statistic_count + 1, width),
        draw_matrix(scale_count * width + floor_count + features.summary.shape[1] + 1, hidden),
        draw_matrix(HIDDEN_LAYER_COUNT, hidden + 1, hidden, std=0.5),
        draw_matrix(
            hidden + 1, len(Prediction._fields) - 1 + 2 * floor_count + len(KNOTS[ndim]) ** ndim, std=0.1
        ),
        initialize_affinities(ndim),
    )


def initialize_affinities(ndim: int) -> np.ndarray:
    """Each knot starts with the bands that are nearest in log-frequency."""
    side, scale_count, edges = blocks.CONFIGS[ndim]
    centres = np.array(list(product(np.convolve(edges, [0.5, 0.5], "valid") - 0.5, repeat=ndim)))[1:] / (
        2 * side
    )
    bands, knots = (
        np.concatenate([centres / 2**scale for scale in range(scale_count)] * 2),
        np.array(list(product(KNOTS[ndim], repeat=ndim))),
    )
    distances = np.linalg.norm(knots[:, None] - bands, axis=2) / (
        np.linalg.norm(knots, axis=1)[:, None] + np.linalg.norm(bands, axis=1)
    )
    return np.float32(-1.5 * distances)


def permute_axes(features: Features, targets: Targets, order: np.ndarray) -> tuple[Features, Targets]:
    """The batch of the same examples with their space axes in another `order`."""
    band_count = len(blocks.CONFIGS[len(order)].band_edges) - 1
    bands = (
        np.arange(band_count ** len(order)).reshape((band_count,) * len(order)).transpose(order).ravel()[1:]
        - 1
    )

    def permute_bands(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], -1, len(bands))[..., bands].reshape(values.shape)

    scales = np.concatenate([features.scales[..., :1], permute_bands(features.scales[..., 1:])], -1)
    features = features._replace(scales=scales, floors=permute_bands(features.floors))
    return features, targets._replace(log_power=targets.log_power.transpose(0, *order + 1))


def compute_pinball_loss(excess: jax.Array, quantile: float) -> jax.Array:
    """The loss whose minimum is that quantile of the target. For the median, it is the absolute error."""
    return 2 * jnp.maximum((1 - quantile) * excess, -quantile * excess)


def compute_losses(weights: Weights, features: Features, targets: Targets, ndim: int) -> dict[str, jax.Array]:
    """Each output's mean loss."""
    features, targets = jax.tree.map(jnp.float32, (features, targets))
    predicted = jax.vmap(partial(predict_noise, weights, ndim=ndim))(features)
    error = compute_pinball_loss(predicted.log_power - targets.log_power, POWER_QUANTILE).mean(
        range(1, ndim + 1)
    )
    relative_error = jax.lax.stop_gradient(error) * jnp.exp(-predicted.log_error)
    level_error = compute_pinball_loss(predicted.log_level_ratio - targets.log_level_ratio, LEVEL_QUANTILE)
    line_weight = jnp.where(targets.line_benefit > MIN_BENEFIT, DETECTOR_WEIGHT, 1)
    losses = {
        "colour": optax.sigmoid_binary_cross_entropy(predicted.colour_logit, targets.is_coloured),
        "line": 3 * line_weight * jnp.square(predicted.line_benefit - targets.line_benefit),
        "local": 4 * jnp.square(predicted.local_benefit - targets.local_benefit),
        "level": level_error * (1.5 - 1.3 * targets.is_coloured),
        "power": 2.5 * targets.power_weight * jnp.sqrt(error + 0.2),
        "error": 0.1 * targets.power_weight * (relative_error + predicted.log_error),
    }
    return jax.tree.map(jnp.mean, losses)


def train_weights(features: Features, targets: Targets, ndim: int, step_count: int) -> Weights:
    """Muon with a linear decay. It prints the losses on training and on held-out examples."""
    rng = np.random.default_rng(0)
    validation, training = np.split(
        rng.permutation(len(features.floors)), [int(VALIDATION_FRACTION * len(features.floors))]
    )
    weights = initialize_weights(rng, features, ndim)
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, step_count // 50, step_count)
    matrices = Weights(
        *(optax.contrib.MuonDimensionNumbers(w.ndim - 2, w.ndim - 1) for w in weights)
    )._replace(affinities=None)
    optimizer = optax.contrib.muon(
        schedule,
        weight_decay=WEIGHT_DECAY[ndim],
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda _: matrices,
    )

    def select_rows(rows: np.ndarray) -> tuple[Features, Targets]:
        return jax.tree.map(lambda leaf: leaf[rows], (features, targets))

    @jax.jit
    def run_step(weights: Weights, opt_state: optax.OptState, batch: tuple) -> tuple[Weights, optax.OptState]:
        gradient = jax.grad(lambda weights: sum(compute_losses(weights, *batch, ndim).values()))(weights)
        updates, opt_state = optimizer.update(gradient, opt_state, weights)
        return optax.apply_updates(weights, updates), opt_state

    opt_state = optimizer.init(weights)
    for _ in range(step_count):
        weights, opt_state = run_step(
            weights,
            opt_state,
            permute_axes(*select_rows(rng.choice(training, BATCH_SIZE)), rng.permutation(ndim)),
        )
    for name, rows in (("training", training[: len(validation)]), ("held out", validation)):
        losses = compute_losses(weights, *select_rows(rows), ndim)
        print(
            f"ndim={ndim}, {name}:",
            ", ".join(f"{key} {value:.3f}" for key, value in losses.items()),
            flush=True,
        )
    return weights
