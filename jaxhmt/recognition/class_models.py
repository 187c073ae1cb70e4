"""One hidden Markov model for each class: the paper's classifier (section 5.2), before any decision."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxhmt._utils import compilation, validation
from jaxhmt._utils.arrays import append_axes, pad_trailing_axes
from jaxhmt.fitting.constraints import ConjugatePrior, apply_floors
from jaxhmt.fitting.em import fit
from jaxhmt.inference import queries
from jaxhmt.inference.semirings import SCALED
from jaxhmt.models.initialization import init
from jaxhmt.models.layout import build_layout
from jaxhmt.models.params import Params
from jaxhmt.recognition.inputs import Examples
from jaxhmt.recognition.labels import ClassIndices
from jaxhmt.wavelets.filters import get_filter_bank
from jaxhmt.wavelets.pyramid import STATIC, Pyramid
from jaxhmt.wavelets.transforms import dwt, require_depth

FOLD_COUNT = 5
EM_STEPS = 40  # divided by the number of shifts
MIN_VARIANCE = 1e-10  # of standardized data
PRIOR_STRENGTH = 4.0  # pseudo-counts, which keep a state from collapsing onto one coefficient
MAX_DEFAULT_LEVELS, MAX_PADDING_RATIO = 10, 1.3
# In 1-D these shifts cover every phase of the two finest levels. Every axis gets the same shift, so images
# and volumes have only the diagonal phases. Unlike those of `swt`, they are not circular.
SHIFTS = (-6, -1, 1, 8)


class ModelConfig(NamedTuple):
    """The options of `dwt` and `init`, and the shifts of the examples, which are modelled as extra bands."""

    wavelet: str = "haar"
    levels: int | None = None
    states: int = 2
    model: str = "tree"
    tying: str = "scale"
    means: bool = False
    scaling: str | None = None
    shifts: tuple[int, ...] = (0,)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClassModels:
    """`params` of standardized examples, stacked along a first axis of classes, and their transform.

    `params` describes one band of scaling coefficients, the channels' mean. If that is modelled and there
    are several channels, `contrasts` has mixtures for their differences.
    """

    params: Params
    wavelet: str = field(metadata=STATIC)
    shifts: tuple[int, ...] = field(metadata=STATIC)
    contrasts: Params | None = None

    @property
    def components(self) -> list[Params]:
        """The independent factors of the likelihood, in the order of the pyramids from `transform`."""
        return [self.params] if self.contrasts is None else [self.params, self.contrasts]

    def transform(self, x: Examples) -> list[Pyramid]:
        """The coefficients of `x` that each of `components` describes."""
        return _transform(x, self.wavelet, self.shifts, self.params.structure.levels)[: len(self.components)]


def check_config(config: ModelConfig, space: tuple[int, ...]) -> ModelConfig:
    """`config` with `levels` set: by default, the greatest depth within `MAX_PADDING_RATIO`."""
    get_filter_bank(config.wavelet)
    validation.require_count("states", config.states)
    validation.require_choice("tying", config.tying, ("scale", "trees", "none"))
    if config.levels is not None:
        return config._replace(levels=require_depth(config.levels, space))
    depths = range(2, min(min(space).bit_length(), MAX_DEFAULT_LEVELS + 1))
    allowed = [depth for depth in depths if all(n + -n % 2**depth <= MAX_PADDING_RATIO * n for n in space)]
    return config._replace(levels=max(allowed, default=1))


def _transform(x: Examples, wavelet: str, shifts: tuple[int, ...], levels: int) -> list[Pyramid]:
    """The transform of `x`, padded to a divisible size, with shifts and channels as bands; and, if there are
    several channels, the contrasts of their scaling coefficients."""
    space, margin = [n + -n % 2**levels for n in x.shape[2:]], max(map(abs, shifts))
    padded = pad_trailing_axes(x, [(margin, margin + -n % 2**levels) for n in x.shape[2:]], "symmetric")
    copies = [padded[:, :, *(slice(margin + shift, margin + shift + n) for n in space)] for shift in shifts]
    coeffs = dwt(jnp.concatenate(copies, 1), wavelet, levels, ndim=len(space))
    assert coeffs.approx is not None
    details = [level.reshape(len(x), -1, *level.shape[3:]) for level in coeffs.details]
    approx = coeffs.approx.reshape(len(x), len(shifts), -1, *coeffs.approx.shape[2:]).mean(1)
    tree = replace(coeffs, details=details, approx=approx.mean(1))
    if x.shape[1] == 1:
        return [tree]
    # Helmert contrasts: each channel minus the mean of those before it.
    counts = append_axes(jnp.arange(1, x.shape[1], dtype=x.dtype)[None], approx)
    return [tree, Pyramid([approx[:, 1:] - jnp.cumsum(approx[:, :-1], 1) / counts], ndim=len(space))]


@compilation.jit
def compute_log_likelihoods(models: ClassModels, x: Examples) -> Float[Array, "examples classes"]:
    """The log-likelihood of each example under each class's model."""
    return _sum_log_likelihoods(models, models.transform(x))


def _sum_log_likelihoods(models: ClassModels, coeffs: list[Pyramid]) -> Float[Array, "examples classes"]:
    def compute(params: Params, pyramid: Pyramid) -> Array:
        # Fitted probabilities are floored. `log_likelihood` cannot know that, and compiles a second sweep.
        layout = build_layout(params.structure, params.labels, pyramid)
        return queries.compute_log_likelihood(layout.build_problem(params), SCALED)

    return lax.map(lambda model: sum(map(compute, model.components, coeffs)), models).T


def fit_with_prior(
    start: Params, coeffs: Pyramid, weights: Array | None, min_variance: float, step_count: int
) -> Params:
    """`fit` under a weak prior that is centred on `start`."""
    return fit(
        start,
        coeffs,
        max_steps=step_count,
        tol=0,  # a stopping rule would let rounding, and so the data's units, change the result
        weights=weights,
        regularizer=ConjugatePrior(start, PRIOR_STRENGTH),
        accelerate=False,
        min_variance=min_variance,
        keep_zeros=False,
        order_states=False,
    ).params


def select_indices(mask: Bool[Array, " examples"], size: int) -> Int[Array, " size"]:
    """The indices where `mask` is True, repeated cyclically or truncated to `size`."""
    indices = jnp.nonzero(mask, size=size)[0]
    return indices[jnp.arange(size, dtype=jnp.int32) % jnp.maximum(mask.sum(dtype=jnp.int32), 1)]


@compilation.jit
def fit_class_models(
    x: Examples,
    indices: ClassIndices,
    *,
    class_count: int,
    max_class_size: int,
    config: ModelConfig,
    score: Callable[[ClassModels, list[Pyramid]], Array] = _sum_log_likelihoods,
) -> tuple[ClassModels, Float[Array, "examples scores"]]:
    """The models of all the examples, and each example's `score` under models fitted without its fold."""
    options: dict[str, Any] = config._asdict()
    coeffs = _transform(lax.stop_gradient(x), *map(options.pop, ("wavelet", "shifts", "levels")))
    coeffs = coeffs if config.scaling else coeffs[:1]
    membership = jnp.arange(class_count)[:, None] == indices[None]
    folds = (jnp.cumsum(membership, 1, dtype=jnp.int32) * membership).sum(0) % FOLD_COUNT

    def fit_class(mask: Bool[Array, " examples"]) -> ClassModels:
        rows = select_indices(mask, max_class_size)
        weights = (jnp.arange(max_class_size) < mask.sum()).astype(x.dtype)  # zero for the repeats

        def fit_component(pyramid: Pyramid, options: dict[str, Any]) -> Params:
            pyramid = jax.tree.map(lambda leaf: leaf[rows], pyramid)
            start = init(pyramid, **options)
            start = apply_floors(start, start, jnp.asarray(MIN_VARIANCE, x.dtype))
            return fit_with_prior(start, pyramid, weights, MIN_VARIANCE, EM_STEPS // len(config.shifts))

        params, *contrasts = map(fit_component, coeffs, [options, {"states": config.states, "means": True}])
        return ClassModels(params, config.wavelet, config.shifts, *contrasts)

    def fit_fold(fold: Array) -> tuple[ClassModels, Array]:
        training = membership & (folds != fold)[None]
        models = jax.vmap(fit_class)(jnp.where(training.any(1, keepdims=True), training, membership))
        return models, score(models, coeffs)

    models, scores = lax.map(fit_fold, jnp.arange(FOLD_COUNT + 1))  # the last fold is empty
    return jax.tree.map(lambda leaf: leaf[-1], models), scores[folds, jnp.arange(len(x))]
