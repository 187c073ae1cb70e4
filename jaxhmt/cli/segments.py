"""Calls the library on a file's samples: on each segment separately, and without the empty channels."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli.formats.data import Data, Samples
from jaxhmt.cli.noise_selection import select_part
from jaxhmt.cli.noise_summary import Summary, summarize_noise
from jaxhmt.cli.report import format_list
lazy from jaxhmt.denoising.execution import run_denoising

MIN_SEGMENT_LENGTH = 16


class Denoised(NamedTuple):
    """The estimate and optionally its standard deviation; a summary of each noise model; and warnings."""

    arrays: list[Samples]
    noise: list[Summary]
    warnings: list[str]


def denoise_segments(data: Data, options: dict[str, Any], needs_std: bool) -> Denoised:
    """`data`, denoised with the library's `options`. A `NoiseModel` there has the leading axes of `data`."""
    breaks = data.axis.breaks if data.axis and data.ndim == 1 else ()
    examples = data.examples if data.has_channels else data.examples[..., None]
    space_axes = tuple(range(1, 1 + data.ndim))
    if not len(breaks) and not np.isnan(examples).all(space_axes).any():
        return _denoise_array(data.values, data.axes | options, needs_std)

    min_count = max(MIN_SEGMENT_LENGTH, 2 ** options.get("levels", 0)) if len(breaks) else 1
    results = [examples.copy(), *([np.zeros_like(examples)] if needs_std else [])]
    has_gaps = np.isnan(data.values) if data.no_data is None else np.isnan(data.values) & ~data.no_data
    summaries, unchanged_ranges = [], []
    for start, stop in pairwise([0, *breaks, examples.shape[1]]):
        counts = np.count_nonzero(~np.isnan(examples[:, start:stop]), space_axes)
        is_usable = counts >= min_count
        location = {"samples": [int(start) + 1, int(stop)]} if len(breaks) else {}
        for summary in _denoise_channels(data, options, slice(start, stop), is_usable, results):
            summaries.append(location | summary)
        if (
            ~is_usable & ((counts > 0) | has_gaps.reshape(examples.shape)[:, start:stop].any(space_axes))
        ).any():
            unchanged_ranges.append(f"{start + 1} to {stop}")
    warning = (
        f"samples {format_list(unchanged_ranges)} are unchanged wherever a channel has fewer than {min_count}"
        " measurements there; --axis none denoises across the jumps of the axis"
        if len(breaks)
        else "a signal or channel holds only gaps, which are not filled"
    )
    arrays = [part.reshape(data.values.shape) for part in results]
    return Denoised(arrays, summaries, [warning] if unchanged_ranges else [])


def _denoise_channels(
    data: Data, options: dict[str, Any], samples: slice, is_usable: Samples, outputs: list[Samples]
) -> list[Summary]:
    """Denoise the `samples` that `is_usable[example, channel]` selects into `outputs`, shaped as examples."""
    segment, summaries = data.examples.reshape(outputs[0].shape)[:, samples], []
    for channel_mask in np.unique(is_usable[is_usable.any(1)], axis=0):
        example_indices = np.flatnonzero((is_usable == channel_mask).all(1))
        index = (example_indices[:, None], ..., channel_indices := np.flatnonzero(channel_mask))
        values = np.moveaxis(segment[index], 1, -1)  # NumPy puts both indexed axes first
        part_options = data.axes | options
        if isinstance(noise := options.get("noise"), hmt.NoiseModel):
            part_options["noise"] = select_part(noise, data, example_indices, channel_mask, samples)
        part = _denoise_array(values if data.has_channels else values[..., 0], part_options, len(outputs) > 1)
        for output, result in zip(outputs, part.arrays, strict=True):
            output[:, samples][index] = np.moveaxis(result.reshape(values.shape), -1, 1)
        location = {} if channel_mask.all() else {"channels": (channel_indices + 1).tolist()}
        summaries.append(location | part.noise[0])
    return summaries


def _denoise_array(values: Samples, options: dict[str, Any], needs_std: bool) -> Denoised:
    posterior = run_denoising(values, **options, needs_noise=True, needs_std=needs_std)
    if not np.isfinite(mean := np.asarray(posterior.mean)).all():
        raise ValueError("the result is not finite, so nothing was written")
    summary = summarize_noise(posterior.noise, options["channel_axis"] is not None)
    return Denoised([mean, np.asarray(posterior.std)] if needs_std else [mean], [summary], [])
