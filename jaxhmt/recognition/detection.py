"""Detection at a chosen false-alarm rate: of a known class of signal, or of any anomaly."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float

from jaxhmt._utils import compilation, validation
from jaxhmt._utils.arrays import append_axes, get_array_namespace, pad_trailing_axes, repeat_trailing_axes
from jaxhmt.inference.semirings import SCALED
from jaxhmt.models.emissions.family import get_family
from jaxhmt.models.layout import Nodes, build_layout
from jaxhmt.models.queries import average_over_states
from jaxhmt.recognition import class_models, inputs
from jaxhmt.recognition.class_models import ClassModels, ModelConfig
from jaxhmt.recognition.inputs import Examples, InputSpec
from jaxhmt.recognition.labels import get_max_class_size
from jaxhmt.wavelets.pyramid import Pyramid

MIN_STD = 1e-3  # for statistics that are constant in the normal examples
MAX_STANDARD_SCORE = 1e15  # its square is finite in float32
RATE_TOLERANCE = 1e-6  # relative; 0.01 of 100 examples must be one, however 0.01 was rounded
WINDOW_SIZE = {1: 15, 2: 5, 3: 3}  # of the local surprise along each axis, for each number of space axes
MIN_SURPRISE = 1e-9  # keeps the derivative of the cube root finite


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Detector:
    """The result of `fit_detector`.

    Attributes:
        models: The model of the normal examples, and then that of the signal examples if there were any.
        normal_scores: Cross-validated `detection_scores` of the normal examples, which set the thresholds.
        typical: The mean and standard deviation of the normal examples' log-likelihood, and of their
            surprise in each level and band. None if there were signal examples.
        surprise: The mean and standard deviation of the normal examples' local surprise at each level.
        frame: The examples' shape and units.
    """

    models: ClassModels
    normal_scores: Float[Array, " examples"]
    typical: Float[Array, "2 scores"] | None
    surprise: Float[Array, "2 levels"]
    frame: InputSpec


def fit_detector(
    normal: ArrayLike,
    signal: ArrayLike | None = None,
    *,
    ndim: int | None = None,
    channel_axis: int | None = None,
    wavelet: str = "haar",
    levels: int | None = None,
    states: int = 2,
    model: str = "tree",
    tying: str = "scale",
    means: bool = False,
    scaling: str | None = "mixture",
) -> Detector:
    """Fit a model of normal data, and optionally of a signal. The options are those of `fit_classifier`.

    Args:
        normal: Independent examples with nothing to detect, along the first axis. A false-alarm rate of
            `r` needs at least `1 / r - 1` of them.
        signal: Examples of what to detect. Without them, the detector responds to any anomaly.

    Example:
        >>> noise = np.random.default_rng(0).normal(size=(201, 124))
        >>> detector = hmt.fit_detector(noise[:199])
        >>> hmt.detect(detector, noise[199:] * [[1], [3]], false_alarm_rate=0.01).tolist()
        [False, True]
    """
    spec, examples = inputs.fit_input_spec("normal", normal, ndim, channel_axis)
    if (normal_count := len(examples)) < 2:
        raise ValueError("normal needs at least two examples; split a long recording into windows")
    config = ModelConfig(wavelet, levels, states, model, tying, means, scaling)
    fit = partial(class_models.fit_class_models, config=class_models.check_config(config, examples.shape[2:]))
    if signal is None:
        indices, score = np.zeros(normal_count, np.int32), _compute_surprise_profile
        models, profiles = fit(examples, indices, class_count=1, max_class_size=normal_count, score=score)
        scores, profile_moments = _fit_profile_moments(profiles)
    else:
        classes = [examples, inputs.check_examples(spec, signal, "signal").astype(examples.dtype)]
        x = get_array_namespace(classes).concatenate(classes)
        indices = (np.arange(len(x)) >= normal_count).astype(np.int32)
        models, log_likelihoods = fit(x, indices, class_count=2, max_class_size=get_max_class_size(indices))
        scores, profile_moments = _compute_log_ratio(log_likelihoods[:normal_count]), None
    surprise_moments = _pool_moments(inputs.map_examples(_compute_surprise_moments, models, examples))
    return Detector(models, scores, profile_moments, surprise_moments, spec)


def detection_scores(detector: Detector, x: ArrayLike) -> Float[Array, " examples"]:
    """A score for each example, which is higher for those to detect.

    It is the log-likelihood ratio of signal to normal, in nats. With no signal examples, it is the root mean
    square of the standard scores of the log-likelihood and of each level and band's surprise: about 1 in
    normal data. The test is two-sided, since a constant signal has a high likelihood.
    """
    inputs.require_model("detector", detector, Detector, "fit_detector")
    examples, models = inputs.check_examples(detector.frame, x), detector.models
    if detector.typical is None:
        return _compute_log_ratio(inputs.map_examples(class_models.compute_log_likelihoods, models, examples))
    return inputs.map_examples(_compute_anomaly_scores, (models, detector.typical), examples)


def detection_threshold(normal_scores: ArrayLike, false_alarm_rate: float) -> Float[Array, ""]:
    """The least score that a new normal example exceeds with probability at most `false_alarm_rate`.

    Args:
        normal_scores: Any scores of `n` independent normal examples that were held out from the fit, such as
            `detector.normal_scores`. The threshold is their `floor(rate * (n + 1))`-th largest.
        false_alarm_rate: Between 0 and 1; static.
    """
    scores = validation.as_float("normal_scores", inputs.as_finite("normal_scores", normal_scores))
    if scores.ndim != 1:
        raise ValueError(f"normal_scores must have one axis, not shape {scores.shape}")
    if not isinstance(false_alarm_rate, float | np.floating) or not 0 < false_alarm_rate < 1:
        raise ValueError(f"false_alarm_rate must be a static float between 0 and 1, not {false_alarm_rate!r}")
    rate = float(false_alarm_rate) * (1 + RATE_TOLERANCE)
    if (rank := min(int(rate * (len(scores) + 1)), len(scores))) < 1:
        raise ValueError(
            f"false_alarm_rate={false_alarm_rate} needs at least {ceil(1 / rate - 1)} normal examples, but"
            f" there are {len(scores)}"
        )
    return jnp.where(jnp.isfinite(scores).all(), jnp.sort(scores)[-rank], jnp.nan)


def detect(detector: Detector, x: ArrayLike, false_alarm_rate: float = 0.05) -> Bool[Array, " examples"]:
    """Whether each example's score exceeds the threshold; True for a traced example that is not finite."""
    return ~(detection_scores(detector, x) <= detection_threshold(detector.normal_scores, false_alarm_rate))


def anomaly_map(detector: Detector, x: ArrayLike) -> Float[Array, " examples *space"]:
    """An anomaly score for each position, in examples of the training size; about 1 in normal data.

    A coefficient's surprise is minus its log-density under the normal model, averaged over its posterior
    states. The score is the root mean square, over the levels, of the smoothed and standardized surprise.
    """
    inputs.require_model("detector", detector, Detector, "fit_detector")
    examples = inputs.check_examples(detector.frame, x)
    return inputs.map_examples(_compute_anomaly_map, (detector.models, detector.surprise), examples)


def _compute_log_ratio(log_likelihoods: Float[Array, "examples 2"]) -> Float[Array, " examples"]:
    return log_likelihoods[:, 1] - log_likelihoods[:, 0]


def _compute_distance(offsets: Float[Array, "examples scores"], stds: Array) -> Float[Array, " examples"]:
    z = jnp.clip(offsets / (stds + MIN_STD), -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    return jnp.sqrt(jnp.square(z).mean(1))


@compilation.jit
def _compute_anomaly_scores(normal: tuple[ClassModels, Float[Array, "2 scores"]], x: Examples) -> Array:
    models, moments = normal
    profiles = _compute_surprise_profile(models, models.transform(x))
    return _compute_distance(profiles - moments[:1], moments[1:])


@compilation.jit
def _fit_profile_moments(profiles: Float[Array, "examples scores"]) -> tuple[Array, Array]:
    """Each profile's leave-one-out distance, and the mean and standard deviation of all the profiles."""
    count, mean = len(profiles), profiles.mean(0)
    offsets, correction = profiles - mean[None], count / (count - 1)
    other_squares = jnp.square(offsets).sum(0, keepdims=True) - correction * jnp.square(offsets)
    scores = _compute_distance(correction * offsets, jnp.sqrt(jnp.maximum(other_squares, 0) / (count - 1)))
    return lax.stop_gradient((scores, jnp.stack([mean, profiles.std(0)])))


@compilation.jit
def _compute_surprise_moments(models: ClassModels, x: Examples) -> Float[Array, "examples 2 levels"]:
    surprise = _compute_local_surprise(models, x).reshape(len(x), models.params.structure.levels, -1)
    return jnp.stack([surprise.mean(2), surprise.var(2)], axis=1)


@compilation.jit
def _pool_moments(moments: Float[Array, "examples 2 levels"]) -> Float[Array, "2 levels"]:
    """The overall mean and standard deviation, from each example's mean and variance."""
    means, variances = jnp.unstack(lax.stop_gradient(moments), axis=1)
    return jnp.stack([means.mean(0), jnp.sqrt(variances.mean(0) + means.var(0)) + MIN_STD])


@compilation.jit
def _compute_anomaly_map(normal: tuple[ClassModels, Float[Array, "2 levels"]], x: Examples) -> Array:
    models, moments = normal
    mean, std = (append_axes(moment[None], x) for moment in moments)
    return jnp.sqrt(jnp.square((_compute_local_surprise(models, x) - mean) / std).mean(1))


def _compute_surprise_profile(models: ClassModels, coeffs: list[Pyramid]) -> Float[Array, "examples scores"]:
    """The log-likelihood, and each band's mean surprise, whose deviations could cancel in that sum."""

    def compute_excess(nodes: Nodes) -> Array:
        return _compute_surprise(nodes) - jnp.log(2 * np.pi * nodes.emission.variances.min(0)[None]) / 2

    surprises, log_likelihoods = [], []
    for params, pyramid in zip(jax.tree.map(lambda leaf: leaf[0], models.components), coeffs, strict=True):
        layout = build_layout(params.structure, params.labels, pyramid)
        levels, log_likelihood = average_over_states(layout, params, SCALED, compute_excess)
        surprises += levels
        log_likelihoods.append(log_likelihood)
        if params.scaling is not None:
            surprises.append(compute_excess(layout.get_scaling_nodes(params.scaling.emission)).min(0))
    means = jnp.concatenate([level.mean(range(2, level.ndim)) for level in surprises], 1)
    # The means are roughly chi-squared. Their cube roots are nearly normal, so no level's tail dominates.
    return jnp.concatenate([jnp.stack(log_likelihoods, 1), jnp.cbrt(jnp.maximum(means, MIN_SURPRISE))], 1)


def _compute_local_surprise(models: ClassModels, x: Examples) -> Float[Array, "examples levels *space"]:
    """Each level's mean surprise over the bands and a window, at the resolution of `x`."""
    params, ndim = jax.tree.map(lambda leaf: leaf[0], models.params), x.ndim - 2

    def upsample_level(level: int, values: Array) -> Array:
        values = repeat_trailing_axes(values.mean(1), ndim, 2 ** (params.structure.levels - level))
        return values[:, *map(slice, x.shape[2:])]

    layout = build_layout(params.structure, params.labels, models.transform(x)[0])
    levels = average_over_states(layout, params, SCALED, _compute_surprise)[0]
    stacked = jnp.stack([upsample_level(*level) for level in enumerate(levels)], axis=1)
    size = WINDOW_SIZE[ndim]
    padded = pad_trailing_axes(stacked, [(size // 2, size // 2)] * ndim, "symmetric")
    sums = lax.reduce_window(padded, 0.0, lax.add, (1, 1, *[size] * ndim), (1,) * x.ndim, "VALID")
    return sums / size**ndim


def _compute_surprise(nodes: Nodes) -> Array:
    return -get_family(nodes.emission).log_density(nodes.emission, nodes.values[None])
