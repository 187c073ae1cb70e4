"""From the examples of `train_prior` to batches of clean crops, in units of their noise. All is in NumPy."""

from collections import defaultdict
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import validation
from jaxhmt.denoising.prior import MAX_PRIOR_CHANNELS

type Example = Float[np.ndarray, "_channels *_space"]

MIN_SIDES = {1: 64, 2: 16, 3: 8}


def validate_examples(examples: Any, ndim: int | None, channel_axis: int | None) -> list[Example]:
    """Each example with its channels first, and rotated to its principal axes."""
    if validation.is_traced(examples):
        raise ValueError("examples are traced; call train_prior outside jit, vmap and grad")
    arrays = [np.asarray(validation.as_real("examples", example)) for example in examples]
    if not arrays or {array.ndim for array in arrays} != {arrays[0].ndim} or not arrays[0].ndim:
        raise ValueError("examples must be a stack or a list of arrays, all with one number of axes")
    if channel_axis is not None and not -arrays[0].ndim <= channel_axis < arrays[0].ndim:
        raise ValueError(f"channel_axis={channel_axis} is not an axis of examples of shape {arrays[0].shape}")
    rotated = []
    for index, array in enumerate(arrays):
        validation.require_finite(f"examples[{index}]", array)
        example = array[None] if channel_axis is None else np.moveaxis(array, channel_axis, 0)
        rank = example.ndim - 1 if ndim is None else validation.require_count("ndim", ndim)
        if rank != example.ndim - 1 or rank not in MIN_SIDES:
            raise ValueError(f"examples[{index}] has shape {array.shape}, but needs ndim axes, from 1 to 3")
        if min(example.shape[1:]) < MIN_SIDES[rank]:
            raise ValueError(
                f"examples[{index}] has shape {array.shape}, but needs {MIN_SIDES[rank]} samples along each"
                " space axis; if one axis holds channels, name it as channel_axis"
            )
        rotated.append(example if len(example) == 1 else _rotate_to_principal_axes(example))
    return rotated


def _rotate_to_principal_axes(example: Example) -> Example:
    """`denoise` has a rotation of its own, which needs the noise level and compiles for each shape."""
    values = example.astype(np.result_type(example, np.float32))
    axes = np.linalg.eigh(np.cov(np.diff(values).reshape(len(values), -1)))[1].T[::-1]
    return np.tensordot(axes.astype(values.dtype), values, 1)


def choose_noise_range(sigma: ArrayLike | None, examples: list[Example]) -> Float[np.ndarray, " 2"]:
    if sigma is None:
        std = np.sqrt(np.mean([example[0].var(dtype=float) for example in examples]))
        if std == 0:
            raise ValueError("examples are constant, so no prior can be trained on them")
        return std * np.array([0.05, 1])
    levels = np.asarray(validation.as_real("sigma", sigma), float)
    if levels.shape not in ((), (2,)) or not (np.isfinite(levels) & (levels > 0)).all():
        raise ValueError(f"sigma must be a positive number, or a pair (lowest, highest), not {sigma}")
    return np.sort(np.broadcast_to(levels, 2))


class CropSampler:
    """Draws examples in proportion to their size. The crops of one batch have one number of channels."""

    def __init__(self, examples: list[Example], noise_range: np.ndarray, side: int) -> None:
        groups = defaultdict(list)
        for example in examples:
            groups[min(len(example), MAX_PRIOR_CHANNELS)].append(example)
        self._groups = list(groups.values())
        self._cumulative_sizes = [np.cumsum([example[0].size for example in group]) for group in self._groups]
        self._log_noise_range = np.log(noise_range)
        self.side = side

    def sample_batch(self, rng: np.random.Generator, size: int) -> Float[np.ndarray, "batch channels *space"]:
        totals = np.array([sizes[-1] for sizes in self._cumulative_sizes])
        group_index = rng.choice(len(totals), p=totals / totals.sum())
        group, sizes = self._groups[group_index], self._cumulative_sizes[group_index]
        size = size if len(group[0]) == 1 else -(-size // 2)  # so that each step takes about the same time
        indices = np.searchsorted(sizes, rng.integers(sizes[-1], size=size), "right")
        sigmas = np.exp(rng.uniform(self._log_noise_range[0], self._log_noise_range[1], size))
        crops = [self._sample_crop(rng, group[i]) / sigma for i, sigma in zip(indices, sigmas, strict=True)]
        return np.array(crops, np.float32)

    def _sample_crop(self, rng: np.random.Generator, example: Example) -> Example:
        corner = rng.integers(np.array(example.shape[1:]) - self.side + 1)
        crop = example[:, *(slice(start, start + self.side) for start in corner)]
        if len(crop) > MAX_PRIOR_CHANNELS:
            crop = crop[[0, *1 + rng.choice(len(crop) - 1, MAX_PRIOR_CHANNELS - 1, replace=False)]]
        space = np.arange(1, crop.ndim)
        if len(space) > 1:  # time has a direction, and space has none
            crop = crop.transpose(0, *rng.permutation(space))
            crop = np.flip(crop, tuple(space[rng.random(len(space)) < 0.5].tolist()))
        return crop - crop.mean(tuple(space), dtype=float, keepdims=True)
