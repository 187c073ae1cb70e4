"""A tree of full-covariance Gaussians over patches, fitted to one noisy signal, and its Wiener estimate.

A state is held as the precision `P` of its noisy patches. In unit noise, `P @ patch` is both the state's
estimate of the noise and, dotted with the patch, its log-density, so one product serves for both.
"""

from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils import xla
from jaxhmt._utils.arrays import append_axes, apply_binomial_filter, repeat_trailing_axes
from jaxhmt.denoising import patches
from jaxhmt.denoising.config import PatchTreeConfig
from jaxhmt.denoising.patches import Image, Patches
from jaxhmt.noise.model import Channels, Estimate

# EM is stochastic: each pass samples this many patches, and moves the statistics towards theirs by the step
# size. The last passes are averaged.
PASS_COUNT, AVERAGED_PASS_COUNT, PATCHES_PER_PASS, STEP_SIZE = 24, 6, 3840, 1 / 1.3
LEVEL_WEIGHT_RATIO = 1.45  # per space axis; a finer level has more patches, and more effect on the error
STATE_PSEUDO_COUNT, TRANSITION_PSEUDO_COUNT = 0.3, 0.1  # so that an unused state can recover

TEMPERING = 0.6  # patches overlap, so the likelihood counts each sample several times
GRID_SHIFT = 5  # the estimate is the mean over two grids, this far apart along every axis
VARIANCE_OFFSET = 0.04  # overlapping patches are weighted by 1 / (variance + this), which bounds the weight
HIGH_FREQUENCY_CORRECTION = 0.2  # the fraction of a coarser level's correction that is used at its Nyquist


class _Params(NamedTuple):
    precisions: Float[Array, "states features features"]
    gains: Float[Array, " states"]  # the mean Wiener gain, which is also the posterior variance
    log_normalizers: Float[Array, " states"]
    transitions: Float[Array, "levels states states"]


def estimate_noise(x: Channels, noise_std: Channels | None, config: PatchTreeConfig) -> Estimate:
    """The estimate for periodic `x`, in white noise whose standard deviation is `noise_std`, or else 1."""
    space, ndim, width = tuple(range(1, x.ndim)), x.ndim - 1, config.width

    def stack_grids(values: Array) -> Image:
        return jnp.stack([values, jnp.roll(values, (GRID_SHIFT,) * ndim, space)])

    def average_grids(grids: Image) -> Array:
        return (grids[0] + jnp.roll(grids[1], (-GRID_SHIFT,) * ndim, space)) / 2

    levels, units = patches.build_pyramid(stack_grids(x), width, config.depth), [1] * config.depth
    if noise_std is not None:
        stds = patches.compute_patch_stds(stack_grids(noise_std), width, config.depth)
        units = [jnp.tile(std, (width**ndim, *(1,) * x.ndim)) for std in stds]
        levels = [_subtract_means(level, len(x)) / unit for level, unit in zip(levels, units, strict=True)]
    params = _fit_params(lax.stop_gradient(levels), len(x), config.state_count)
    estimates = patches.map_strips(partial(_estimate_patch_noise, params, len(x)), levels)
    (noise, variance), *finer = map(partial(_average_patches, width=width), estimates, units)

    # A patch's mean passes unchanged with its noise, except for what the coarser level removes from it.
    variance += width**-ndim
    for level_noise, level_variance in finer:
        excess = noise - patches.downsample_patches(patches.extract_patches(level_noise, width), width)
        smooth = apply_binomial_filter(excess, 1, ndim)
        correction = HIGH_FREQUENCY_CORRECTION * excess + (1 - HIGH_FREQUENCY_CORRECTION) * smooth
        correction = patches.upsample_to_patches(correction, width)
        noise = level_noise + patches.overlap_add_patches(correction, width)
        variance = level_variance + jnp.minimum(repeat_trailing_axes(variance, ndim) / 2**ndim, width**-ndim)
    variance = jnp.broadcast_to(average_grids(variance), x.shape)
    return Estimate(average_grids(noise), variance if noise_std is None else variance * noise_std**2)


def _estimate_patch_noise(params: _Params, channel_count: int, levels: list[Patches]) -> list[Patches]:
    """The posterior mean of each patch's noise, with its variance as one more feature."""
    boundaries = np.cumsum([level[0].size for level in levels])[:-1].tolist()

    def join_levels(levels: list[Patches]) -> Array:
        return jnp.concatenate([level.reshape(len(level), -1) for level in levels], 1)

    def split_levels(values: Array) -> list[Patches]:
        parts = zip(jnp.split(values, boundaries, 1), levels, strict=True)
        return [part.reshape(-1, *level.shape[1:]) for part, level in parts]

    evidence, noises = _evaluate_states(params, _subtract_means(join_levels(levels), channel_count))
    posterior = patches.compute_state_posteriors(params.transitions, split_levels(TEMPERING * evidence))
    posterior = join_levels(posterior)
    variances = lax.stop_gradient(patches.apply_matrix(params.gains[None], posterior))
    return split_levels(jnp.concatenate([_sum_products(posterior[:, None], noises, 0), variances]))


def _subtract_means(level: Array, channel_count: int) -> Array:
    values = level.reshape(-1, channel_count, *level.shape[1:])
    return (values - values.mean(0, keepdims=True)).reshape(level.shape)


def _evaluate_states(params: _Params, values: Float[Array, "features nodes"]) -> tuple[Array, Array]:
    """Each state's log-density at each node, and its estimate of the patch's noise."""
    noises = patches.apply_matrix(params.precisions.reshape(-1, len(values)), values)
    noises = noises.reshape(-1, *values.shape)
    return params.log_normalizers[:, None] - _sum_products(noises, values[None], 1) / 2, noises


def _sum_products(left: Array, right: Array, axis: int) -> Array:
    """A sum of products, unrolled: XLA's reduction would store the products first."""
    terms = map(jnp.multiply, jnp.unstack(left, axis=axis), jnp.unstack(right, axis=axis))
    return xla.materialize(reduce(jnp.add, terms))


def _average_patches(estimates: Patches, unit: Array | int, width: int) -> tuple[Image, Image]:
    """Each sample's noise and variance: a mean over its patches, weighted by a taper and by precision."""
    taper = np.sin(np.pi * (patches.list_positions(width, estimates.ndim - 2) + 0.5) / width).prod(1)
    variances, nodes = estimates[None, -1:], estimates.shape[1:]
    weights = append_axes(jnp.asarray(taper, estimates.dtype), variances) / (variances + VARIANCE_OFFSET)
    terms = [(estimates[:-1] * unit).reshape(len(taper), -1, *nodes) * weights, variances * weights, weights]
    sums = patches.overlap_add_patches(jnp.concatenate(terms, 1).reshape(-1, *nodes), width)
    return sums[:, :-2] / sums[:, -1:], sums[:, -2:-1] / sums[:, -1:]


def _sample_paths(levels: list[Patches], path_count: int) -> Float[Array, "features passes nodes"]:
    """For each pass, the patches on `path_count` paths from a root to a leaf, level after level."""
    leaves = levels[-1].shape[1:]
    selected = np.resize(np.random.default_rng(0).permutation(prod(leaves)), (PASS_COUNT, path_count))
    grid, *position = np.unravel_index(selected, leaves)
    samples = []
    for height, level in enumerate(reversed(levels)):
        indices = np.ravel_multi_index((grid, *(index >> height for index in position)), level.shape[1:])
        samples.insert(0, level.reshape(len(level), -1)[:, indices.astype(np.int32)])
    return jnp.concatenate(samples, 2)


def _fit_params(levels: list[Patches], channel_count: int, state_count: int) -> _Params:
    """Stochastic EM. Its E step ignores the tree, and treats each level as a mixture."""
    depth, dtype, ndim, leaf_count = len(levels), levels[0].dtype, levels[0].ndim - 2, levels[-1][0].size
    path_count = min(PATCHES_PER_PASS // depth, leaf_count)
    samples = _subtract_means(_sample_paths(levels, path_count), channel_count).swapaxes(0, 1)
    level_weights = LEVEL_WEIGHT_RATIO ** (ndim * np.arange(1 - depth, 1))
    node_weights = jnp.asarray(np.repeat(level_weights, path_count), dtype)[None]
    initial_posterior = _initialize_posterior(samples[0], state_count).reshape(state_count, depth, path_count)

    def run_pass(carry: tuple[_Params, Any], inputs: tuple[Array, ...]) -> tuple[tuple[_Params, Any], None]:
        (params, statistics), (values, is_first, step_size, patches_per_count) = carry, inputs
        log_prior = jnp.log(statistics[2].sum(1) + STATE_PSEUDO_COUNT).T[..., None]
        logits = _evaluate_states(params, values)[0].reshape(initial_posterior.shape) + log_prior
        posterior = jnp.where(is_first, initial_posterior, jax.nn.softmax(logits, 0))
        parents = jnp.concatenate([jnp.full_like(posterior[:, :1], 1 / state_count), posterior[:, :-1]], 1)
        weights = posterior.reshape(state_count, -1) * node_weights
        observed = (
            jnp.einsum("kin,jn->kij", weights[:, None] * values[None], values, precision="highest"),
            weights.sum(1),
            jnp.einsum("kln,mln->lkm", parents, posterior, precision="highest"),
        )
        statistics = jax.tree.map(lambda old, new: old + step_size * (new - old), statistics, observed)
        return (_run_m_step(*statistics, patches_per_count=patches_per_count), statistics), None

    passes, feature_count = np.arange(PASS_COUNT), samples.shape[1]
    averaged_counts = np.maximum(passes - PASS_COUNT + AVERAGED_PASS_COUNT + 1, 1)
    step_sizes = np.where(passes == 0, 1, np.minimum(1 / averaged_counts, STEP_SIZE))
    # Only the last M step corrects for the finite sample; earlier, that would empty the small states.
    patches_per_count = np.full(PASS_COUNT, np.inf, dtype)
    patches_per_count[-1] = min(leaf_count / 2 / path_count, AVERAGED_PASS_COUNT)
    shapes = (state_count, feature_count, feature_count), (state_count,), (depth, state_count, state_count)
    scatters, counts, pairs = (jnp.zeros(shape, dtype) for shape in shapes)
    inputs: Any = samples, passes == 0, step_sizes.astype(dtype), patches_per_count
    start = _Params(scatters, counts, counts, pairs), (scatters, counts, pairs)
    return lax.scan(run_pass, start, inputs)[0][0]


def _initialize_posterior(values: Float[Array, "features nodes"], state_count: int) -> Array:
    """Soft assignments to seed patches, by energy and direction. Most seeds have a high energy."""
    energies = jnp.square(values).sum(0) + 1
    ranks = ((1 - np.linspace(0.97, 0.1, state_count) ** 2) * len(energies)).astype(np.int32)
    seeds = jnp.argsort(energies)[ranks]
    directions, log_energies = values * lax.rsqrt(energies)[None], jnp.log(energies)
    similarity = jnp.square(patches.apply_matrix(directions[:, seeds].T, directions))
    return jax.nn.softmax(8 * similarity - jnp.square(log_energies[seeds, None] - log_energies[None]), 0)


def _run_m_step(scatters: Array, counts: Array, pairs: Array, patches_per_count: Array) -> _Params:
    counts, feature_count = counts[:, None] + 1e-6, scatters.shape[-1]
    values, vectors = jnp.linalg.eigh(scatters / counts[..., None], symmetrize_input=False)
    # An eigenvalue within the rounding error of the largest is unknown, so its direction is not shrunk.
    values = jnp.maximum(values + jnp.finfo(values.dtype).eps * 8 * values[:, -1:], 1)
    # A small sample spreads the eigenvalues of pure noise; this is Gavish and Donoho's optimal shrinkage.
    ratio = jnp.minimum(feature_count / (counts * patches_per_count), 1e6)
    excess = jnp.maximum(values - 1 - ratio, 0) / values
    gains = jnp.sqrt(jnp.maximum(excess**2 - 4 * ratio / values / values, 0))
    inverses = jnp.maximum(1 - gains, 1 / values)
    precisions = jnp.matmul(vectors * inverses[:, None], vectors.mT, precision="highest")
    pairs += TRANSITION_PSEUDO_COUNT
    transitions = pairs / pairs.sum(-1, keepdims=True)
    return _Params(precisions, gains.mean(1), jnp.log(inverses).sum(1) / 2, transitions)
