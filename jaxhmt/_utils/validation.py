"""Conversion and checking of arguments, shared by every public function."""

from collections.abc import Callable, Collection
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import DTypeLike


def is_traced(tree: object) -> bool:
    """Whether any value in `tree` is hidden by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def is_tracing(tree: object) -> bool:
    """Whether `tree` is traced, or an enclosing `jit` would trace operations on it."""
    return is_traced((tree, jnp.zeros(())))


def as_numeric(name: str, value: Any) -> Array | np.ndarray:
    """`value` as one real or complex array, left on the host if it is there, with all its digits."""
    if not isinstance(value, Array):
        if np.ma.is_masked(value):
            raise ValueError(
                f"{name} has masked entries, which would be read as data; fill them first, with NaN for gaps"
            )
        try:
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{name} is ragged. Crop or resample its rows to one length, or pad them and mark the"
                " padding in a Pyramid's mask"
            ) from error
    if value.dtype != np.float32 and not (jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def as_real(name: str, value: Any) -> Array | np.ndarray:
    """`as_numeric`, for an argument that cannot be complex."""
    if (value := as_numeric(name, value)).dtype.kind == "c":
        raise ValueError(f"{name} is complex, but must be real")
    return value


def get_working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 where that holds every value of `dtype`, and otherwise the widest float that JAX has on."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return jax.dtypes.canonicalize_dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    is_narrow = dtype.itemsize <= (4 if jnp.issubdtype(dtype, jnp.floating) else 2)
    return jax.dtypes.canonicalize_dtype(np.float32 if is_narrow else np.float64)


def as_float(name: str, value: Any, dtype: DTypeLike | None = None) -> Array:
    """`value` as a real JAX array of `dtype`, which is its own working type by default."""
    return as_inexact(name, as_real(name, value), dtype)


def as_inexact(name: str, value: Any, dtype: DTypeLike | None = None) -> Array:
    """`as_float`, for an argument that may be complex."""
    if isinstance(value, Array) and value.dtype == (dtype or np.float32):  # the fast path
        return value
    value = as_numeric(name, value)
    dtype = dtype or get_working_dtype(value.dtype)
    if isinstance(value, Array):
        return value if value.dtype == dtype else value.astype(dtype)
    # Cast on the host: that compiles nothing, and it fixes the byte order.
    with jax.ensure_compile_time_eval():
        return jax.device_put(value.astype(dtype, copy=False))


def violates(test: Callable[..., Any], *values: Any) -> bool:
    """`holds_anywhere` for concrete values, and False for traced ones, which cannot be checked."""
    return not is_traced(values) and holds_anywhere(test, *values)


def holds_anywhere(test: Callable[..., Any], *values: Any) -> bool:
    """Whether `test(xp, *values)` holds for any entry of concrete arrays; `xp` is NumPy or `jax.numpy`.

    Host memory is read by NumPy, which compiles nothing. Other arrays stay on their devices.
    """
    devices = {device for value in values if isinstance(value, Array) for device in value.devices()}
    if len(devices) <= 1 and all(device.platform == "cpu" for device in devices):
        return bool(test(np, *map(np.asarray, values)).any())
    with jax.ensure_compile_time_eval():
        return bool(test(jnp, *values).any())


def require_finite(name: str, value: Any, where: Any = True) -> None:
    """Refuse NaN and infinity in a concrete array."""
    if is_traced((value, where)) or not holds_anywhere(lambda xp, v: ~xp.isfinite(v), value):
        return
    if not holds_anywhere(lambda xp, v, where: ~xp.isfinite(v) & where, value, where):
        return
    if not all(getattr(array, "is_fully_addressable", True) for array in (value, where)):
        raise ValueError(f"{name} must be finite, but holds NaN or an infinite value")
    value = np.asarray(value)
    index = tuple(np.argwhere(~np.isfinite(value) & np.asarray(where))[0].tolist())
    kind = "NaN" if np.isnan(value[index]) else "an infinite value"
    raise ValueError(f"{name} must be finite, but holds {kind} at index {index}")


def require_non_negative(name: str, value: Any) -> None:
    """Refuse negative, NaN and infinite values in a concrete array."""
    require_finite(name, value)
    if violates(lambda _, v: v < 0, value):
        with jax.ensure_compile_time_eval():
            raise ValueError(f"{name} must be zero or positive, not {np.min(value)}")


def check_non_negative(name: str, value: Any) -> Any:
    """`value`, if it is finite and not negative. Traced entries that are not become NaN."""
    require_non_negative(name, value)
    return fill_nan_if_invalid(value)


def fill_nan_if_invalid(value: Any) -> Any:
    """`value`, with NaN for the entries that tracing hid from `require_non_negative`."""
    return jnp.where((value < 0) | (value == jnp.inf), jnp.nan, value) if is_traced(value) else value


def as_non_negative_scalar(name: str, value: Any, dtype: DTypeLike) -> Array:
    """`value` as one number of `dtype`, zero or positive."""
    value = as_float(name, value, dtype)
    if value.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {value.shape}")
    return check_non_negative(name, value)


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """`value` as a Python integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a static integer of at least {minimum}, not {value!r}")
    return int(value)


def require_flag(name: str, value: object) -> bool:
    """`value` as a Python boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, and static, not {value!r}")
    return bool(value)


def require_key(key: object) -> None:
    """Refuse a seed in place of a key."""
    if isinstance(key, int):
        raise ValueError(f"key must be a JAX random key, such as jax.random.key({key})")


def require_sampling(key: object, sample_count: object) -> int:
    """`sample_count` as a Python integer, if it and `key` are valid."""
    require_key(key)
    return require_count("sample_count", sample_count)


def require_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Refuse an option that is not among `choices`."""
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_broadcast(name: str, shape: tuple[int, ...], target: tuple[int, ...], meaning: str) -> None:
    """Refuse a shape that does not broadcast to `target`, which `meaning` describes."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    if len(shape) > len(target) or any(size not in (1, expected) for size, expected in pairs):
        raise ValueError(f"{name} has shape {shape}, but must broadcast to {target} ({meaning})")


def resolve_ndim(shape: tuple[int, ...], ndim: int | None) -> int:
    """How many trailing axes of `shape` are space; refuses a shape that is almost surely a mistake."""
    if not shape or 0 in shape:
        raise ValueError(f"x has shape {shape}, but needs at least 2 samples along each space axis")
    if ndim is None:
        if _looks_like_colour(shape):
            raise ValueError(
                f"x has shape {shape}, like a colour image. Pass channel_axis= (to a transform, put the"
                " channels first and pass ndim=2), or ndim=3 if it is a volume"
            )
        if len(shape) > 3:
            raise ValueError(f"x has {len(shape)} axes; pass ndim=1, 2 or 3 to say how many are space")
        reject_thin_shape(shape)
        ndim = len(shape)
    if require_count("ndim", ndim) > min(3, len(shape)):
        raise ValueError(f"ndim must be from 1 to {min(3, len(shape))} for shape {shape}, not {ndim}")
    if min(shape[-ndim:]) < 2:
        raise ValueError(
            f"x has shape {shape}, but needs at least 2 samples along each of its last {ndim} axes;"
            " drop axes of length 1, or pass a smaller ndim"
        )
    return int(ndim)


def reject_thin_shape(shape: tuple[int, ...]) -> None:
    """Refuse a side under 16 beside one at least 32 times longer: that axis is a batch or channels."""
    if 1 < min(shape) < 16 and max(shape) >= 32 * min(shape):
        raise ValueError(
            f"x has shape {shape}, like a recording of {min(shape)} channels. Pass channel_axis=, or"
            f" ndim={len(shape) - 1} if its first axis is a batch, or ndim={len(shape)} if all axes are space"
        )


def _looks_like_colour(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return False
    is_rgb = 3 in (shape[0], shape[2]) and sorted(shape)[1] > 3
    is_rgba = shape[2] == 4 and min(shape[:2]) >= 32
    return is_rgb or is_rgba
