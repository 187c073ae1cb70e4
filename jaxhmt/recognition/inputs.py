"""The boundary of the recognition tasks: examples are validated and standardized here, on the host and in
float64 unless they are traced, and `map_examples` passes them to the compiled functions in batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxhmt._utils import validation, xla
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.batching import map_in_batches
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.wavelets.pyramid import STATIC

type Examples = Float[Array | np.ndarray, "examples channels *space"]

MAX_COLOUR_CHANNELS = 4  # an extra last axis of at most this length is assumed to hold channels
MAX_STANDARD_SCORE = 1e8  # samples are clipped here, so that their squares over a variance stay finite


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class InputSpec:
    """The shape and units of the training examples.

    Attributes:
        centre: Each channel's mean; float64 if it was computed on the host.
        scale: Each channel's standard deviation, or its magnitude if it is constant.
        shape: The shape of one example.
        space_axes: Negative indices into `shape`. The other axes are channels.
    """

    centre: Float[Array | np.ndarray, "1 channels ..."]
    scale: Float[Array | np.ndarray, "1 channels ..."]
    shape: tuple[int, ...] = field(metadata=STATIC)
    space_axes: tuple[int, ...] = field(metadata=STATIC)


def fit_input_spec(
    name: str, x: Any, ndim: int | None, channel_axis: int | None
) -> tuple[InputSpec, Examples]:
    """The spec of the training examples `x`, and those examples standardized."""
    x = as_finite(name, x)
    if x.ndim < 2 or not len(x):
        raise ValueError(
            f"{name} has shape {x.shape}, but needs examples along its first axis: stack them, or pass"
            f" {name}[None] for a single one. Where there are labels, give one label for each example"
        )
    axes = list(range(1 - x.ndim, 0))
    if channel_axis is not None:
        if validation.require_count("channel_axis", channel_axis, -x.ndim + 1) >= x.ndim or channel_axis == 0:
            raise ValueError(f"channel_axis must be an axis of {name} after the first, not {channel_axis}")
        axes.remove(channel_axis % x.ndim - x.ndim)
        if ndim is None and axes:
            validation.reject_thin_shape(tuple(x.shape[axis] for axis in axes))
            ndim = len(axes)
    space_axes = tuple(axes[-validation.resolve_ndim(tuple(x.shape[axis] for axis in axes), ndim) :])

    xp = get_array_namespace(x)
    values, reduced_axes = _to_channels_first(x, space_axes, xp), (0, *range(2, 2 + len(space_axes)))
    bounds = estimate_normalization(values, reduced_axes)
    values = bounds.apply(values)
    centre = bounds.centre + bounds.scale * values.mean(reduced_axes, keepdims=True)
    std = bounds.scale * values.std(reduced_axes, keepdims=True)
    spec = InputSpec(centre, xp.where(std > 0, std, abs(centre) + (centre == 0)), x.shape[1:], space_axes)
    return spec, standardize(spec, x)


def as_finite(name: str, x: Any) -> Array | np.ndarray:
    """`x` as one real array, with no concrete NaN or infinity."""
    if isinstance(x, np.ndarray) and x.dtype == object:
        x = x.tolist()  # NumPy's form of a ragged array
    if isinstance(x, list | tuple) and len({np.shape(example) for example in x}) > 1:
        raise ValueError(f"{name} is ragged: its examples differ in length. Crop or resample them to one")
    x = validation.as_real(name, x)
    validation.require_finite(name, x)
    return x


def check_examples(spec: InputSpec, x: Any, name: str = "x") -> Examples:
    """New examples, standardized, if they have the training shape."""
    x = as_finite(name, x)
    if x.shape == spec.shape:
        raise ValueError(f"{name} has shape {x.shape}, that of one example; pass {name}[None]")
    if x.shape[1:] != spec.shape:
        if spec.shape in (x.shape[:-1], x.shape[1:-1]):
            reject_colour_axis(spec, x, name)
        raise ValueError(
            f"{name} has examples of shape {x.shape[1:]}, but the model was trained on shape {spec.shape};"
            " crop or resample them to that length"
        )
    if not len(x):
        raise ValueError(f"{name} holds no examples")
    return standardize(spec, x)


def reject_colour_axis(spec: InputSpec, x: Array | np.ndarray, name: str = "x") -> None:
    """Refuse a short last axis of `x`, if the model was trained without channels."""
    if len(spec.space_axes) == len(spec.shape) < x.ndim and x.shape[-1] <= MAX_COLOUR_CHANNELS:
        raise ValueError(
            f"{name} has shape {x.shape}, whose last axis looks like colours or channels, but the model was"
            f" trained without any; pass {name}.mean(-1), or train on such data with channel_axis=-1"
        )


def standardize(spec: InputSpec, x: Array | np.ndarray) -> Examples:
    """`x` in the units of `spec`, with one channel axis, in its own working dtype."""
    xp = get_array_namespace((spec, x))
    values = _to_channels_first(x, spec.space_axes, xp)
    values = (values - xp.asarray(spec.centre, values.dtype)) / xp.asarray(spec.scale, values.dtype)
    clipped = xp.clip(values, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    if xp is jnp:  # traced infinities were not refused
        clipped = jnp.where(jnp.isfinite(values), clipped, jnp.nan)
    return clipped.astype(validation.get_working_dtype(x.dtype))


def _to_channels_first(x: Array | np.ndarray, space_axes: tuple[int, ...], xp: Any) -> Examples:
    """`x` as an array of `xp`. NumPy's is float64, so that subtracting a large offset loses no digits."""
    x = np.asarray(x, np.float64) if xp is np else validation.as_float("x", x)
    other_axes = [axis for axis in range(-x.ndim, 0) if axis not in space_axes]
    return x.transpose(*other_axes, *space_axes).reshape(len(x), -1, *(x.shape[axis] for axis in space_axes))


def cast_model[Model](model: Model, dtype: np.dtype) -> Model:
    """A pytree of floating-point arrays in `dtype`: the data decide the precision."""
    return jax.tree.map(lambda leaf: leaf if leaf.dtype == dtype else leaf.astype(dtype), model)


def map_examples[Model, Result](
    function: Callable[[Model, Any], Result], model: Model, x: Examples
) -> Result:
    """`function(model, x)` in batches of one size: memory is bounded, and a new count compiles nothing."""
    model, batch_size = cast_model(model, x.dtype), max(1, xla.get_max_batch_samples() // prod(x.shape[1:]))
    if len(x) < batch_size and validation.is_tracing((model, x)):  # the caller compiles for each count anyway
        batch_size = len(x)
    return jax.device_put(map_in_batches(partial(function, model), x, batch_size, model))


def require_model(name: str, value: object, expected: type, source: str) -> None:
    """Refuse an argument that is not of the type that the function named `source` returns."""
    if not isinstance(value, expected):
        raise ValueError(f"{name} must be a {expected.__name__}, from {source}, not a {type(value).__name__}")
