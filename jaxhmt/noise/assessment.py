"""From the network's prediction to decisions about one channel: its level, colour and variation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxhmt._utils.arrays import interpolate_axis
from jaxhmt.noise import blocks, network
from jaxhmt.noise.exclusions import Exclusions
from jaxhmt.noise.features import measure_channel
from jaxhmt.noise.model import NoiseModel
from jaxhmt.noise.variance import Line

MIN_SIDE = {1: 64, 2: 16, 3: 10}  # in a smaller input, the noise is taken to be white
MIN_BLOCK_COUNT = 4  # and so it is with fewer usable blocks

# Removing signal costs far more than keeping noise, so each departure from white noise needs clear evidence.
# The log-odds that colour needs rise with the logarithm of the factor by which it multiplies the noise's
# variance, up to `MIN_COLOUR_LOGIT` at `FULL_COLOUR_RATIO`, and with the fraction of the data that it claims.
MIN_COLOUR_LOGIT, FULL_COLOUR_RATIO = {1: 1.8, 2: 4.2, 3: 3.0}, {1: 2, 2: 25, 3: 10}
COLOUR_LOGIT_PER_FRACTION = 4.0
MIN_COLOURED_FRACTION = 1e-6  # of the variance; a fainter floor is the leakage of a smooth signal
MIN_BENEFIT = 0.08  # of a varying variance
MIN_LINE_BENEFIT_RATIO = 0.6  # over the local fit's, which also follows a signal-dependent variance
MAX_WHITE_FLOOR_RANGE = 0.3  # a floor this flat is the noise itself, so the level is not corrected downwards
MIN_LEVEL_CORRECTION = 0.12  # of the white level's logarithm; a smaller one is within the network's error

MIN_ESTIMATED_POWER = 0.003  # over the spectrum's mean; the network does not resolve deeper nulls
SPECTRUM_SHAPES = {
    1: (1024,),
    2: (64, 64),
    3: (16, 16, 16),
}  # of the signal whose `rfftn` grid a spectrum has


class Assessment(NamedTuple):
    """The evidence about one channel's noise, under each hypothesis."""

    white_level: Array
    log_power: Float[Array, "*frequencies"]  # if the noise is coloured
    colour_logit: Array
    min_colour_logit: Array
    log_power_error: Array
    line: Line
    has_gain: Array
    local_variance: Float[Array, "*grid"]
    is_varying: Array


def can_assess_noise(space: tuple[int, ...]) -> bool:
    return min(space) >= MIN_SIDE[len(space)]


def get_spectrum_shape(ndim: int) -> tuple[int, ...]:
    *leading, last = SPECTRUM_SHAPES[ndim]
    return (*leading, last // 2 + 1)


def assess_channel(x: Float[Array, "*space"], exclusions: Exclusions) -> Assessment:
    """The assessment of one channel on about [-1, 1]."""
    measured = measure_channel(x, exclusions)
    predicted = network.predict_noise(network.load_weights(x.ndim), measured.features, x.ndim)
    is_reliable = (measured.block_count >= MIN_BLOCK_COUNT) & (measured.level > 0)
    log_ratio = jnp.maximum(
        predicted.log_level_ratio, jnp.where(measured.floor_range < MAX_WHITE_FLOOR_RANGE, 0, -jnp.inf)
    )
    log_ratio = jnp.where(jnp.abs(log_ratio) > MIN_LEVEL_CORRECTION, log_ratio, 0)
    log_power, knots = predicted.log_power + measured.log_unit, network.KNOTS[x.ndim]
    for axis, (size, count) in enumerate(
        zip(SPECTRUM_SHAPES[x.ndim], get_spectrum_shape(x.ndim), strict=True)
    ):
        frequencies = np.abs(np.fft.fftfreq(size))[:count]
        log_power = interpolate_axis(log_power, np.interp(frequencies, knots, np.arange(len(knots))), axis)
    level = measured.level * jnp.exp(jnp.where(is_reliable, log_ratio, 0))
    min_colour_logit = _compute_min_colour_logit(
        jnp.exp(log_power).mean(), level**2, measured.total_variance, x.ndim
    )
    min_line_benefit = jnp.maximum(MIN_BENEFIT, MIN_LINE_BENEFIT_RATIO * predicted.local_benefit)
    return Assessment(
        white_level=level,
        log_power=jnp.where(is_reliable, log_power, 2 * jnp.log(level + 1e-18)),
        colour_logit=jnp.where(is_reliable, predicted.colour_logit, 0),
        min_colour_logit=jnp.where(is_reliable, min_colour_logit, 1),
        log_power_error=jnp.exp(predicted.log_error),
        line=measured.line,
        has_gain=is_reliable & (measured.is_line_exact | (predicted.line_benefit > min_line_benefit)),
        local_variance=measured.local_variance,
        is_varying=is_reliable & (predicted.local_benefit > MIN_BENEFIT),
    )


def decide_noise(assessment: Assessment, is_usable: Array, is_coloured: Any, is_varying: Any) -> NoiseModel:
    """The noise of one channel. The two flags assert a property, or are None to decide on the evidence."""
    if is_coloured is None:
        is_coloured = assessment.colour_logit > assessment.min_colour_logit
        probability = jax.nn.sigmoid(assessment.colour_logit)
    else:
        probability = float(is_coloured)
    is_varying = assessment.is_varying if is_varying is None else is_varying

    # The network's levels are at the harmonic mean of a varying variance. The local fit has its own level.
    local_variance = _upsample_blocks(assessment.local_variance, is_usable.shape)
    weights = is_usable.astype(local_variance.dtype) + 1e-9
    mean, harmonic_mean = (jnp.average(local_variance**power, weights=weights) ** power for power in (1, -1))
    profile = jnp.where(is_varying, jnp.sqrt(local_variance / mean), 1)
    white_level = jnp.where(is_varying, jnp.sqrt(mean) * (assessment.white_level > 0), assessment.white_level)
    coloured = jnp.exp(assessment.log_power) * jnp.where(is_varying, mean / harmonic_mean, 1)
    coloured = jnp.maximum(coloured, MIN_ESTIMATED_POWER * coloured.mean()) + 1e-36

    white = white_level**2 + 1e-36
    power = jnp.where(is_coloured, coloured, white)
    sigma = jnp.where(is_coloured, jnp.sqrt(power.mean()), white_level)
    errors = [
        jnp.square(jnp.sqrt(other) - jnp.sqrt(power)).mean() / power.mean() for other in (white, coloured)
    ]
    error = (1 - probability) * errors[0] + probability * (errors[1] + assessment.log_power_error**2)
    spectrum = jnp.where(is_coloured, power / power.mean(), 1)
    return NoiseModel(sigma, spectrum=spectrum, profile=profile, uncertainty=jnp.sqrt(error))


def _compute_min_colour_logit(coloured: Array, white: Array, total: Array, ndim: int) -> Array:
    """From the noise's variance under each hypothesis, and the data's."""
    severity = jnp.clip(jnp.log(coloured / white) / np.log(FULL_COLOUR_RATIO[ndim]).item(), 0, 1)
    fraction = jnp.clip((coloured - white) / total, 0, 1)
    logit = severity * (MIN_COLOUR_LOGIT[ndim] + severity * COLOUR_LOGIT_PER_FRACTION * fraction)
    return jnp.where(coloured < MIN_COLOURED_FRACTION * total, jnp.inf, logit)


def _upsample_blocks(values: Float[Array, "*grid"], space: tuple[int, ...]) -> Float[Array, "*space"]:
    """A value for each sample, from one for each of the finest blocks."""
    hop = blocks.CONFIGS[len(space)].side // 2
    for axis, size in enumerate(space):
        values = interpolate_axis(
            values, np.clip((np.arange(size) + 0.5) / hop - 1, 0, values.shape[axis] - 1), axis
        )
    return values
