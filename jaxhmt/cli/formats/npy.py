"""NumPy's array files."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxhmt.cli.formats.data import Data, ReadOptions, Samples, quantize_samples, require_size

MAX_CHANNELS = 4  # an axis this short is unlikely to be space
MIN_SIDE, MAX_ASPECT_RATIO = 16, 32  # and so is a side under this length beside one this much longer


def read(path: Path, options: ReadOptions) -> Data:
    mapped = np.lib.format.open_memmap(path, "r")
    shape, dtype, axis = mapped.shape, mapped.dtype, options.channel_axis
    require_size(shape, options)
    if dtype.kind not in "fiu" or not shape:
        raise ValueError(f"it holds {dtype} of shape {shape}, not an array of real numbers")
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ValueError(f"--channel-axis {axis} is not an axis of its shape, {shape}")
    values = np.array(mapped if axis is None else np.moveaxis(mapped, axis, -1), dtype.newbyteorder("="))

    candidate_shape = values.shape[options.rows : None if axis is None else -1]
    if options.ndim is None and _is_ambiguous(candidate_shape):
        raise ValueError(
            f"its shape {shape} is ambiguous: name an axis of colours or sensors with --channel-axis, or say"
            " with --ndim how many trailing axes are space"
        )
    ndim = options.ndim or len(candidate_shape)
    if not 0 < ndim <= len(candidate_shape):
        raise ValueError(f"its shape {shape} has too few axes for these options")

    def write(file: BinaryIO, new_values: Samples) -> list[str]:
        stored, warnings = quantize_samples(new_values, dtype)
        write_plain(file, stored if axis is None else np.moveaxis(stored, -1, axis))
        return warnings

    facts, step = {"type": dtype.name}, int(dtype.kind != "f")
    return Data(values, ndim, axis is not None, write, facts=facts, quantization_step=step)


def write_plain(file: BinaryIO, values: Samples) -> list[str]:
    np.save(file, values, allow_pickle=False)
    return []


def _is_ambiguous(shape: tuple[int, ...]) -> bool:
    """Whether an axis of `shape` may be a batch or channels."""
    if len(shape) < 2:
        return False
    is_thin = min(shape) < MIN_SIDE and max(shape) >= MAX_ASPECT_RATIO * min(shape)
    return len(shape) > 3 or min(shape) <= MAX_CHANNELS or is_thin
