"""The filter between white and coloured noise, and the rotation that decorrelates channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxhmt._utils.arrays import compute_local_mean, interpolate_axis
from jaxhmt.noise.spectrum import compute_frequency_norms

MIN_RELATIVE_POWER = 1e-6  # deeper nulls would amplify rounding errors

# Mixing unrelated channels would make each less sparse, so weaker correlations count as zero. So do those
# within this many standard errors of zero.
MIN_CORRELATION, MIN_STANDARD_ERRORS = 0.5, 8
TREND_RADIUS = 16  # slower variation is easy to denoise, and does not decide the rotation


def build_colour_filter(spectrum: Float[Array, "*given"], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """The response on the `rfftn` grid of `shape` that gives white noise this spectrum, at equal variance."""
    log_power = jnp.log(jnp.maximum(lax.stop_gradient(spectrum / spectrum.max()), MIN_RELATIVE_POWER))
    for axis, size in enumerate(shape):
        bin_count, is_last = log_power.shape[axis], axis == len(shape) - 1
        bins = np.fft.rfftfreq(size) * 2 * (bin_count - 1) if is_last else np.arange(size) / size * bin_count
        log_power = interpolate_axis(log_power, bins, axis)
    power = jnp.exp(log_power)
    return jnp.sqrt(power / (1 + (power - 1).mean()))


def apply_filter(
    x: Float[Array, "channels *space"], response: Float[Array, "channels *frequencies"]
) -> Array:
    """`x` through a periodic filter; bit for bit unchanged where the response is one throughout."""
    space = tuple(range(1, x.ndim))
    return x + jnp.fft.irfftn(jnp.fft.rfftn(x, axes=space) * (response - 1), x.shape[1:], space)


def mix_channels(matrix: Float[Array, "outputs channels"], x: Float[Array, "channels *space"]) -> Array:
    """`matrix` times the channels at each sample."""
    return jnp.tensordot(matrix, x, 1, precision="highest")


def filter_error_variance(variance: Float[Array, "*space"], response: Float[Array, "*frequencies"]) -> Array:
    """The variance of an estimate's error after the filter.

    Before it, the variance is about the fraction of the spectrum that the estimate kept. That fraction is
    taken to be the lowest frequencies, as it is for most signals.
    """
    frequencies = 2 * compute_frequency_norms(variance.shape, variance.dtype, jnp.maximum)
    fractions = np.geomspace(1e-3, 1, 12).astype(response.dtype)
    cut_offs = fractions ** (1 / variance.ndim)
    gains = jax.vmap(lambda cut_off: jnp.square(response).mean(where=frequencies <= cut_off))(cut_offs)
    return variance * jnp.interp(variance, fractions, gains)


def compute_principal_axes(x: Float[Array, "channels *space"]) -> Float[Array, "channels channels"]:
    """The principal axes of the detail in `x`, which is in unit noise, as rows by decreasing variance."""
    detail = (x - compute_local_mean(x, TREND_RADIUS, x.ndim - 1)).reshape(len(x), -1)
    covariance = jnp.matmul(detail, detail.T, precision="highest") / detail.shape[1]
    noisy_std = jnp.sqrt(lax.stop_gradient(jnp.diagonal(covariance)))
    clean_std = jnp.sqrt(jnp.maximum(noisy_std**2 - 1, 0))
    threshold = jnp.maximum(
        MIN_CORRELATION * jnp.outer(clean_std, clean_std),
        MIN_STANDARD_ERRORS * jnp.outer(noisy_std, noisy_std) / detail.shape[1] ** 0.5,
    )
    is_related = (jnp.abs(covariance) > threshold) | jnp.eye(len(x), dtype=bool)
    return _compute_eigenvectors(jnp.where(is_related, covariance, 0)).T[::-1]


@jax.custom_jvp
def _compute_eigenvectors(matrix: Array) -> Array:
    return jnp.linalg.eigh(matrix)[1]


@_compute_eigenvectors.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The derivative of `eigh`, but zero instead of NaN among eigenvalues that are equal to rounding."""
    values, vectors = jnp.linalg.eigh(primals[0])
    gaps = values[None] - values[:, None]
    is_distinct = jnp.abs(gaps) > 16 * jnp.finfo(gaps.dtype).eps * jnp.abs(values).max()
    rotation = jnp.einsum("ia,ij,jb->ab", vectors, tangents[0], vectors, precision="highest")
    rotation *= jnp.where(is_distinct, 1 / jnp.where(is_distinct, gaps, 1), 0)
    return vectors, jnp.matmul(vectors, rotation, precision="highest")
