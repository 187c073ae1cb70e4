"""Features from one model of all the examples: its expected statistics, which span the Fisher score."""

from dataclasses import dataclass, replace
from math import prod
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation
from jaxhmt._utils.arrays import append_axes
from jaxhmt.fitting import em
from jaxhmt.fitting.constraints import ConjugatePrior
from jaxhmt.fitting.e_step import EStep
from jaxhmt.inference import queries, state_layout
from jaxhmt.inference.graph import StepPosterior
from jaxhmt.inference.semirings import SCALED
from jaxhmt.models.emissions.gaussian import Gaussian, standardize
from jaxhmt.models.inputs import SweepConfig
from jaxhmt.models.layout import Nodes, build_layout
from jaxhmt.models.params import Params, Structure
from jaxhmt.recognition import inputs
from jaxhmt.recognition.class_models import PRIOR_STRENGTH
from jaxhmt.recognition.inputs import Examples, InputSpec
from jaxhmt.wavelets import undecimated
from jaxhmt.wavelets.filters import get_filter_bank
from jaxhmt.wavelets.pyramid import Pyramid

WAVELETS = ("haar", "coif1", "sym4")
STATE_COUNT = 4
EM_STEPS = 4  # more steps move the states into the tails, and do not improve accuracy
MIN_TRAINING_EXAMPLES, MAX_TRAINING_SAMPLES = 4, 2**15
MIN_VARIANCE = 1e-3  # of companded coefficients
# Offsets that keep divisions, logarithms and the derivatives of square roots finite at zero.
SPREAD_OFFSET, MAGNITUDE_OFFSET, OCCUPANCY_OFFSET, SQRT_OFFSET = 1e-5, 1e-3, 1e-2, 1e-4
# For each number of space axes:
MAX_LEVELS = {1: 8, 2: 5, 3: 3}
SUBSAMPLING_SIZES = {1: (128, 512), 2: (16, 128), 3: (8,)}  # from these sizes on, the stride is 2, or 4
OCCUPANCY_WINDOWS = {1: 8, 2: 3, 3: 2}
SAMPLE_WINDOWS = {1: 64, 2: 16, 3: 6}


class FeatureGroups[T](NamedTuple):
    """The kinds of feature. All but the last are computed for each level and band."""

    transitions: T  # the expected frequency of each pair of parent and child states
    moments: T  # each state's mean and energy
    magnitudes: T  # the coefficients' mean magnitude, energy and extremes
    occupancy: T  # each state's expected frequency in each of a few windows
    samples: T  # the example itself, downsampled


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FeatureModel:
    """The result of `fit_features`.

    Attributes:
        params: A tree with means, of the companded coefficients `arcsinh(w / spreads)`.
        spreads: The mean magnitude of the coefficients in each level and band.
        frame: The examples' shape and units; None inside a classifier, which has its own.
    """

    params: Params
    spreads: Float[Array, "levels bands"]
    frame: InputSpec | None = None


def fit_features(x: ArrayLike, *, ndim: int | None = None, channel_axis: int | None = None) -> FeatureModel:
    """Fit the model for `extract_features`, without labels. The arguments are those of `fit_classifier`."""
    spec, examples = inputs.fit_input_spec("x", x, ndim, channel_axis)
    return replace(fit_feature_model(examples), frame=spec)


def extract_features(model: FeatureModel, x: ArrayLike) -> Float[Array, "examples features"]:
    """The expected statistics of each example, as a row for any classifier; standardize the columns first.

    For every level of three undecimated wavelets and of the scaling coefficients, they are the expected
    transition counts, each state's mean and energy, the coefficients' mean magnitude, energy and extremes,
    and each state's frequency in a few overlapping windows. The last columns are the example, downsampled.
    """
    inputs.require_model("model", model, FeatureModel, "fit_features")
    if model.frame is None:
        raise ValueError("model belongs to a classifier, so model.frame is None; use fit_features to get one")
    examples = inputs.check_examples(model.frame, x)
    groups = inputs.map_examples(compute_feature_groups, replace(model, frame=None), examples)
    return jnp.concatenate(groups, axis=1)


def fit_feature_model(x: Examples) -> FeatureModel:
    """The model of a few evenly spaced examples, which suffice to locate the states."""
    example_count = min(len(x), max(MIN_TRAINING_EXAMPLES, MAX_TRAINING_SAMPLES // prod(x.shape[1:])))
    return _fit_model(x[np.linspace(0, len(x) - 1, example_count).round().astype(int)])


@compilation.jit
def _fit_model(x: Examples) -> FeatureModel:
    """EM from its shared steps: `init` and `fit` need an undecimated size that `2**levels` divides."""
    details = _compute_details(lax.stop_gradient(x))
    node_axes = (1, *range(3, details.ndim))
    spreads = jnp.abs(details).mean(node_axes) + SPREAD_OFFSET
    coeffs, (levels, bands) = _build_pyramid(details, spreads), spreads.shape
    values = jnp.stack(coeffs.details)
    mean, std = values.mean(node_axes)[..., None], values.std(node_axes)[..., None]
    quantiles = [NormalDist().inv_cdf((state + 0.5) / STATE_COUNT) for state in range(STATE_COUNT)]
    means = mean + std * jnp.asarray([[quantiles]], x.dtype)
    start = Params(
        jnp.full((bands, STATE_COUNT), 1 / STATE_COUNT, x.dtype),
        jnp.full((levels - 1, bands, STATE_COUNT, STATE_COUNT), 1 / STATE_COUNT, x.dtype),
        Gaussian(jnp.broadcast_to(jnp.square(std / 2) + MIN_VARIANCE, means.shape), means),
        Structure(levels, ndim=coeffs.ndim, bands=bands),
    )
    # Undecimated statistics count each level's nodes as in one shift; unweighted, the prior would dominate.
    weights = jnp.full(len(x), 2.0 ** (levels * coeffs.ndim), x.dtype)
    e_step = EStep(start, coeffs, weights, SweepConfig(SCALED))
    objective = em.Objective(None, ConjugatePrior(start, PRIOR_STRENGTH), jnp.asarray(MIN_VARIANCE, x.dtype))

    def step(_: Array, state: em.EMState) -> em.EMState:
        return em.update_em(state, e_step.compute_statistics(state.params), objective, frozen=frozenset())[0]

    return FeatureModel(lax.fori_loop(0, EM_STEPS, step, em.EMState(start)).params, spreads)


@compilation.jit
def compute_feature_groups(model: FeatureModel, x: Examples) -> FeatureGroups[Array]:
    """The features of standardized examples, each group with a variance-stabilizing transform."""
    details, params = _compute_details(x), model.params
    coeffs, ndim = _build_pyramid(details, model.spreads), x.ndim - 2
    tied_shape, space_axes = (*details.shape[1:3], *(1,) * ndim), range(3, details.ndim)

    def summarize(nodes: Nodes, posterior: StepPosterior) -> tuple[tuple[Array, ...], Array]:
        states, z = state_layout.stack(posterior.states), standardize(nodes.emission, nodes.values[None])
        moments = (state_layout.sum_nodes(states * power, tied_shape) for power in (z, z * z))
        sums = posterior.sum_pairs(tied_shape), *moments
        return sums, _pool_windows(states, OCCUPANCY_WINDOWS[ndim], ndim)

    problem = build_layout(params.structure, params.labels, coeffs).build_problem(params)
    ((sums, occupancy),) = queries.compute_expectations(problem, SCALED, summarize).summaries
    pairs, first, second = (total / prod(coeffs.get_space_shape(0)) for total in sums)
    frequencies = pairs.sum(1) + OCCUPANCY_OFFSET
    moments = [first * lax.rsqrt(frequencies), jnp.log((second + OCCUPANCY_OFFSET) / frequencies)]
    spreads = model.spreads[:, None]
    magnitudes = [  # of every coefficient, so that subsampling cannot hide a spike
        jnp.log(jnp.abs(details).mean(space_axes) / spreads + MAGNITUDE_OFFSET),
        jnp.log(jnp.square(details).mean(space_axes) / spreads**2 + MAGNITUDE_OFFSET),
        jnp.arcsinh(details.max(space_axes) / spreads),
        jnp.arcsinh(details.min(space_axes) / spreads),
    ]

    def flatten(values: Array, example_axis: int) -> Array:
        return jnp.moveaxis(values, example_axis, 0).reshape(len(x), -1)

    return FeatureGroups(
        transitions=flatten(jnp.sqrt(pairs + SQRT_OFFSET), 3),
        moments=flatten(jnp.stack(moments), 3),
        magnitudes=flatten(jnp.stack(magnitudes), 2),
        occupancy=flatten(jnp.sqrt(occupancy + SQRT_OFFSET), 2),
        samples=flatten(_pool_windows(jnp.asarray(x), SAMPLE_WINDOWS[ndim], ndim), 0),
    )


def _compute_details(x: Examples) -> Float[Array, "levels examples bands *space"]:
    """Every wavelet's undecimated details, and Haar's scaling coefficients, as the bands of one tree."""
    levels = min(max(min(x.shape[2:]).bit_length() - 2, 1), MAX_LEVELS[x.ndim - 2])
    rows = jnp.reshape(x, (-1, *x.shape[2:]))
    banks = [*map(get_filter_bank, WAVELETS), get_filter_bank("haar")[[0, 0]]]
    bands = [undecimated.analyze(rows, jnp.asarray(bank, x.dtype), levels)[0] for bank in banks]
    details = jnp.concatenate([*bands[:-1], bands[-1][:, :, :1]], axis=2)
    return details.reshape(levels, len(x), -1, *x.shape[2:])


def _build_pyramid(details: Float[Array, "levels examples bands *space"], spreads: Array) -> Pyramid:
    """The coefficients that the model describes: subsampled, and companded so that a few examples of large
    amplitude do not occupy the states. The shifts keep each parent between its children."""
    ndim = details.ndim - 3
    stride = 2 ** sum(min(details.shape[3:]) >= size for size in SUBSAMPLING_SIZES[ndim])
    shifts, axes = ((1 - stride) * 2 ** np.arange(len(details)))[::-1].tolist(), tuple(range(-ndim, 0))
    levels = [jnp.roll(level, shift, axes) for level, shift in zip(details, shifts, strict=True)]
    z = jnp.stack([level[..., *[slice(None, None, stride)] * ndim] for level in levels])
    z /= append_axes(spreads[:, None], z)
    companded = jnp.copysign(jnp.log(jnp.abs(z) + jnp.sqrt(z * z + 1)), z)  # faster than jnp.arcsinh
    return Pyramid(jnp.unstack(companded), ndim=ndim, decimated=False)


def _pool_windows(values: Array, max_window_count: int, ndim: int) -> Array:
    """Means in overlapping triangular windows along each of the last `ndim` axes."""
    for size in values.shape[-ndim:]:
        window_count = min(max_window_count, size)
        distances = (np.arange(size)[:, None] + 0.5) * window_count / size - (np.arange(window_count) + 0.5)
        windows = np.maximum(1 - abs(distances), 0)
        weights = jnp.asarray(windows / windows.sum(0), values.dtype)
        values = jnp.tensordot(values, weights, (values.ndim - ndim, 0), precision="highest")
    return values
