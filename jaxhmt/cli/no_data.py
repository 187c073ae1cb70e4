"""Samples that are not measurements: masked as NaN for the library, and written back unchanged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli.formats.data import Data, Samples

# An outlier's distance from all other samples of its signal exceeds this multiple of their range.
MIN_OUTLIER_DISTANCE = 2
MIN_INLIER_COUNT = 16
MAX_OUTLIER_PASSES = 3
# Estimates are smoother than measurements, so more of them would bias a whole example's likelihood.
MAX_IMPUTED_FRACTION = 0.05
OUTLIER_ACTIONS = {
    "keep": "denoise ignores them and leaves them unchanged; --outliers remove replaces them by estimates",
    "remove": "they are replaced by estimates",
    "deconvolve": "they are ignored and left unchanged",
    "ignore": "they are left out of the noise model",
}


def mark_no_data(data: Data, missing_values: Sequence[float] | None) -> Data:
    """`data`, with the declared no-data value and `missing_values` added to its `no_data` and `facts`."""
    mask = data.no_data
    for value in _list_no_data_values(data, missing_values):
        matches = np.isnan(data.values) if np.isnan(value) else data.values == value
        mask = matches if mask is None else np.logical_or(matches, mask, out=matches)
    if mask is None or not mask.any():
        return replace(data, no_data=None)
    if (mask | np.isnan(data.values)).all():
        raise ValueError("it holds only no-data values and gaps")
    return replace(data, no_data=mask, facts=data.facts | {"no_data": int(np.count_nonzero(mask))})


def mask_no_data(data: Data) -> Data:
    """`data` with floating-point `values` that are NaN at `no_data`. They are copied only if they change."""
    values = data.values.astype(
        np.promote_types(data.values.dtype, np.float32), copy=data.no_data is not None
    )
    if data.no_data is not None:
        values[data.no_data] = np.nan
    return replace(data, values=values)


def impute_missing(data: Data, max_fraction: float = MAX_IMPUTED_FRACTION) -> Data:
    """`data` with estimates at its gaps and `no_data`, for the tasks that need every sample."""
    values = mask_no_data(data).values
    if not (is_missing := np.isnan(values)).any():
        return data
    fractions = is_missing.reshape(len(data.examples), -1).mean(1)
    if fractions.max() > max_fraction:
        raise ValueError(
            f"example {fractions.argmax() + 1} is {fractions.max():.0%} gaps and no-data values, but at most"
            f" {max_fraction:.0%} can be replaced by estimates; crop it to its measured samples"
        )
    warning = f"{np.count_nonzero(is_missing)} gaps and no-data samples were replaced by estimates"
    values = np.where(is_missing, hmt.denoise(values, **data.axes), values)
    return replace(data, values=values, no_data=None, warnings=[*data.warnings, warning])


def count_gaps(data: Data) -> int:
    """The number of NaN samples outside `no_data`."""
    return int(np.isnan(data.values).sum(where=True if data.no_data is None else ~data.no_data))


def mark_outliers(data: Data, action: str = "keep") -> Data:
    """`data`, with each signal's extremes added to `no_data` if they lie far from all its other samples.

    Such a value is an undeclared sentinel or a spike, and in neither case informs the other samples.
    `action` is the key of `OUTLIER_ACTIONS` for the warning.
    """
    outlier_values: set[float] = set()
    for _ in range(MAX_OUTLIER_PASSES):
        if (mask := _find_outliers(mask_no_data(data))) is None:
            break
        outlier_values.update(np.unique(data.values[mask]))
        count = data.facts.get("outliers", 0) + int(np.count_nonzero(mask))
        mask = mask if data.no_data is None else mask | data.no_data
        data = replace(data, no_data=mask, facts=data.facts | {"outliers": count})
    if not outlier_values:
        return data
    example = str(max(outlier_values, key=lambda value: abs(float(value)))).removesuffix(".0")
    warning = (
        f"{data.facts['outliers']} samples, such as {example}, lie far outside all others, so"
        f" {OUTLIER_ACTIONS[action]}; if it means no data, pass --missing-value {example}"
    )
    return replace(data, warnings=[*data.warnings, warning])


def unmark_outliers(marked: Data, original: Data, estimate: Samples) -> Data:
    """`marked`, from `mark_outliers(original)`, whose `no_data` omits outliers with an `estimate`."""
    if marked.no_data is None or marked.no_data is original.no_data:
        return marked
    mask = marked.no_data & np.isnan(estimate)
    return replace(marked, no_data=mask if original.no_data is None else mask | original.no_data)


def restore_no_data(
    estimate: Samples, data: Data, missing_values: Sequence[float] | None, quantization_step: float
) -> Samples:
    """`estimate` with the file's values at `no_data`, and no other value that would be rounded to no data."""
    no_data_values = [value for value in _list_no_data_values(data, missing_values) if np.isfinite(value)]
    if data.no_data is None and not no_data_values:
        return estimate
    estimate = np.require(estimate, np.promote_types(estimate.dtype, data.values.dtype), "W")
    for value in no_data_values if quantization_step else ():
        _avoid_quantized_value(estimate, data, value, no_data_values, quantization_step)
    if data.no_data is not None:
        np.copyto(estimate, data.values, where=data.no_data)
    return estimate


def _list_no_data_values(data: Data, missing_values: Sequence[float] | None) -> list[float]:
    """The no-data values, rounded to the precision of `data.values` if that is floating point."""
    values = [*(missing_values or ()), *([] if data.no_data_value is None else [data.no_data_value])]
    with np.errstate(over="ignore"):
        return np.array(values, data.values.dtype if data.values.dtype.kind == "f" else float).tolist()


def _avoid_quantized_value(
    estimate: Samples, data: Data, value: float, no_data_values: Sequence[float], step: float
) -> None:
    """Move each entry that would be rounded or saturated to `value` to the nearest valid level."""
    is_valid = ~np.isnan(data.values) if data.no_data is None else ~(np.isnan(data.values) | data.no_data)
    # With no sample on one side, `value` may be the limit of the type, to which that whole side saturates.
    has_lower, has_higher = (
        np.any(side(data.values, value), where=is_valid) for side in (np.less, np.greater)
    )
    lower, upper = value - step, value + step
    while any(abs(lower - other) < step / 2 for other in no_data_values):
        lower -= step
    while any(abs(upper - other) < step / 2 for other in no_data_values):
        upper += step
    if has_lower and has_higher:
        matches = (estimate >= value - step / 2) & (estimate <= value + step / 2)
        estimate[matches] = np.where(estimate[matches] < (lower + upper) / 2, lower, upper)
    elif has_higher:
        np.maximum(estimate, upper, out=estimate)
    else:
        np.minimum(estimate, lower, out=estimate)


def _find_outliers(masked: Data) -> Samples | None:
    """The mask of each signal's minimum and maximum where they are outliers, or None if there are none."""
    values = masked.values
    axes = masked.space_axes
    minimum, maximum = (extreme.reduce(values, axes, keepdims=True) for extreme in (np.fmin, np.fmax))
    next_minimum = np.min(values, axes, keepdims=True, where=values > minimum, initial=np.inf)
    next_maximum = np.max(values, axes, keepdims=True, where=values < maximum, initial=-np.inf)

    def is_distant(distance: Samples, inlier_range: Samples) -> Samples:
        return (inlier_range > 0) & (distance > MIN_OUTLIER_DISTANCE * inlier_range)

    with np.errstate(over="ignore", invalid="ignore"):
        below, above = next_minimum - minimum, maximum - next_maximum
        are_both = is_distant(np.minimum(below, above), next_maximum - next_minimum)
        is_low = are_both | is_distant(below, maximum - next_minimum)
        is_high = are_both | is_distant(above, next_maximum - minimum)
    if not (is_low | is_high).any():
        return None
    mask = (is_low & (values == minimum)) | (is_high & (values == maximum))
    mask &= np.count_nonzero(~(mask | np.isnan(values)), axes, keepdims=True) >= MIN_INLIER_COUNT
    return mask if mask.any() else None
