"""A trained prior: a few trees over patches, each of which refines the estimate of the one before.

In one stage, each level has a bank of filters. The energies of their responses, and context features that
one convolution gathers from the neighbouring nodes, are the evidence for the states. The sweep finds the
states' posteriors, and these set, with the context, how much of each response is kept. All is in units of
the noise's standard deviation, so one prior serves a range of noise levels and data in any units.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import apply_binomial_filter, repeat_trailing_axes
from jaxhmt.denoising import patches
from jaxhmt.denoising.convolution import convolve_nodes
from jaxhmt.denoising.patches import Image, Patches
from jaxhmt.inference.semirings import get_min_probability
from jaxhmt.wavelets.pyramid import STATIC

# Features are last here, unlike in `Patches`, because convolutions are fastest in that layout.
type Features = Float[Array, "_channels _batch *_nodes _features"]
# Two sums over the levels and stages: a variance, and the logarithm of a factor on it.
type ErrorTerms = Float[Array, "2 _batch _channels *_space"]

STATE_GAIN_SCALE = 8  # saved priors hold `state_gains` divided by this, which raises its learning rate
LOG_FACTOR_SCALE, MAX_LOG_FACTOR = 0.05, 6  # likewise the first lowers a learning rate
MAX_PRIOR_CHANNELS = 3  # in one call of `apply_prior`; its memory is proportional to their number


class Stages(NamedTuple):
    """The trained parameters. Every array starts with an axis of stages and one of levels, coarse to fine."""

    analysis: Float[Array, "... filters features"]
    synthesis: Float[Array, "... filters features"]
    tails: Float[Array, "... states filters"]  # each state's log-density is tails @ log(1 + energy) + offset
    offsets: Float[Array, "... states"]
    transition_logits: Float[Array, "... states states"]
    state_gains: Float[Array, "... states filters"]
    energy_gains: Float[Array, "... filters"]
    base_gains: Float[Array, "... filters"]
    residual_energies: Float[Array, "... filters"]  # the residual's weight in the energy
    restore_steps: Float[Array, "... filters"]
    remove_steps: Float[Array, "... filters"]
    log_errors: Float[Array, "... states"]  # each state's contribution to the error variance
    response_limits: Float[Array, "..."]  # responses are clipped, which bounds the change at any contrast
    context_inputs: Float[Array, "... filters context"]
    context_offsets: Float[Array, "... context"]
    context_kernels: Float[Array, "... neighbour_context context"]
    context_evidence: Float[Array, "... states context"]
    context_gains: Float[Array, "... context filters"]
    context_errors: Float[Array, "... context"]  # contributions to the logarithm of a factor on the variance
    # The first channel guides the others. These have no effect on the first channel itself.
    guide_context: Float[Array, "... context context"]
    guide_weights: Float[Array, "... filters"]  # of the regression on the guide's responses
    guide_gains: Float[Array, "... filters"]  # the fraction of that prediction that is used
    guide_thresholds: Float[Array, "..."]  # the root of the explained energy that halves the slope
    gain_errors: Float[Array, "... filters"]  # as `context_errors`
    # Each channel moves towards the mean of all. At a weight of one, the channels share their states.
    pooled_context: Float[Array, "... context context"]
    pooled_evidence: Float[Array, "..."]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    """What `train_prior` learns from clean examples, for `denoise(x, prior=...)`."""

    stages: Stages = field(repr=False)
    ndim: int = field(metadata=STATIC)
    width: int = field(metadata=STATIC)
    margin: int = field(metadata=STATIC)  # mirrored samples at each end of each axis

    @property
    def depth(self) -> int:
        """The number of levels of each tree."""
        return self.stages.response_limits.shape[-1]


def apply_prior(
    prior: Prior, noisy: Image, noise_std: Image | None = None, *, unroll: bool = False
) -> tuple[Image, Image]:
    """The mean and variance of periodic signals in white noise of `noise_std`, or else 1.

    A gradient stores the temporaries of one stage at a time. With `unroll` it stores them all, and is more
    than twice as fast, but slower to compile.
    """
    stages = jax.tree.map(lambda leaf: jnp.asarray(leaf, noisy.dtype), prior.stages)
    stage_count, depth, context_count = stages.context_offsets.shape
    space = tuple(range(-prior.ndim, 0))

    def refine_mean(carry: tuple, stage: Stages) -> tuple[tuple, None]:
        (mean, errors, noisy, noise_std), contexts = carry
        change, new_errors, contexts = _apply_stage(
            stage, mean, noisy - mean, noise_std, contexts, prior.width
        )
        images = mean + change, errors + new_errors, noisy, noise_std
        # Each stage uses the next grid, so that no position is favoured.
        return (jax.tree.map(lambda image: jnp.roll(image, (1,) * len(space), space), images), contexts), None

    contexts = [
        jnp.zeros((*noisy.shape[1::-1], *(n >> height for n in noisy.shape[2:]), context_count), noisy.dtype)
        for height in range(depth, 0, -1)
    ]
    start = (noisy, jnp.zeros((2, *noisy.shape), noisy.dtype), noisy, noise_std), contexts
    step = refine_mean if unroll else jax.checkpoint(refine_mean)  # pyright: ignore[reportPrivateImportUsage]
    images = lax.scan(step, start, stages, unroll=unroll)[0][0]
    mean, errors = (jnp.roll(image, (-stage_count,) * len(space), space) for image in images[:2])
    variance = errors[0] * jnp.exp(errors[1].clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
    return mean, variance if noise_std is None else variance * noise_std**2


def _apply_stage(
    stage: Stages, mean: Image, residual: Image, noise_std: Image | None, contexts: list[Features], width: int
) -> tuple[Image, ErrorTerms, list[Features]]:
    """The change to the mean, this stage's error terms, and each level's new context."""
    ndim, depth = mean.ndim - 2, len(contexts)
    transitions = jax.nn.softmax(stage.transition_logits) + get_min_probability(mean.dtype)
    transitions = transitions.at[0].set(transitions[0, :1])
    # Filters of zero mean make the result invariant to an offset.
    stage = stage._replace(
        analysis=stage.analysis - stage.analysis.mean(-1, keepdims=True),
        synthesis=stage.synthesis * (2 / width) ** ndim,
    )
    levels = [jax.tree.map(lambda leaf, level=level: leaf[level], stage) for level in range(depth)]
    pyramids = [patches.build_pyramid(image, width, depth) for image in (mean, residual)]
    patch_stds = [1] * depth
    if noise_std is not None:
        patch_stds = [std[..., None] for std in patches.compute_patch_stds(noise_std, width, depth)]

    responses = list(map(partial(_compute_responses, len(contexts[0])), levels, *pyramids, patch_stds))
    contexts = list(map(_update_context, levels, responses, contexts))
    evidence = list(map(_compute_evidence, levels, responses, contexts))
    posteriors = patches.compute_state_posteriors(transitions, evidence)
    (changes, errors), *finer = map(_shrink_responses, levels, responses, contexts, posteriors, patch_stds)

    for level_changes, level_errors in finer:
        coarse_change = patches.overlap_add_patches(changes, width)
        changes = level_changes + patches.upsample_to_patches(coarse_change, width)
        errors = repeat_trailing_axes(errors, ndim) + level_errors
    return patches.overlap_add_patches(changes, width), repeat_trailing_axes(errors, ndim), contexts


class _Responses(NamedTuple):
    signal: Features  # to the current mean, less what the guide channel predicts
    residual: Features
    log_energy: Features


def _compute_responses(
    channel_count: int, level: Stages, mean: Patches, residual: Patches, patch_std: Features | int
) -> _Responses:
    def analyze(values: Patches) -> Features:
        values = values.reshape(level.analysis.shape[1], -1)
        responses = jnp.einsum("pn,fp->nf", values, level.analysis, precision="highest")
        return responses.reshape(channel_count, *mean.shape[1:], -1) / patch_std

    signal, residual = analyze(mean), analyze(residual)
    if channel_count > 1:
        signal = signal - _predict_from_guide(level, signal[:1], signal + residual)
    signal = jnp.clip(signal, -level.response_limits, level.response_limits)
    log_energy = jnp.log(1 + jnp.square(signal) + jnp.square(_scale(level.residual_energies, residual)))
    return _Responses(signal, residual, log_energy)


def _predict_from_guide(level: Stages, guide: Features, noisy: Features) -> Features:
    """The local regression of each channel's noisy responses on those of the first channel's mean."""

    def pool(products: Features) -> Array:
        return apply_binomial_filter(_multiply(products, jnp.square(level.guide_weights)), 1, guide.ndim - 3)

    covariance, guide_energy = pool(guide * noisy), pool(guide * guide) + 1
    slope = covariance / guide_energy
    explained_energy = slope * covariance
    slope *= explained_energy / (explained_energy + jnp.square(level.guide_thresholds))
    return slope.at[0].set(0)[..., None] * _scale(level.guide_gains, guide)


def _update_context(level: Stages, responses: _Responses, context: Features) -> Features:
    """The previous stage's context, plus this stage's energies, plus a convolution of their sum."""
    context += _multiply(responses.log_energy, level.context_inputs)
    if len(context) > 1:
        context += _multiply(context[:1] - context, level.guide_context)
        context += _multiply(context.mean(0, keepdims=True) - context, level.pooled_context)
    inputs = jax.nn.relu(_add(level.context_offsets, context))
    outputs = convolve_nodes(inputs.reshape(-1, *context.shape[2:]), level.context_kernels)
    return context + outputs.reshape(context.shape)


def _compute_evidence(level: Stages, responses: _Responses, context: Features) -> Patches:
    """Each state's log-density at each node, with the channels merged into the batch."""
    evidence = _multiply(responses.log_energy, level.tails.T)
    evidence += _multiply(jax.nn.relu(context), level.context_evidence.T)
    evidence = _add(level.offsets, evidence)
    if len(evidence) > 1:
        evidence += level.pooled_evidence * (evidence.mean(0, keepdims=True) - evidence)
    return jnp.moveaxis(evidence.reshape(-1, *evidence.shape[2:]), -1, 0)


def _shrink_responses(
    level: Stages, responses: _Responses, context: Features, posterior: Patches, patch_std: Features | int
) -> tuple[Patches, ErrorTerms]:
    """The change to each patch, and each node's error terms."""
    signal, residual, log_energy = responses
    posterior = jnp.moveaxis(posterior, 0, -1).reshape(*signal.shape[:-1], -1)
    inputs = jnp.concatenate([posterior, jax.nn.relu(context)], -1)
    logits = _multiply(inputs, jnp.concatenate([STATE_GAIN_SCALE * level.state_gains, level.context_gains]))
    logits += _add(level.base_gains, _scale(level.energy_gains, log_energy))
    gain = 0.5 + 0.5 * logits * lax.rsqrt(logits * logits + 4)  # a sigmoid with no exponential
    change = gain * _scale(level.restore_steps, residual) - (1 - gain) * _scale(level.remove_steps, signal)
    change = (change * patch_std).reshape(-1, change.shape[-1])
    change = jnp.einsum("fp,nf->pn", level.synthesis, change, precision="highest")

    # The variance is trained on top of the mean, and must not change it.
    posterior, context, gain = lax.stop_gradient((posterior, context, gain))
    variance = _scale(jnp.exp(level.log_errors), posterior).sum(-1)
    log_factor = _scale(level.context_errors, jax.nn.relu(context)).sum(-1)
    log_factor += _scale(level.gain_errors, gain - 0.5).sum(-1)
    errors = jnp.stack([variance, LOG_FACTOR_SCALE * log_factor]).swapaxes(1, 2)
    return change.reshape(-1, *signal.shape[1:-1]), xla.materialize(errors)


def _multiply(features: Features, matrix: Array) -> Array:
    return jnp.tensordot(features, matrix, 1, precision="highest")


def _scale(factors: Float[Array, " features"], features: Features) -> Features:
    return jnp.expand_dims(factors, range(features.ndim - 1)) * features


def _add(offsets: Float[Array, " features"], features: Features) -> Features:
    return jnp.expand_dims(offsets, range(features.ndim - 1)) + features
