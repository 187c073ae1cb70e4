"""Power spectra, on the grid of `rfftn`, whose last axis runs from zero to the Nyquist frequency."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Complex, Float

from jaxhmt._utils.arrays import get_array_namespace

MAX_FRAME_LENGTH = {1: 512, 2: 32, 3: 8}  # of Welch's method, by the number of space axes


def compute_welch_spectrum(noise: Array | np.ndarray) -> Array | np.ndarray:
    """The power of a noise-only recording, as the mean over frames (Welch's method)."""
    length = min(max(min(noise.shape) // 16 * 2, 8), MAX_FRAME_LENGTH[noise.ndim])
    frames = _extract_frames(noise - noise.mean(), length, length // 2)
    window = np.sin(np.pi * (np.indices(frames.shape[1:]) + 0.5) / length).prod(0, keepdims=True) ** 2
    window = (window / np.linalg.norm(window)).astype(frames.dtype)
    spectra = get_array_namespace(frames).fft.rfftn(frames * window, axes=tuple(range(1, frames.ndim)))
    return (spectra.real**2 + spectra.imag**2).mean(0)


def compute_windowed_fft(
    x: Float[Array, "*space"], excluded: Bool[Array, "*space"], is_interpolated: bool = False
) -> Complex[Array, "..."]:
    """The `rfftn` under one Hann window, in which a periodic pattern is sparse. Noise keeps its power.

    The window spans the samples not `excluded`. Excluded ones within it count as zero, unless interpolated.
    """
    window = jnp.ones_like(x) if is_interpolated else (~excluded).astype(x.dtype)
    for axis in range(x.ndim):
        used = (~excluded).any([other for other in range(x.ndim) if other != axis], keepdims=True)
        index = jnp.arange(used.size, dtype=x.dtype).reshape(used.shape)
        first, last = index.min(where=used, initial=used.size), index.max(where=used, initial=0)
        window *= jnp.square(
            jnp.sin(np.pi * jnp.clip((index - first + 1) / (jnp.abs(last - first) + 2), 0, 1))
        )
    centred = x - (window * x).sum() / (window.sum() + 1e-9)
    return jnp.fft.rfftn(window * centred * lax.rsqrt(jnp.square(window).sum() + 1e-9))


def compute_frequency_norms(shape: tuple[int, ...], dtype: DTypeLike, norm: Callable[..., Array]) -> Array:
    """The norm of each frequency of `rfftn`, in cycles per sample."""
    grids = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    return reduce(norm, (jnp.asarray(np.abs(grid), dtype) for grid in grids))


def compute_neighbour_correlations(power: Float[np.ndarray, "..."], ndim: int) -> list[np.ndarray]:
    """For each of the last `ndim` axes, the correlation of adjacent samples of noise with this spectrum."""
    covariance = np.fft.irfftn(power, axes=range(-ndim, 0))
    return [covariance[..., *lag] / covariance[..., *0 * lag] for lag in np.eye(ndim, dtype=int)]


def _extract_frames(x: Any, length: int, hop: int) -> Any:
    starts = [np.arange(0, size - length + 1, hop) for size in x.shape]
    for axis in reversed(range(x.ndim)):
        x = x.take(starts[axis][:, None] + np.arange(length), axis)
    return x.transpose(*range(0, x.ndim, 2), *range(1, x.ndim, 2)).reshape(-1, *(length,) * len(starts))
