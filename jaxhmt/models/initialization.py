"""Starting parameters, from moments of the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import pi

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, sharding, validation, xla
from jaxhmt._utils.arrays import append_axes
from jaxhmt.models import partitioning
from jaxhmt.models.data_scale import compute_variance_floor, get_relative_floor, measure_scale
from jaxhmt.models.emissions.circular_gaussian import CircularGaussian
from jaxhmt.models.emissions.family import Emission, get_family
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.emissions.student_t import StudentT
from jaxhmt.models.emissions.vector_gaussian import VectorGaussian
from jaxhmt.models.inputs import require_finite_data
from jaxhmt.models.layout import Layout, build_layout
from jaxhmt.models.noise import check_optional_noise
from jaxhmt.models.params import (
    MODELS,
    SCALINGS,
    Params,
    Scaling,
    Structure,
    check_params,
    require_supported_structure,
)
from jaxhmt.models.tying import check_tying
from jaxhmt.wavelets.pyramid import Pyramid, check_pyramid

INITIAL_DOF = 8.0
# A transition's logit falls by the first number for each rank between the states, down to the second.
PERSISTENCE, SPARSE_PERSISTENCE = (1.2, -8), (1.5, -6)
SPARSE_LOG_ODDS = -2.3  # of a sparse model's last state against its first
MIN_SPARSE_VARIANCE = 36  # of its last state, in units of the noise's


def init(
    coeffs: Pyramid,
    *,
    states: int = 2,
    model: str = "tree",
    tying: str | Sequence[ArrayLike] = "scale",
    means: bool = False,
    emission: str | Callable[[Emission], Emission] | None = None,
    scaling: str | None = None,
    classes: int | None = None,
    key: Array | None = None,
    noise_variance: ArrayLike = 0,
) -> Params:
    """Starting parameters for `fit`, with each row's states ranging from small to large variance.

    Args:
        coeffs: The data; leading axes are observations of one model.
        states: The number of hidden states at each node.
        model: `"tree"` links each state to its parent's, `"chain"` to its left neighbour's along the last
            axis, and `"independent"` to none.
        tying: Which nodes share parameters. `"scale"`: those of one level and band. `"trees"`: those at
            the same position in their tree. `"none"`. Or, for each level, integer labels from 0 that
            broadcast to `(bands, *space)`.
        means: Whether the states have means to learn; otherwise they are fixed at zero.
        emission: `"gaussian"` (the default; circular if `coeffs` is complex, and with full covariances if
            it has features), `"student_t"`, or a function that turns those starting values into your own.
        scaling: `"mixture"` models the scaling coefficients too, and `"parent"` also makes each one's
            state the parent of the roots at its position. By default they are left out.
        classes: The number of tying labels; needed only where those are traced.
        key: Randomizes the start, for restarts. Without it the start is deterministic.
        noise_variance: As in `fit`. If positive, the start is a sparse model of the clean coefficients: its
            first state has next to no variance, and its last has that of the largest coefficients.

    Example:
        >>> hmt.init(hmt.dwt(pywt.data.ecg(), "db2", 4), states=3).emission.variances.shape
        (4, 1, 3)
    """
    original, coeffs, states = coeffs, check_pyramid(coeffs), validation.require_count("states", states)
    if original.is_complex and (means or scaling or emission == "student_t"):
        raise ValueError(
            "coeffs is complex, so its states are circular Gaussians: with no means and no scaling"
        )
    validation.require_choice("model", model, MODELS)
    validation.require_choice("scaling", scaling, SCALINGS)
    if not callable(emission):
        validation.require_choice("emission", emission, (None, "gaussian", "student_t"))
    if emission == "student_t" and coeffs.features is not None:
        raise ValueError("emission='student_t' is for scalar coefficients, but coeffs has features")
    if scaling == "parent" and model != "tree":
        raise ValueError(f"scaling='parent' needs model='tree', not {model!r}; use scaling='mixture'")
    if not isinstance(means, bool | np.bool_):
        raise ValueError(f"means must be True or False, not {means!r}; tree_params takes given means")

    tying, labels, classes = check_tying(tying, coeffs, classes)
    space = coeffs.get_space_shape(0) if tying in ("none", "labels") else None
    sizes = coeffs.ndim, coeffs.band_count, space, classes, coeffs.features
    structure = Structure(len(coeffs.details), model, tying, *sizes, scaling)
    require_supported_structure(structure, coeffs)
    require_finite_data(structure, coeffs)
    noise = check_optional_noise("noise_variance", noise_variance, structure, coeffs, 1)
    if noise is not None and (means or states < 2 or original.features or emission not in (None, "gaussian")):
        raise ValueError("noise_variance needs at least two states of scalar Gaussians, with means=False")
    if noise is not None and validation.violates(lambda _, v: v == 0, noise):
        raise ValueError("noise_variance must be positive in every row; omit it for clean coefficients")

    partition_counts = partitioning.count_device_partitions(structure, coeffs)
    params = _initialize_params(
        coeffs,
        labels,
        key,
        noise,
        structure=structure,
        state_count=states,
        has_means=bool(means),
        is_circular=original.is_complex,
        partition_counts=partition_counts,
    )
    convert = _convert_to_student_t if emission == "student_t" else emission
    return check_params(replace(params, emission=convert(params.emission))) if callable(convert) else params


def _convert_to_student_t(start: Gaussian) -> StudentT:
    return StudentT(
        start.variances * (1 - 2 / INITIAL_DOF), jnp.full_like(start.variances, INITIAL_DOF), start.means
    )


@compilation.jit
@sharding.run_on_any_mesh()
def _initialize_params(
    coeffs: Pyramid,
    labels: tuple[Array, ...] | None,
    key: Array | None,
    noise_variance: Array | None,
    *,
    structure: Structure,
    state_count: int,
    has_means: bool,
    is_circular: bool,
    partition_counts: partitioning.PartitionCounts,
) -> Params:
    coeffs, dtype = partitioning.partition(coeffs, None, partition_counts)[0], coeffs.details[0].dtype
    transition_key, emission_key, scaling_key = [None] * 3 if key is None else jax.random.split(key, 3)
    initial_rows, transition_rows = structure.probability_rows
    initial_shape = (*initial_rows, *(state_count,) * (2 if structure.scaling == "parent" else 1))
    initial = jnp.full(initial_shape, 1 / state_count, dtype)
    logits = _get_transition_logits(structure, state_count, is_sparse=noise_variance is not None)
    logits = jnp.broadcast_to(jnp.asarray(logits, dtype), (*transition_rows, state_count, state_count))
    if transition_key is not None:
        logits += jax.random.normal(transition_key, (*transition_rows, 1, state_count), dtype) / 2

    octaves = xla.choose_unrolled_octaves(sum(level.size for level in coeffs.details), 0, False)
    if is_circular:  # the start is that of real coefficients with the same power
        magnitudes = [jnp.hypot(level[..., 0], level[..., 1]) * 0.5**0.5 for level in coeffs.details]
        coeffs = replace(coeffs, details=magnitudes, approx=None, features=None)
    layout, scaling = build_layout(structure, labels, _add_full_mask(coeffs), octaves), None
    floor = compute_variance_floor(measure_scale(layout)._replace(quantization_sum=0.0))
    if noise_variance is not None:
        emission = _initialize_sparse_emission(layout, state_count, noise_variance, emission_key)
    else:
        emission = _initialize_emission(layout, state_count, has_means, floor, emission_key)
    if is_circular:
        emission = CircularGaussian(emission.variances)
    if structure.scaling and coeffs.approx is not None:
        details = [jnp.expand_dims(coeffs.approx, len(coeffs.batch_shape))]
        approx = _add_full_mask(Pyramid(details, ndim=coeffs.ndim, features=coeffs.features))
        start = _initialize_emission(
            build_layout(Structure(1), None, approx), state_count, True, floor, scaling_key
        )
        scaling = Scaling(
            jnp.full(state_count, 1 / state_count, dtype), jax.tree.map(lambda leaf: leaf[0], start)
        )
    return Params(initial, jax.nn.softmax(logits), emission, structure, scaling, labels)


def _get_transition_logits(structure: Structure, state_count: int, is_sparse: bool) -> np.ndarray:
    """States tend to persist, which also tells EM that the states of one rank belong together."""
    rank, (slope, minimum) = np.arange(state_count), SPARSE_PERSISTENCE if is_sparse else PERSISTENCE
    logits = np.maximum(-slope * abs(rank[:, None] - rank), minimum) * (structure.model != "independent")
    return logits + SPARSE_LOG_ODDS * np.linspace(0, 1, state_count) * is_sparse


def _add_full_mask(coeffs: Pyramid) -> Pyramid:
    """`coeffs` with a mask, which the stages then extend to their padding."""
    full = [jnp.ones(coeffs.get_node_shape(level), bool) for level in range(len(coeffs.details))]
    return replace(coeffs, mask=coeffs.mask or full)


def _initialize_sparse_emission(
    layout: Layout, state_count: int, noise_variance: Array, key: Array | None
) -> Gaussian:
    """With the noise added, the variances rise geometrically to half the energy-weighted mean square."""
    noise = jnp.broadcast_to(noise_variance, (*layout.structure.row_shape, 1))
    squares = [
        jnp.square(n.values[:, None]) / v
        for n, v in zip(layout.nodes, layout.gather_rows(noise), strict=True)
    ]
    energies = layout.gather_rows(layout.sum_into_rows(squares) + 1)
    largest = (
        layout.sum_into_rows([s * (s / energy) for s, energy in zip(squares, energies, strict=True)]) / 2
    )
    if key is not None:
        largest *= jnp.exp(0.7 * jax.random.normal(key, largest.shape, largest.dtype))
    exponents = jnp.broadcast_to(
        jnp.linspace(0, 1, state_count, dtype=noise.dtype), (*noise.shape[:-1], state_count)
    )
    ratios = jnp.maximum(largest, MIN_SPARSE_VARIANCE) ** exponents - 1
    return Gaussian(noise * jnp.maximum(ratios, get_relative_floor(noise.dtype)))  # zero has no density


def _initialize_emission(
    layout: Layout, state_count: int, has_means: bool, floor: Array, key: Array | None
) -> Emission:
    values = [nodes.values[:, None] for nodes in layout.nodes]  # as if for one state
    masks = [nodes.is_observed[:, None] for nodes in layout.nodes if nodes.is_observed is not None]
    counts = layout.sum_into_rows([mask.astype(floor.dtype) for mask in masks])

    def average(staged: Sequence[Array]) -> Float[Array, "*rows_states_event"]:
        """Each row's mean; for a row with nothing observed, the mean of them all."""
        sums = layout.sum_into_rows(
            [jnp.where(append_axes(m, v), v, 0) for v, m in zip(staged, masks, strict=True)]
        )
        pooled = sums.sum(range(counts.ndim), keepdims=True) / jnp.maximum(counts.sum(), 1)
        return jnp.where(
            append_axes(counts, sums) > 0, sums / append_axes(jnp.maximum(counts, 1), sums), pooled
        )

    mean = average(values) if has_means else None
    if mean is not None:
        values = [v - row_mean for v, row_mean in zip(values, layout.gather_rows(mean), strict=True)]
    mean_square = average([v * v for v in values]) + floor
    # Heavy tails pull the mean square far above what the mean magnitude implies; the states span the two.
    bulk_variance = jnp.minimum(
        pi / 2 * jnp.square(average([jnp.abs(v) for v in values])) + floor, mean_square
    )
    ratio = (bulk_variance / mean_square).mean(range(counts.ndim, mean_square.ndim))

    shape = (*counts.shape[:-1], state_count)
    rank = jnp.broadcast_to(
        jnp.asarray(np.linspace(-1, 1, state_count) * (state_count > 1), floor.dtype), shape
    )
    log_factor = rank * np.log(2).item() + (state_count > 1) * (1 - rank) / 2 * jnp.log(ratio)
    offset = append_axes(rank / 4, mean_square)
    if key is not None:
        variance_key, mean_key = jax.random.split(key)
        log_factor += 0.7 * jax.random.normal(variance_key, shape, floor.dtype)
        offset = jax.random.normal(mean_key, (*shape, *mean_square.shape[len(shape) :]), floor.dtype)
    means = None if mean is None else mean + offset * jnp.sqrt(mean_square)

    if layout.coeffs.features is None:
        start = Gaussian(mean_square * jnp.exp(log_factor), means)
    else:
        covariance = average([v[..., :, None] * v[..., None, :] for v in values])
        identity = jnp.broadcast_to(jnp.eye(layout.coeffs.features, dtype=floor.dtype), covariance.shape)
        covariance = 0.99 * covariance + 0.01 * mean_square[..., None] * identity
        start = VectorGaussian(covariance * jnp.exp(log_factor)[..., None, None], means)
    return get_family(start).floored(start, jnp.broadcast_to(floor, shape))
