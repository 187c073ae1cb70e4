"""The features of simulated examples, and the targets of the network's outputs."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from scipy import fft

from experiments.generators.fields import Shape, list_frequencies
from experiments.noise_estimator.camera import take_photograph
from experiments.noise_estimator.examples import Example, draw_example, rises_above_noise
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.denoising.gaps import find_gaps, interpolate_gaps
from jaxhmt.noise import blocks
from jaxhmt.noise.assessment import MIN_ESTIMATED_POWER
from jaxhmt.noise.components import find_components
from jaxhmt.noise.exclusions import find_exclusions
from jaxhmt.noise.features import Features, measure_channel
from jaxhmt.noise.network import KNOTS

# Each shape's fraction of the examples.
SHAPES = {
    1: {(96,): 0.05, (256,): 0.13, (512,): 0.17, (1100,): 0.45, (3072,): 0.15, (9000,): 0.04, (40000,): 0.01},
    2: {(24, 28): 0.06, (56, 48): 0.25, (96, 104): 0.38, (160, 152): 0.23, (272, 264): 0.08},
    3: {(10, 36, 32): 0.3, (24, 20, 24): 0.4, (40, 40, 36): 0.25, (64, 68, 72): 0.05},
}
CAMERA_FRACTION = 0.27  # of the images


class Targets(NamedTuple):
    is_coloured: np.ndarray
    line_benefit: np.ndarray
    local_benefit: np.ndarray
    log_level_ratio: np.ndarray
    log_power: np.ndarray
    power_weight: np.ndarray  # of `log_power` in the loss


def load_photographs(directory: Path) -> list[np.ndarray]:
    """Every image under `directory`, as RGB."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix in Image.registered_extensions())
    return [np.float32(Image.open(path).convert("RGB")) for path in paths]


def build_dataset(
    ndim: int, count: int, seed: int, photographs: list[np.ndarray]
) -> tuple[Features, Targets]:
    rng, rows = np.random.default_rng(seed), []
    for shape, fraction in SHAPES[ndim].items():
        hats = _build_hats(shape)
        for _ in range(round(fraction * count)):
            if ndim == 2 and rng.random() < CAMERA_FRACTION:
                example, features, *measured = _measure_photograph(
                    rng, *take_photograph(rng, shape, photographs)
                )
            else:
                example = draw_example(rng, shape, photographs)
                features, *measured = jax.device_get(
                    _measure_example(example.x, np.float32(example.variance))
                )
            row = features, _compute_targets(example, hats, *measured)
            if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(row)):
                rows.append(row)
    return jax.tree.map(lambda *leaves: np.float16(leaves), *rows)


@jax.jit
def _measure_example(x: jax.Array, variance: jax.Array) -> tuple:
    """The features; the log-unit and the white level in the units of `x`; and the benefit of each fit."""
    normalization, gaps = estimate_normalization(x), find_gaps(x[None], may_have_gaps=True)
    x = interpolate_gaps(normalization.apply(x)[None], gaps)[0]
    exclusions = find_exclusions(x, gaps.mask[0], jnp.ones(x.shape, bool))
    measured, finest = (
        measure_channel(x, exclusions),
        blocks.select_finest(blocks.measure_blocks(x, exclusions), x.shape),
    )
    hop = blocks.CONFIGS[x.ndim].side // 2
    log_variance = jnp.log(variance[tuple(slice(hop, hop * (n + 1), hop) for n in finest.mean.shape)])
    average = partial(jnp.average, weights=finest.weight)

    def compute_error(fitted: jax.Array | float) -> jax.Array:
        errors = jnp.log(fitted) - log_variance
        return average(jnp.abs(errors - average(errors)))

    fits = measured.line.evaluate(finest.mean), measured.local_variance
    scale = normalization.scale.squeeze()
    benefits = [compute_error(1.0) - compute_error(fit) for fit in fits]
    return measured.features, measured.log_unit + 2 * jnp.log(scale), measured.level * scale, *benefits


def _measure_photograph(rng: np.random.Generator, x: np.ndarray, clean: np.ndarray) -> tuple:
    """As `_measure_example`, with the example first, for one channel or component. No fit benefits it."""
    index = rng.choice(6, p=[0.05, 0.05, 0.05, 0.45, 0.2, 0.2])
    measured, weights = jax.device_get(_measure_component(x / 128 - 1, index))
    error, clean = np.tensordot(weights, x - clean, 1) / 128, np.tensordot(weights, clean, 1) / 128
    power = abs(fft.rfftn(error - error.mean())) ** 2 / error.size
    example = Example(x, np.ones(()), power, rises_above_noise(clean, power), is_background=False)
    return example, measured.features, measured.log_unit, measured.level, -0.1, -0.1


@jax.jit
def _measure_component(x: jax.Array, index: jax.Array) -> tuple:
    """The measurements of one of the channels followed by the components, and its weight for each channel."""
    everywhere = jnp.ones(x.shape[1:], bool)
    exclusions = jax.vmap(find_exclusions, (0, None, None))(x, ~everywhere, everywhere)
    parts = find_components(x, exclusions)
    rows = (x, exclusions, jnp.eye(3)), (parts.values, parts.exclusions, jnp.linalg.inv(parts.weights))
    values, masks, weights = jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[index], *rows)
    return measure_channel(values, masks), weights


def _build_hats(shape: Shape) -> list[np.ndarray]:
    """For each axis, the weights that average a spectrum around each knot."""
    knots, hats = KNOTS[len(shape)], []
    for frequencies in list_frequencies(shape):
        distance = (
            abs(frequencies.ravel() - knots[:, None])
            / np.maximum(np.gradient(knots), 1 / min(shape))[:, None]
        )
        weights = np.maximum(1 - distance, 0)
        hats.append(weights / weights.sum(1, keepdims=True))
    return hats


def _compute_targets(
    example: Example,
    hats: list[np.ndarray],
    log_unit: float,
    level: float,
    line_benefit: float,
    local_benefit: float,
) -> Targets:
    power = example.power
    for axis_hats in hats:
        power = np.tensordot(power, axis_hats, (0, 1))
    log_power = np.log(np.maximum(power, MIN_ESTIMATED_POWER * example.power.mean()))
    has_colour = np.ptp(log_power) > 0.2
    # Where nothing comes and goes, only the white floor of the spectrum counts as noise.
    log_level_ratio = np.clip(np.log(power.min() + 1e-30) / 2 - np.log(level + 1e-15), -2, 1)
    return Targets(
        is_coloured=has_colour and example.has_foreground,
        line_benefit=np.arcsinh(2 * line_benefit) / 2,
        local_benefit=np.arcsinh(2 * local_benefit) / 2,
        log_level_ratio=log_level_ratio,
        log_power=np.clip(log_power - log_unit, -15, 15),
        power_weight=1 if has_colour else 0 if example.is_background else 0.3,
    )
