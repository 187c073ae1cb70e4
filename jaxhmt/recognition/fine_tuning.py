"""Discriminative training of a fitted classifier, by any optax optimizer."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, validation
from jaxhmt.fitting import constraints, loop
from jaxhmt.fitting.gradient import require_optimizer, step_optimizer
from jaxhmt.fitting.unconstrained import Unconstrained, from_unconstrained, to_unconstrained
from jaxhmt.models.params import Params
from jaxhmt.recognition import inputs
from jaxhmt.recognition.calibration import Decision, apply_decision
from jaxhmt.recognition.class_models import MIN_VARIANCE, ClassModels, compute_log_likelihoods
from jaxhmt.recognition.classification import Classifier
from jaxhmt.recognition.features import FeatureGroups, compute_feature_groups
from jaxhmt.recognition.inputs import Examples
from jaxhmt.recognition.labels import ClassIndices, encode_labels

if TYPE_CHECKING:
    import optax

type Rules = tuple[ClassModels | None, Decision]
type Update = tuple[Unconstrained | None, Array | None]  # of the class models, and of the readout's weights


def fine_tune(
    classifier: Classifier,
    x: ArrayLike,
    labels: Any,
    optimizer: "optax.GradientTransformation",
    *,
    max_steps: int = 100,
) -> tuple[Classifier, Float[Array, " max_steps"]]:
    """Maximize the mean `log P(label | example)`, and also return its value before each step.

    For the likelihood rule this is maximum mutual information training, which helps where the class models
    are misspecified. The ridge weights, if any, are trained too. The optimizer's parameters are the
    difference from `classifier`, so weight decay regularizes towards it. Probabilities are not calibrated
    again: long training on few examples makes them overconfident.

    Args:
        optimizer: Such as `optax.adam(0.02)`. Each optimizer object compiles once, so reuse it.
        max_steps: The number of steps, each over all of `x`.
    """
    inputs.require_model("classifier", classifier, Classifier, "fit_classifier")
    require_optimizer(optimizer)
    max_steps, features = validation.require_count("max_steps", max_steps), classifier.features
    examples = inputs.check_examples(classifier.frame, x)
    indices = encode_labels(classifier.classes, labels, len(examples))
    groups = features and inputs.map_examples(compute_feature_groups, features, examples)
    start = inputs.cast_model((classifier.models, classifier.decision), examples.dtype)
    (models, decision), history = _train_rules(
        start, examples, groups, indices, optimizer=optimizer, max_steps=max_steps
    )
    if validation.violates(lambda xp, weights: ~xp.isfinite(weights), decision.weights):
        raise ValueError("the objective is not finite: lower the step size, and use no label of prior zero")
    return replace(classifier, models=models, **decision._asdict()), history


def _apply_update(start: Rules, update: Update) -> Rules:
    def update_params(old: Params, difference: Unconstrained | None) -> Params:
        new = from_unconstrained(jax.tree.map(jnp.add, to_unconstrained(old), difference), old)
        return constraints.apply_floors(new, old, jnp.asarray(MIN_VARIANCE, old.initial.dtype))

    (models, decision), readout = start, start[1].readout
    if readout is not None and update[1] is not None:
        readout = readout._replace(weights=readout.weights + readout.weights.std() * update[1])
    models = models and replace(models, params=jax.vmap(update_params)(models.params, update[0]))
    return models, decision._replace(readout=readout)


@compilation.jit
def _train_rules(
    start: Rules,
    x: Examples,
    groups: FeatureGroups[Array] | None,
    indices: ClassIndices,
    *,
    optimizer: "optax.GradientTransformation",
    max_steps: int,
) -> tuple[Rules, Float[Array, " max_steps"]]:
    start, x, groups = lax.stop_gradient((start, x, groups))

    def compute_loss(update: Update) -> Array:
        models, decision = _apply_update(start, update)
        scores = apply_decision(decision, models and compute_log_likelihoods(models, x), groups)
        return -scores.at[jnp.arange(len(x)), indices].get(mode="fill", wrap_negative_indices=False).mean()

    def step(state: tuple[Update, Any]) -> tuple[tuple[Update, Any], Array]:
        update, opt_state, loss, _ = step_optimizer(optimizer, compute_loss, *state)
        return (update, opt_state), -loss

    models, readout = start[0], start[1].readout
    trainable = (models and jax.vmap(to_unconstrained)(models.params), readout and readout.weights)
    zeros = jax.tree.map(jnp.zeros_like, trainable)
    run = loop.iterate(step, (zeros, optimizer.init(zeros)), max_steps, jnp.zeros((), x.dtype))
    models, decision = _apply_update(start, run.state[0])
    # The loop evaluates the objective before each update, so it has not checked the last one.
    is_finite = (run.status != loop.Status.NOT_FINITE) & jnp.isfinite(compute_loss(run.state[0]))
    return (models, decision._replace(weights=jnp.where(is_finite, decision.weights, jnp.nan))), run.history
