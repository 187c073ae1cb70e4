"""Classifiers of signals, images and volumes: the likelihood rule, the statistics rule, or both."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import validation
from jaxhmt.recognition import calibration, class_models, inputs
from jaxhmt.recognition.calibration import Decision
from jaxhmt.recognition.class_models import ClassModels, ModelConfig
from jaxhmt.recognition.features import FeatureModel, compute_feature_groups, fit_feature_model
from jaxhmt.recognition.inputs import Examples, InputSpec
from jaxhmt.recognition.labels import Classes, decode_labels, fit_classes, get_max_class_size
from jaxhmt.recognition.ridge import Readout
from jaxhmt.wavelets.pyramid import STATIC

METHODS = ("auto", "likelihood", "statistics")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Classifier:
    """The result of `fit_classifier`.

    Attributes:
        classes: `.names` has the labels, in the order of the columns of `class_log_probabilities`.
        log_priors: Each class's prior log-probability.
        weights: Each rule's weight: the likelihood rule's first, then the statistics rule's.
        margins: For each rule, the geometric mean of the difference between the two highest scores.
        models: The likelihood rule's models; None for `method="statistics"`.
        features: The statistics rule's model; None for `method="likelihood"`.
        readout: The linear map from features to scores.
        frame: The examples' shape and units.
    """

    classes: Classes = field(metadata=STATIC)
    log_priors: Float[Array, " classes"]
    weights: Float[Array, " rules"]
    margins: Float[Array, " rules"]
    models: ClassModels | None
    features: FeatureModel | None
    readout: Readout | None
    frame: InputSpec

    @property
    def decision(self) -> Decision:
        """The fields that map log-likelihoods and features to probabilities."""
        return Decision(self.log_priors, self.weights, self.margins, self.readout)


def fit_classifier(
    x: ArrayLike,
    labels: Any,
    *,
    method: str = "auto",
    priors: ArrayLike | None = None,
    num_classes: int | None = None,
    ndim: int | None = None,
    channel_axis: int | None = None,
    wavelet: str = "haar",
    levels: int | None = None,
    states: int = 2,
    model: str = "tree",
    tying: str = "scale",
    means: bool = False,
    scaling: str | None = None,
) -> Classifier:
    """Fit a classifier of signals, images or volumes. Gradients stop at its inputs.

    Args:
        x: Examples of one size, along the first axis.
        labels: An integer or a string for each example.
        method: `"likelihood"` is the paper's rule: Bayes' rule on one model for each class. `"statistics"`
            is a ridge classifier on `extract_features`. `"auto"` fits both, and weights them by
            cross-validation on `x`.
        priors: The classes' relative frequencies in new data, in the order of the sorted labels. By
            default, those in `labels`.
        num_classes: The K of labels `0..K-1`; needed only where they are traced.
        ndim: How many trailing axes are space; by default, all but the first and `channel_axis`. Any
            others are channels.
        channel_axis: The axis of `x` that holds colours or sensors.
        wavelet: This and the remaining options are those of `dwt` and `init`, for the likelihood rule.
        tying: `"scale"`, `"trees"` or `"none"`; unlike `init`, it refuses tying by labels.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(26, 30)) * np.tile([[1], [3]], (13, 1))
        >>> classifier = hmt.fit_classifier(x[:24], ["low", "high"] * 12)
        >>> hmt.classify(classifier, x[24:]).tolist()
        ['low', 'high']
    """
    validation.require_choice("method", method, METHODS)
    spec, examples = inputs.fit_input_spec("x", x, ndim, channel_axis)
    classes, indices = fit_classes(labels, len(examples), num_classes)
    class_count = len(classes.names)
    priors = _check_priors(priors, class_count, examples.dtype)
    shifts = class_models.SHIFTS if method == "auto" and tying == "scale" else (0,)
    config = ModelConfig(wavelet, levels, states, model, tying, means, scaling, shifts)

    models = log_likelihoods = features = groups = None
    if method != "statistics":
        config, size = class_models.check_config(config, examples.shape[2:]), get_max_class_size(indices)
        models, log_likelihoods = class_models.fit_class_models(
            examples, indices, class_count=class_count, max_class_size=size, config=config
        )
    elif changed := [name for name, v in config._asdict().items() if v != ModelConfig._field_defaults[name]]:
        raise ValueError(f"{changed[0]} is an option of the likelihood rule, not of method='statistics'")
    if method != "likelihood":
        features = fit_feature_model(examples)
        groups = inputs.map_examples(compute_feature_groups, features, examples)
    log_priors, weights, margins, readout = calibration.fit_decision(log_likelihoods, groups, indices, priors)
    return Classifier(classes, log_priors, weights, margins, models, features, readout, spec)


def classify(classifier: Classifier, x: ArrayLike) -> Any:
    """The most probable label of each example along the first axis of `x`, in the training labels' dtype.

    Under `jit` or `vmap`, labels must be integers, and an example that is not finite gets the label
    `min(0, *labels) - 1`, which is usually -1.
    """
    log_probabilities = class_log_probabilities(classifier, x)
    return decode_labels(classifier.classes, log_probabilities)


def class_log_probabilities(classifier: Classifier, x: ArrayLike) -> Float[Array, "examples classes"]:
    """Calibrated `log P(class | example)`, in the order of the sorted labels; differentiable in `x`."""
    inputs.require_model("classifier", classifier, Classifier, "fit_classifier")
    examples = inputs.check_examples(classifier.frame, x)
    weights = classifier.weights  # a rule whose weight is concrete and zero is skipped
    models = None if validation.violates(lambda _, w: w[0] == 0, weights) else classifier.models
    features = None if validation.violates(lambda _, w: w[-1] == 0, weights) else classifier.features
    return inputs.map_examples(_classify_batch, (classifier.decision, models, features), examples)


def _classify_batch(rules: tuple[Decision, ClassModels | None, FeatureModel | None], x: Examples) -> Array:
    # Three programs rather than one, since fitting has already compiled that of the features.
    decision, models, features = rules
    log_likelihoods = models and class_models.compute_log_likelihoods(models, x)
    groups = features and compute_feature_groups(features, x)
    return calibration.apply_decision(decision, log_likelihoods, groups)


def _check_priors(priors: ArrayLike | None, class_count: int, dtype: np.dtype) -> Array:
    if priors is None:
        return validation.as_float("priors", np.full(class_count, calibration.EMPIRICAL_PRIOR), dtype)
    values = validation.check_non_negative("priors", validation.as_float("priors", priors, dtype))
    if values.shape != (class_count,):
        raise ValueError(f"priors has shape {values.shape}, not one value for each of {class_count} classes")
    if validation.violates(lambda _, v: ~v.any(), values):
        raise ValueError("priors are all zero")
    return values
