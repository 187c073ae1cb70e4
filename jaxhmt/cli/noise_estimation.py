"""The `NoiseModel` of a file, of a noise-only file, or of a noise-only range."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli import inputs, no_data, ranges
from jaxhmt.cli.formats.data import Data, Samples
lazy from jaxhmt.noise import recording

MAX_POOLED_RATIO = 2  # between the noise levels of the examples that share one model


def fit_noise_model(data: Data, arguments: Namespace) -> tuple[hmt.NoiseModel, dict[str, Any], list[str]]:
    """The model of `fit --task noise`, the facts of any range, and warnings."""
    if arguments.noise_range is not None:
        return *estimate_from_range(data, arguments.noise_range), []
    if arguments.noise_only:
        model, warnings = estimate_from_recording(data, is_pooled=True)
        return model, {}, warnings
    return hmt.estimate_noise_model(data.values, **data.axes, kind=arguments.noise or "auto"), {}, []


def get_noise_notes(data: Data) -> dict[str, Any]:
    """The metadata that a noise model of `data` depends on."""
    return inputs.get_model_notes(data) | {"ndim": data.ndim, "channels": data.channels}


def estimate_from_range(data: Data, text: str) -> tuple[hmt.NoiseModel, dict[str, Any]]:
    """A model for each example of the masked `data`, from its samples in the range `text`; and facts."""
    try:
        parts, facts = ranges.select_range(data, text)
        values = np.concatenate([_subtract_mean(part, data) for part in parts])
        return _estimate_noise_only(values, data), {"noise_range": facts}
    except ValueError as error:
        raise ValueError(f"--noise-range {text}: {error}") from error


def estimate_from_recording(data: Data, is_pooled: bool) -> tuple[hmt.NoiseModel, list[str]]:
    """A model for each example of the masked `data`, or one for all if `is_pooled`; and warnings."""
    centred = replace(data, values=_subtract_mean(data.values, data))
    if not is_pooled:
        return _estimate_noise_only(centred.values, data), []
    examples = centred.examples
    model = _estimate_noise_only(examples.reshape(-1, *examples.shape[2:]), data)
    levels = np.nan_to_num(examples).std(data.space_axes)
    warning = (
        f"the {len(examples)} examples of noise share one model, but their standard deviations range from"
        f" {levels.min():.3g} to {levels.max():.3g}"
    )
    return model, [warning] if (levels.max(0) > MAX_POOLED_RATIO * levels.min(0)).any() else []


def _subtract_mean(values: Samples, data: Data) -> Samples:
    counts = np.count_nonzero(~np.isnan(values), data.space_axes, keepdims=True)
    return values - np.nansum(values, data.space_axes, float, keepdims=True) / counts.clip(1)


def _estimate_noise_only(centred: Samples, data: Data) -> hmt.NoiseModel:
    """The model of noise with zero mean and the axes of `data`. A few missing samples count as zero."""
    shape = [centred.shape[axis] for axis in data.space_axes]
    if min(shape) < recording.MIN_RECORDING_SIDE:
        raise ValueError(
            f"it has {' x '.join(map(str, shape))} samples, but a noise model needs"
            f" {recording.MIN_RECORDING_SIDE} along each axis"
        )
    if (fraction := np.isnan(centred).mean(data.space_axes).max()) > no_data.MAX_IMPUTED_FRACTION:
        raise ValueError(
            f"a signal or channel is {fraction:.0%} gaps and no-data values there, but noise alone may have"
            f" at most {no_data.MAX_IMPUTED_FRACTION:.0%}"
        )
    if (np.nanmin(centred, data.space_axes) == np.nanmax(centred, data.space_axes)).any():
        raise ValueError("a signal or channel is constant there, so it holds no noise")
    return hmt.estimate_noise_model(np.nan_to_num(centred), **data.axes, kind="noise_only")
