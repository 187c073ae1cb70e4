"""The types that every format reads into, and the checks and conversions that the formats share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

type Samples = Shaped[np.ndarray, "*shape"]
type Writer = Callable[[BinaryIO, Samples], list[str]]


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how to read a file; `jaxhmt COMMAND --help` describes them."""

    max_samples: int
    ndim: int | None = None
    channel_axis: int | None = None
    rows: bool = False
    columns: Sequence[str] | None = None
    label_column: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_rows: int | None = None
    encoding: str | None = None
    axis: str | None = None
    missing_values: Sequence[float] | None = None


class Axis(NamedTuple):
    """The column of a table that orders its rows, such as a time or a wavenumber.

    Attributes:
        name: The column's name.
        coordinates: One float or `datetime64` for each sample.
        breaks: The index of the first sample after each jump or restart. No estimate crosses one.
    """

    name: str
    coordinates: Shaped[np.ndarray, " samples"]
    breaks: Sequence[int] = ()


@dataclass(frozen=True)
class Data:
    """A file's samples, and the functions that write other samples in their place.

    Attributes:
        values: `(*batch, *space)`, and then an axis of channels if `has_channels`. NaN is a gap.
        ndim: The number of space axes.
        write: Writes other `values` with all else that the file held, and returns any warnings. If the
            file cannot be written back faithfully, a string that names the cause.
        write_labels: Writes one label for each sample: as one more column of a table, or as a label map.
        labels: One for each example, if the file has them.
        facts: What was read, for the user to check.
        warnings: What the user should know about the file.
        no_data: Where `values` holds no measurement and must not be filled: a declared no-data value, or
            the empty cells beyond the ends of a column. `write` receives these entries unchanged.
        no_data_value: The value that the file declares for no data; no estimate may be rounded to it.
        quantization_step: The spacing of the values that `write` can store; zero for floating point.
        axis: For a table, the column that orders its rows.
    """

    values: Samples
    ndim: int
    has_channels: bool
    write: Writer | str
    write_labels: Writer | None = None
    labels: Sequence[str] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    no_data: Bool[np.ndarray, "*shape"] | None = None
    no_data_value: float | None = None
    quantization_step: float = 0
    axis: Axis | None = None

    @property
    def axes(self) -> dict[str, Any]:
        """The library's arguments for this layout."""
        return {"ndim": self.ndim, "channel_axis": -1 if self.has_channels else None}

    @property
    def channels(self) -> int:
        return self.values.shape[-1] if self.has_channels else 1

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[: -self.ndim - self.has_channels]

    @property
    def space_axes(self) -> tuple[int, ...]:
        """The space axes of `values` and `examples`, counted from the end."""
        return tuple(axis - self.has_channels for axis in range(-self.ndim, 0))

    @property
    def examples(self) -> Samples:
        """`values` with exactly one batch axis."""
        return self.values.reshape(-1, *self.values.shape[-self.ndim - self.has_channels :])

    def planes(self, values: Any) -> Samples:
        """An array laid out as `values`, as `(signals, *space)` with each channel a signal of its own."""
        first = np.moveaxis(np.asarray(values), -1, 0) if self.has_channels else np.asarray(values)
        return first.reshape(-1, *first.shape[-self.ndim :])

    def from_planes(self, planes: Any) -> Samples:
        """The inverse of `planes`."""
        if not self.has_channels:
            return np.reshape(planes, self.values.shape)
        return np.moveaxis(np.reshape(planes, (-1, *self.values.shape[:-1])), 0, -1)


def require_size(shape: Sequence[int], options: ReadOptions, unit: str = "samples") -> None:
    """Refuse what a header claims, before anything is decoded."""
    if prod(shape) > options.max_samples:
        raise ValueError(
            f"it holds {' x '.join(map(str, shape))} {unit}, over the limit of {options.max_samples};"
            " --max-samples raises it"
        )
    if not prod(shape):
        raise ValueError(f"it holds no {unit}")


def require_ndim(options: ReadOptions, *allowed: int) -> int:
    """`--ndim`, if the format can have it; by default the first that is allowed."""
    if options.ndim not in (None, *allowed):
        raise ValueError(f"--ndim must be {' or '.join(map(str, allowed))} for this file")
    return options.ndim or allowed[0]


def squeeze_channel_axis(values: Samples) -> tuple[Samples, bool]:
    """Values with channels last, less that axis if there is only one, and whether it is still there."""
    return (values[..., 0], False) if values.shape[-1] == 1 else (values, True)


def quantize_samples(
    values: Float[np.ndarray, "*shape"], dtype: Any, bits: int | None = None
) -> tuple[Samples, list[str]]:
    """`values` rounded and saturated to `dtype`, or to fewer `bits` of it, and a warning if any saturated."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        limit = np.finfo(dtype).max
        saturated_count = int(np.count_nonzero(values > limit) + np.count_nonzero(values < -limit))
        clipped = np.clip(values, -limit, limit) if saturated_count else values
        return clipped.astype(dtype, copy=False), _format_saturation_warning(saturated_count)
    count = 2 ** (bits or 8 * dtype.itemsize)
    low, high = (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)
    # Floats hold `low` and `high + 1` exactly, which is not so of `high`.
    rounded = np.rint(values)
    under, over = rounded < float(low), rounded >= float(high + 1)
    rounded[under | over] = 0
    result = rounded.astype(dtype)
    result[under], result[over] = low, high
    return result, _format_saturation_warning(int(under.sum() + over.sum()))


def _format_saturation_warning(count: int) -> list[str]:
    return [f"{count} values were saturated at the limits of the output's type"] if count else []
