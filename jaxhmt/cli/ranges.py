"""`--noise-range`: from its text, in a file's own units, to the samples that it selects."""

import math
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from jaxhmt.cli.formats.data import Axis, Data, Samples


def select_range(data: Data, text: str) -> tuple[list[Samples], dict[str, Any]]:
    """The parts of `data.values` in the range `text`, one for each segment; and its unit and shape."""
    ranges = [part.split("/" if "/" in part else ":") for part in text.split(",")]
    if len(ranges) != data.ndim or any(len(bounds) != 2 for bounds in ranges):
        expected = ",".join(["START:STOP"] * data.ndim)
        hint = ", or START/STOP for timestamps" if data.axis else ""
        raise ValueError(f"expected {expected}, a range for each space axis{hint}")
    if data.axis:
        indices = _find_rows(data.axis, *ranges[0])
        segments = np.split(indices, np.searchsorted(indices, data.axis.breaks))
        parts = [data.values[rows] for rows in segments if len(rows)]
        return parts, {
            "range": text,
            "unit": f"column {data.axis.name}" if data.axis.name.isdecimal() else data.axis.name,
            "shape": [len(indices)],
        }
    rate = data.facts.get("rate")
    unit = "seconds" if rate else ("samples", "pixels", "voxels")[data.ndim - 1]
    slices = [
        _parse_slice(bounds, size, rate, unit)
        for bounds, size in zip(ranges, data.examples.shape[1:], strict=False)
    ]
    part = data.values[..., *slices, *[slice(None)] * data.has_channels]
    return [part], {"range": text, "unit": unit, "shape": [each.stop - each.start for each in slices]}


def _parse_slice(bounds: list[str], size: int, rate: int | None, unit: str) -> slice:
    start, stop = (
        _parse_number(text) * (rate or 1) if text else default
        for text, default in zip(bounds, (0, size), strict=True)
    )
    if not rate and (start % 1 or stop % 1):
        raise ValueError(f"START and STOP count {unit}, so they must be integers")
    if not 0 <= start < stop <= size + 0.5:
        raise ValueError(f"expected 0 <= START < STOP <= {size / (rate or 1):.10g}, in {unit}")
    return slice(round(start), min(round(stop), size))


def _find_rows(axis: Axis, *bounds: str) -> Samples:
    """The rows whose coordinate lies from the first bound up to, or down to, the second."""
    coordinates = axis.coordinates
    parse = _parse_timestamp if coordinates.dtype.kind == "M" else _parse_number
    start, stop = (parse(text) if text else None for text in bounds)
    is_descending = start is not None and stop is not None and start > stop  # pyright: ignore[reportOperatorIssue]
    is_selected = np.ones(len(coordinates), bool)
    if start is not None:
        is_selected &= coordinates <= start if is_descending else coordinates >= start
    if stop is not None:
        is_selected &= coordinates > stop if is_descending else coordinates < stop
    if not is_selected.any():
        low, high = np.nanmin(coordinates), np.nanmax(coordinates)
        raise ValueError(f"it selects no rows: the axis {axis.name} runs from {low} to {high}")
    return np.flatnonzero(is_selected)


def _parse_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


def _parse_timestamp(text: str) -> np.datetime64:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO 8601 timestamp; write the range as START/STOP") from None
    return np.datetime64(time.replace(tzinfo=None) - (time.utcoffset() or timedelta()))
