"""The `NoiseModel` of one tile, from its channels on [-1, 1]."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import append_axes
from jaxhmt._utils.batching import map_batch
from jaxhmt.noise import level, whitening
from jaxhmt.noise.assessment import Assessment, assess_channel, can_assess_noise, decide_noise
from jaxhmt.noise.components import Components, build_mixing, find_components, is_noise_shared
from jaxhmt.noise.exclusions import Exclusions
from jaxhmt.noise.model import Channels, Mask, NoiseModel
from jaxhmt.noise.variance_stabilization import Stabilizer, build_stabilizer

# Data are plain counts if their variance is within this factor of their mean. Under this mean the estimate of
# the variance is too low, so only its upper limit applies.
COUNT_VARIANCE_TOLERANCE, MIN_MEASURABLE_COUNT = 1.6, 3
MAX_WHITENED_RANGE = 1e5  # of a given spectrum; past it there is a cut-off, which whitening cannot fill
CORROBORATED_COLOUR_LOGIT = 1.8  # the log-odds that colour needs in a channel, if another channel has it
PASSBAND_TOLERANCE = 1.3  # on the level that the passband gives, which is the less precise of two


class Results[T](NamedTuple):
    """A result for each channel; and if there are several, for each of their `components` too."""

    by_channel: T
    by_component: T | None
    components: Components | None


class Evidence(NamedTuple):
    """The assessments of a tile, after each channel's `stabilizer`, if a gain was considered."""

    assessments: Results[Assessment]
    stabilizer: Stabilizer | None


def estimate_white_noise(x: Channels, exclusions: Exclusions) -> NoiseModel:
    """White noise, which the channels may share."""
    levels = _map_channels(lambda values, masks: level.estimate_level(values, masks.unusable), x, exclusions)
    return _select_shared_noise(NoiseModel(levels.by_channel), NoiseModel(levels.by_component), levels)


def gather_evidence(x: Channels, exclusions: Exclusions, kind: str) -> Evidence:
    """The input of `build_noise_model`. With a gain it takes two passes, in one loop to compile once."""
    assess = jax.jit(partial(_map_channels, assess_channel, exclusions=exclusions))
    if kind not in ("auto", "poisson"):
        return Evidence(assess(x), None)

    def run_pass(carry: tuple[Any, Stabilizer], is_first: Array) -> tuple[tuple[Any, Stabilizer], None]:
        results, stabilizer = carry
        transform = jax.tree.map(lambda leaf: append_axes(leaf, x), stabilizer)
        is_current = ~is_first & xla.all_across_vmap(~(stabilizer.gain > 0).any())
        results = lax.cond(is_current, lambda: results, lambda: assess(transform.unit * transform.apply(x)))
        line = results.by_channel.line
        fitted = build_stabilizer(jnp.sqrt(line.value), line.slope, line.reference)
        is_chosen = is_first & (results.by_channel.has_gain | (kind == "poisson")) & (line.slope > 0)
        return (results, jax.tree.map(partial(jnp.where, is_chosen), fitted, stabilizer)), None

    zeros = jnp.zeros(len(x), x.dtype)
    start = jax.tree.map(jnp.zeros_like, assess.eval_shape(x)), Stabilizer(zeros, zeros + 1, zeros)
    return Evidence(*lax.scan(run_pass, start, jnp.array([True, False]))[0])


def build_noise_model(
    x: Channels, exclusions: Exclusions, evidence: Evidence, kind: str, is_coloured: bool | None = None
) -> NoiseModel:
    """The noise that `evidence` supports, unless `kind` or `is_coloured` asserts a property of it."""
    by_channel, by_component, components = evidence.assessments
    is_coloured = {"coloured": True, "varying": False}.get(kind, is_coloured)
    is_varying = None if kind == "auto" else kind == "varying"

    def decide(assessments: Assessment, masked: Array) -> NoiseModel:
        noise = jax.vmap(partial(decide_noise, is_coloured=is_coloured, is_varying=is_varying))(
            assessments, ~masked
        )
        return replace(noise, profile=None) if is_varying is False else noise

    if len(x) > 1 and x.ndim > 2:  # the colours of an image come from one instrument
        by_channel = _lower_colour_thresholds(by_channel, CORROBORATED_COLOUR_LOGIT)
    noise = decide(by_channel, exclusions.masked)
    if by_component is not None and components is not None:
        # Shared noise has one source, so a foreground in any component reveals it in all.
        shared = decide(_lower_colour_thresholds(by_component, -jnp.inf), components.exclusions.masked)
        channel_levels, component_levels = (
            jnp.exp(part.log_power.mean(range(1, x.ndim)) / 2) for part in (by_channel, by_component)
        )
        noise = _select_shared_noise(noise, shared, Results(channel_levels, component_levels, components))
    if evidence.stabilizer is None:
        return noise
    return _add_gain(
        noise, evidence.stabilizer, jnp.nan_to_num(x.mean(range(1, x.ndim), where=~exclusions.masked))
    )


def estimate_level_of_spectrum(x: Channels, exclusions: Exclusions, spectrum: Array) -> NoiseModel:
    """The level of noise whose `spectrum` is known."""
    response = jax.vmap(partial(whitening.build_colour_filter, shape=x.shape[1:]))(spectrum)
    sigma = jax.vmap(level.estimate_level)(whitening.apply_filter(x, 1 / response), exclusions.unusable)
    if not can_assess_noise(x.shape[1:]):
        return NoiseModel(sigma)

    def bound_by_passband(sigma: Array, given: Array, log_power: Array) -> Array:
        shape = (*log_power.shape[:-1], 2 * log_power.shape[-1] - 2)
        power = jnp.square(whitening.build_colour_filter(given, shape))
        passband = jnp.exp(jnp.average(log_power - jnp.log(power), weights=power) / 2)
        has_cut_off = power.max() > MAX_WHITENED_RANGE * power.min()
        return jnp.where(has_cut_off, passband, jnp.minimum(sigma, PASSBAND_TOLERANCE * passband))

    return NoiseModel(
        jax.vmap(bound_by_passband)(sigma, spectrum, jax.vmap(assess_channel)(x, exclusions).log_power)
    )


def prefer_plain_counts(noise: NoiseModel, counts: NoiseModel, x: Channels, missing: Mask) -> NoiseModel:
    """`noise`, but the model of plain `counts` in each channel that is consistent with it."""
    mean_count = (noise.reference - counts.reference) / counts.gain
    ratio = jnp.square(noise.sigma / counts.gain) / mean_count
    values = (x - append_axes(counts.reference, x)) / append_axes(counts.gain, x)
    is_integer = (missing | (jnp.abs(values - jnp.round(values)) < 0.01)).all(range(1, x.ndim))
    is_high_enough = (ratio > 1 / COUNT_VARIANCE_TOLERANCE) | is_integer & (mean_count < MIN_MEASURABLE_COUNT)
    is_plain = (mean_count > 0) & (ratio < COUNT_VARIANCE_TOLERANCE) & is_high_enough
    plain = replace(_make_white(noise, counts.gain * jnp.sqrt(mean_count)), gain=counts.gain)
    return _select_channels(is_plain, plain, noise, for_all=is_plain.all())


def replace_sparse_channels(noise: NoiseModel, x: Channels, missing: Mask, excluded: Mask) -> NoiseModel:
    """`noise`, but white and constant in each channel with too few adjacent samples to estimate it."""
    white = _make_white(noise, jax.vmap(level.estimate_level_across_gaps)(x, excluded))
    is_sparse = jax.vmap(level.has_few_neighbours)(missing)
    return _select_channels(is_sparse, white, noise, for_all=is_sparse.any())


def _map_channels[T](
    function: Callable[[Array, Exclusions], T], x: Channels, exclusions: Exclusions
) -> Results[T]:
    """`function` of each channel and component, in one loop."""
    if len(x) == 1:
        return Results(map_batch(function, x, exclusions), None, None)
    components = find_components(x, exclusions)
    inputs = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), (x, exclusions), components[:2])
    results = lax.map(lambda row: function(*row), inputs)
    return Results(
        jax.tree.map(lambda leaf: leaf[: len(x)], results),
        jax.tree.map(lambda leaf: leaf[len(x) :], results),
        components,
    )


def _lower_colour_thresholds(assessments: Assessment, logit: float) -> Assessment:
    """`assessments`, in which colour needs at most this `logit` if any of them shows it."""
    thresholds = assessments.min_colour_logit
    is_shown = (
        (assessments.colour_logit > thresholds) & (assessments.colour_logit > CORROBORATED_COLOUR_LOGIT)
    ).any()
    return assessments._replace(min_colour_logit=jnp.where(is_shown, thresholds.clip(max=logit), thresholds))


def _add_gain(noise: NoiseModel, stabilizer: Stabilizer, mean: Array) -> NoiseModel:
    """The model of the data, from that of their transform times its unit. Its reference is their `mean`."""
    # Colour raises the level above that of the line, which describes the high band. A lower level is an
    # artefact of dark regions, whose few counts no transform can stabilize.
    factor = jnp.maximum(jnp.square(noise.sigma / stabilizer.unit), 1)
    variance = stabilizer.unit**2 - 3 / 8 * stabilizer.gain**2 + stabilizer.gain * (mean - stabilizer.origin)
    sigma = jnp.where(stabilizer.gain > 0, jnp.sqrt(factor * jnp.maximum(variance, 0)), noise.sigma)
    return replace(noise, sigma=sigma, gain=factor * stabilizer.gain, reference=mean)


def _select_shared_noise(separate: NoiseModel, shared: NoiseModel, levels: Results[Array]) -> NoiseModel:
    """The model of the channels; or if they share noise, the one that the model of their components gives."""
    channel_levels, component_levels, components = levels
    if components is None or component_levels is None:
        return separate
    sigma, mixing = build_mixing(components, shared.sigma)
    shared = replace(shared, sigma=sigma, mixing=mixing)
    if shared.uncertainty is not None:
        shared = replace(
            shared, uncertainty=jnp.sqrt(whitening.mix_channels(mixing**2, shared.uncertainty**2))
        )
    separate = replace(separate, mixing=jnp.eye(len(sigma), dtype=sigma.dtype))
    is_shared = is_noise_shared(components, channel_levels, component_levels)
    return jax.tree.map(partial(jnp.where, is_shared), shared, separate)


def _make_white(noise: NoiseModel, sigma: Array) -> NoiseModel:
    """Independent white noise of `sigma`, with the fields that `noise` has."""
    ones, zeros = (jax.tree.map(fill, noise) for fill in (jnp.ones_like, jnp.zeros_like))
    mixing = None if noise.mixing is None else jnp.eye(len(sigma), dtype=sigma.dtype)
    return NoiseModel(
        sigma, zeros.gain, noise.reference, ones.spectrum, ones.profile, mixing, zeros.uncertainty
    )


def _select_channels(condition: Array, first: NoiseModel, second: NoiseModel, for_all: Array) -> NoiseModel:
    """`first` in the channels where `condition` holds. Channels that share noise all follow `for_all`."""
    if second.mixing is not None:
        condition = jnp.where((second.mixing != first.mixing).any(), for_all, condition)
    return jax.tree.map(lambda a, b: jnp.where(append_axes(condition, a), a, b), first, second)
