"""A label for every sample: class likelihoods at several levels, fused on a tree whose states are classes."""

from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import compilation, validation
from jaxhmt._utils.arrays import pad_trailing_axes
from jaxhmt.inference import tree_posterior
from jaxhmt.models.emissions.family import get_family
from jaxhmt.models.initialization import init
from jaxhmt.models.params import Params
from jaxhmt.recognition import inputs
from jaxhmt.recognition.class_models import fit_with_prior, select_indices
from jaxhmt.recognition.inputs import Examples, InputSpec
from jaxhmt.recognition.labels import Classes, ClassIndices, decode_labels, fit_classes
from jaxhmt.wavelets.pyramid import STATIC, Pyramid

STATE_COUNT = 4
EM_STEPS = 20
MAX_TRAINING_BLOCKS = 2**13  # for each class and level
MIN_VARIANCE = 1e-8  # of standardized data
MIN_LOG_EVIDENCE = -4.0  # of one block for a class, so that an outlier cannot decide the label
SWITCH_PROBABILITY = 5e-3  # that a node's class differs from its parent's
# For each number of space axes:
BLOCK_SIZE = {1: 8, 2: 4, 3: 2}
MAX_MIXTURE_LEVELS = {1: 4, 2: 3, 3: 2}
MAX_TREE_LEVELS = {1: 9, 2: 6, 3: 4}
EVIDENCE_WEIGHT = {1: 0.3, 2: 0.3, 3: 0.5}  # blocks overlap, so each sample is counted many times


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Segmenter:
    """The result of `fit_segmenter`.

    Attributes:
        classes: `.names` has the labels, in the order of the last axis of `segment_log_probabilities`.
        mixtures: The models of the blocks' Haar coefficients, stacked along two leading axes: levels from
            fine to coarse, then classes.
        frame: The training examples' shape and units.
    """

    classes: Classes = field(metadata=STATIC)
    mixtures: Params
    frame: InputSpec


def fit_segmenter(
    examples: ArrayLike,
    labels: Any,
    *,
    num_classes: int | None = None,
    ndim: int | None = None,
    channel_axis: int | None = None,
) -> Segmenter:
    """Fit texture models of signals, images or volumes. The options are those of `fit_classifier`.

    Args:
        examples: Of one size, along the first axis, each of a single class. One for each class is enough.
        labels: An integer or a string for each example.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(3, 1001)) * [[1], [4], [16]]
        >>> segmenter = hmt.fit_segmenter(x, ["low", "medium", "high"])
        >>> hmt.segment(segmenter, np.concatenate([x[2, :500], x[0, 500:]]))[[250, 750]].tolist()
        ['high', 'low']
    """
    spec, x = inputs.fit_input_spec("examples", examples, ndim, channel_axis)
    classes, indices = fit_classes(labels, len(x), num_classes)
    class_count, space = len(classes.names), x.shape[2:]
    if min(space) < (block_size := BLOCK_SIZE[len(space)]):
        raise ValueError(f"examples have size {space}, but need at least {block_size} along each axis")
    if validation.violates(lambda xp, v: xp.bincount(v, minlength=class_count) == 0, indices):
        raise ValueError(f"labels must hold each of the num_classes={num_classes} classes")
    return Segmenter(classes, _fit_mixtures(x, indices, class_count=class_count), spec)


def segment(segmenter: Segmenter, x: ArrayLike) -> Any:
    """The most probable label of each sample or pixel of `x`, which may have any size, and batch axes.

    The labels are returned as by `classify`. If the segmenter has no channels, a batch whose last axis is at
    most 4 long is refused, since it is probably a colour image.
    """
    log_probabilities = segment_log_probabilities(segmenter, x)
    return decode_labels(segmenter.classes, log_probabilities)


def segment_log_probabilities(segmenter: Segmenter, x: ArrayLike) -> Float[Array, "... classes"]:
    """`log P(class | x)` at each position under the tree of classes, in the order of the sorted labels."""
    inputs.require_model("segmenter", segmenter, Segmenter, "fit_segmenter")
    x, spec, rank = inputs.as_finite("x", x), segmenter.frame, len(segmenter.frame.shape)
    expected = ["any" if axis in spec.space_axes else spec.shape[axis] for axis in range(-rank, 0)]
    sizes = zip(expected, x.shape[-rank:], strict=False)
    if x.ndim < rank or not x.size or any(size not in ("any", actual) for size, actual in sizes):
        suffix = ", ".join(map(str, expected))
        raise ValueError(f"x has shape {x.shape}, but must end in ({suffix}) and not be empty")
    inputs.reject_colour_axis(spec, x)
    examples = inputs.standardize(spec, x.reshape(-1, *x.shape[-rank:]))
    log_probabilities = _fuse_levels(inputs.cast_model(segmenter.mixtures, examples.dtype), examples)
    return log_probabilities.reshape(*x.shape[:-rank], *log_probabilities.shape[1:])


def _extract_blocks(x: Examples, level: int) -> Float[Array, "examples *space features"]:
    """At each position, the Haar transform of a block of the scaling coefficients at `level`.

    The block is centred on the tree's node at that position, and is `BLOCK_SIZE` coefficients wide.
    """
    ndim, stride, size = x.ndim - 2, 2**level, BLOCK_SIZE[x.ndim - 2]
    margin = (size // 2 - 1) * stride
    x = pad_trailing_axes(x, [(margin, size * stride - margin - 1)] * ndim, "symmetric")
    for axis in range(2, x.ndim):
        for lag in (2**finer_level for finer_level in range(level)):
            x = (lax.slice_in_dim(x, 0, -lag, axis=axis) + lax.slice_in_dim(x, lag, None, axis=axis)) / 2
        length, starts = x.shape[axis] - (size - 1) * stride, range(0, size * stride, stride)
        x = jnp.concatenate([lax.slice_in_dim(x, start, start + length, axis=axis) for start in starts], 1)
    # In this basis the covariances are nearly diagonal, which float32 needs for smooth data.
    basis = reduce(np.kron, [*[_build_haar_matrix(size)] * ndim, np.eye(x.shape[1] // size**ndim)])
    return jnp.tensordot(x, jnp.asarray(basis, x.dtype), (1, 1), precision="highest")


def _build_haar_matrix(size: int) -> np.ndarray:
    if size == 1:
        return np.ones((1, 1))
    coarser = _build_haar_matrix(size // 2)
    return np.vstack([np.kron(coarser, [1, 1]), np.kron(np.eye(size // 2), [1, -1])]) / np.sqrt(2)


@compilation.jit
def _fit_mixtures(x: Examples, indices: ClassIndices, *, class_count: int) -> Params:
    x, ndim, size = lax.stop_gradient(x), x.ndim - 2, prod(x.shape[2:])
    levels = min(MAX_MIXTURE_LEVELS[ndim], max(1, (min(x.shape[2:]) // (2 * BLOCK_SIZE[ndim])).bit_length()))
    membership = jnp.arange(class_count)[:, None] == indices[None]
    block_count = min(MAX_TRAINING_BLOCKS, len(x) * size)
    rows = jax.vmap(lambda mask: select_indices(mask, block_count))(membership)
    positions = np.random.default_rng(0).integers(size, size=(1, block_count), dtype=np.int32)
    blocks = [_extract_blocks(x, level).reshape(len(x), size, -1)[rows, positions] for level in range(levels)]

    def fit_mixture(vectors: Float[Array, "blocks features"]) -> Params:
        coeffs = Pyramid([vectors[None]], ndim=1, features=vectors.shape[1])
        start = init(coeffs, states=STATE_COUNT, means=True)
        return fit_with_prior(start, coeffs, None, MIN_VARIANCE, EM_STEPS)

    mixtures = lax.map(jax.vmap(fit_mixture), jnp.stack(blocks))
    is_valid = membership.any(0).all() & membership.any(1).all() & jnp.isfinite(x).all()
    return replace(mixtures, initial=jnp.where(is_valid, mixtures.initial, jnp.nan))


def _compute_log_evidence(
    mixtures: Params, x: Examples, level: int
) -> Float[Array, "examples *space classes"]:
    """Each class's log-probability given one block at `level`, clipped and tempered."""
    blocks = _extract_blocks(x, level)

    def compute_log_likelihood(mixture: Params) -> Array:
        emission = jax.tree.map(lambda leaf: leaf[0, 0, :, None], mixture.emission)
        log_densities = get_family(emission).log_density(emission, blocks.reshape(1, -1, blocks.shape[-1]))
        return jax.nn.logsumexp(jnp.log(mixture.initial).T + log_densities, 0)

    scores = lax.map(compute_log_likelihood, jax.tree.map(lambda leaf: leaf[level], mixtures))
    log_probabilities = jax.nn.log_softmax(scores.T.reshape(*blocks.shape[:-1], -1))
    return EVIDENCE_WEIGHT[x.ndim - 2] * jnp.maximum(log_probabilities, MIN_LOG_EVIDENCE)


@compilation.jit
def _fuse_levels(mixtures: Params, x: Examples) -> Float[Array, "examples *space classes"]:
    (levels, class_count), space, ndim = mixtures.initial.shape[:2], x.shape[2:], x.ndim - 2
    depth = max(levels, min(MAX_TREE_LEVELS[ndim], max(space).bit_length() - 1))
    # The tree is periodic, so padding with no evidence separates opposite edges.
    widths = [*((0, 2 ** (depth - 1) + -(n + 2 ** (depth - 1)) % 2**depth) for n in space), (0, 0)]
    evidence = [pad_trailing_axes(_compute_log_evidence(mixtures, x, j), widths) for j in range(levels)]
    transitions = np.where(
        np.eye(class_count), 1 - SWITCH_PROBABILITY, SWITCH_PROBABILITY / (class_count - 1)
    )
    posterior = tree_posterior(
        np.full(class_count, -np.log(class_count)),
        [np.log(transitions)] * (depth - 1),
        [jnp.zeros_like(evidence[0])] * (depth - levels) + evidence[::-1],
        ndim=ndim,
        decimated=False,
    )
    return jnp.log(posterior.states[-1][:, *map(slice, space)])
