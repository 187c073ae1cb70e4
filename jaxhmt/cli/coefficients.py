"""Files of any sizes, with any gaps, as one pyramid."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli.formats.data import Data, Samples


def _get_observed_planes(data: Data) -> Samples:
    """The signals and channels of `data` that have at least one sample."""
    planes = data.planes(data.values)
    is_empty = np.isnan(planes).all(tuple(range(1, planes.ndim)))
    return planes[~is_empty] if is_empty.any() else planes


def subtract_means(planes: Samples) -> tuple[Samples, Samples]:
    """`planes` less their means, and the means. An offset changes no detail, but costs float32 precision."""
    axes, is_observed = tuple(range(1, planes.ndim)), ~np.isnan(planes)
    counts = is_observed.sum(axes, keepdims=True).clip(1)
    means = planes.sum(axes, float, keepdims=True, where=is_observed) / counts
    return planes - means, means


def pad_planes(planes: Samples, shape: Iterable[int], levels: int, **pad_options: Any) -> Samples:
    """`planes` padded at their ends to `shape`, and then to multiples of `2**levels`."""
    widths = [(0, size + -size % 2**levels - own) for size, own in zip(shape, planes.shape[1:], strict=True)]
    return np.pad(planes, [(0, 0), *widths], **pad_options)


def transform_files(files: Sequence[Data], wavelet: str, levels: int | None) -> hmt.Pyramid:
    """One observation for each signal and channel. Coefficients that a gap or padding affects are masked."""
    file_planes = list(map(_get_observed_planes, files))
    shapes = np.array([planes.shape[1:] for planes in file_planes])
    max_levels = int(shapes.min()).bit_length() - 1
    if levels is None:
        levels = min(max(max_levels - 5 + files[0].ndim, 1), 10)  # leaves 16 to 64 trees, or more
    if not 1 <= levels <= max_levels:
        raise ValueError(f"--levels must be from 1 to {max_levels} for {shapes.min()} samples along an axis")
    x = np.concatenate(
        [
            pad_planes(subtract_means(planes)[0], shapes.max(0), levels, constant_values=np.nan)
            for planes in file_planes
        ]
    )
    coeffs = hmt.dwt(x, wavelet, levels, ndim=files[0].ndim)
    if not np.isnan(x).any():
        return coeffs
    return replace(coeffs, mask=[~np.isnan(np.asarray(level)) for level in coeffs.details])
