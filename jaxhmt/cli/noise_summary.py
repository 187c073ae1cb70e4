"""Noise models as a few numbers for `--json`, and as a few lines of text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli.report import format_list
lazy from jaxhmt.noise.model import describe_noise, drop_neutral_fields
lazy from jaxhmt.noise.spectrum import compute_neighbour_correlations

MAX_LISTED_MODELS = 4

type Summary = dict[str, Any]


def summarize_noise(model: hmt.NoiseModel, has_channels: bool) -> Summary:
    """The description and the numbers of `model`: for each channel, the median over the examples."""
    model, shape = drop_neutral_fields(model), np.shape(model.sigma)

    def get_medians(values: Any) -> list[float]:
        rows = np.broadcast_to(values, shape).reshape(-1, shape[-1] if has_channels and shape else 1)
        return np.median(rows, 0).tolist()

    def get_range(values: Any) -> list[float]:
        return [float(np.min(values)), float(np.max(values))]

    summary = {
        "description": describe_noise(model),
        "sigma": get_medians(model.sigma),
        "sigma_range": get_range(model.sigma),
    } | dict.fromkeys(("gain", "offset", "neighbour_correlation", "profile_range", "correlation_range"))
    if model.gain is not None:
        summary |= {"gain": get_medians(model.gain), "offset": get_medians(model.offset)}
    if model.spectrum is not None:
        ndim = np.ndim(model.spectrum) - len(shape)
        correlations = compute_neighbour_correlations(np.asarray(model.spectrum), ndim)
        summary["neighbour_correlation"] = [float(np.median(values)) for values in correlations]
    if model.profile is not None:
        summary["profile_range"] = get_range(model.profile)
    if model.mixing is not None and (channel_count := np.shape(model.mixing)[-1]) > 1:
        summary["correlation_range"] = get_range(model.correlation[..., *np.triu_indices(channel_count, 1)])
    return summary


def format_noise(summaries: Sequence[Summary], facts: dict[str, Any]) -> str:
    """An indented line for each of the first models, each after a newline. `facts` may name their source."""
    label = f"noise from {facts['noise_file']}" if "noise_file" in facts else "noise"
    if selection := facts.get("noise_range"):
        size = " x ".join(map(str, selection["shape"]))
        label = f"noise from {selection['range']} in {selection['unit']} ({size} samples)"
    if label != "noise" and len({summary["description"] for summary in summaries}) == 1:
        return f"\n  {label}: {summaries[0]['description']}"  # the same for every segment
    lines = [f"{label}{_format_part(each)}: {each['description']}" for each in summaries[:MAX_LISTED_MODELS]]
    if levels := [summary["sigma_range"] for summary in summaries[MAX_LISTED_MODELS:]]:
        lines.append(f"and {len(levels)} more, with sigma {np.min(levels):.3g} to {np.max(levels):.3g}")
    return "".join(f"\n  {line}" for line in lines)


def _format_part(summary: Summary) -> str:
    samples = " in samples {} to {}".format(*summary["samples"]) if "samples" in summary else ""
    return samples + (f" of channels {format_list(summary['channels'])}" if "channels" in summary else "")
