"""Small array operations that several layers share."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxhmt._utils import xla
from jaxhmt._utils.validation import is_traced


def get_array_namespace(tree: Any) -> Any:
    """`jax.numpy` if anything in `tree` is traced, and otherwise NumPy, which compiles nothing."""
    return jnp if is_traced(tree) else np


def put_on_device_if_exact(x: Array | np.ndarray) -> Array | np.ndarray:
    """`x` as a JAX array, unless that would round it, as it does float64 with x64 off."""
    return jax.device_put(x) if jax.dtypes.canonicalize_dtype(x.dtype) == x.dtype else x


def append_axes(values: Array | np.ndarray, like: Array | np.ndarray) -> Array:
    """`values` with trailing axes of length one, up to the rank of `like`."""
    return lax.expand_dims(values, range(values.ndim, like.ndim))


def pad_trailing_axes(x: Any, widths: Sequence[tuple[int, int]], mode: str = "constant") -> Any:
    """`numpy.pad` on the last `len(widths)` axes, on the host unless `x` is traced."""
    return get_array_namespace(x).pad(x, [(0, 0)] * (x.ndim - len(widths)) + list(widths), mode)


def repeat_trailing_axes(x: Array, ndim: int, count: int = 2) -> Array:
    """Each entry `count` times along each of the last `ndim` axes: a node's value at its descendants."""
    for axis in range(x.ndim - ndim, x.ndim):
        x = jnp.repeat(x, count, axis)
    return x


def shift_circularly(x: Array, offsets: Int[Array, " count"], axis: int) -> list[Array]:
    """`x[(n + offset) % size]` along `axis` for each of `offsets`, which may be traced."""
    size = x.shape[axis]
    repeated, starts = xla.materialize((jnp.concatenate([xla.materialize(x)] * 2, axis), offsets % size))
    return [
        lax.dynamic_slice_in_dim(repeated, start, size, axis, allow_negative_indices=False)
        for start in jnp.unstack(starts)
    ]


def interpolate_axis(values: Array, positions: Float[np.ndarray, " count"], axis: int) -> Array:
    """`values` at fractional indices along `axis`, linearly. Past the last index it wraps around."""
    lower = positions.astype(np.int32)
    low, high = (jnp.take(values, index % values.shape[axis], axis) for index in (lower, lower + 1))
    fraction = (positions - lower).reshape([-1 if other == axis else 1 for other in range(values.ndim)])
    return low + jnp.asarray(fraction, low.dtype) * (high - low)


def safe_log(probabilities: Array) -> Array:
    """The logarithm, with a derivative of zero rather than NaN at zero."""
    is_zero = probabilities == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, probabilities)))


def apply_binomial_filter(values: Array, dilation: Array | int, ndim: int) -> Array:
    """The filter `[1, 2, 1] / 4` along each of the last `ndim` axes, with its taps `dilation` apart."""
    for axis in range(values.ndim - ndim, values.ndim):
        before, after = shift_circularly(values, jnp.stack([dilation, -dilation]), axis)
        values = xla.materialize(values / 2 + (before + after) / 4)
    return values


def compute_local_mean(values: Array, radius: int, ndim: int) -> Array:
    """The mean under a triangular kernel that falls to zero at `radius`, a power of two, along each axis."""
    dilations = list_dilations(radius.bit_length() - 1)
    return lax.scan(lambda v, step: (apply_binomial_filter(v, step, ndim), None), values, dilations)[0]


def list_dilations(count: int) -> Int[Array, " count"]:
    """The first `count` powers of two."""
    return jnp.asarray(2 ** np.arange(count, dtype=np.int32))
