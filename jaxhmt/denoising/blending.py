"""When a self-fitted patch tree joins another estimate, and with what weight.

Both follow from Stein's unbiased risk estimate (SURE). In unit noise, the risk of subtracting `n` is
`n**2 + 2 * d - 1`, where `d` is the result's sensitivity to the noise. For a posterior mean, `d` is the
posterior variance.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxhmt._utils.arrays import compute_local_mean
from jaxhmt.noise.model import Channels, Estimate

RISK_RADII = {1: 512, 2: 32, 3: 8}  # of a local risk, by the number of space axes
FRAME_SHAPES = {1: (1, 256), 2: (32, 32), 3: (32, 32)}  # the slices of a volume are stacked into one image
FOURIER_THRESHOLD = 3.5  # on the power of a coefficient, in units of the noise's
# Risks are in unit noise. On generated inputs, the patch tree gained where Fourier thresholding had less than
# this ratio of the prior's risk, less this margin; and on signals whose variance was above this minimum.
MAX_RISK_RATIO, RISK_MARGIN, MIN_SIGNAL_VARIANCE = 1.4, 0.02, 0.05
RESIDUAL_TOLERANCE = 0.05  # for the errors of the residual's energy and of the noise level
# The factors on the variances are above Stein's 2, because neither estimate is an exact posterior mean.
FIRST_FACTOR, PATCH_FACTOR, WEIGHT_SLOPE = 2.5, 2.2, 10


def needs_patch_tree(x: Channels, estimate: Estimate, noise_std: Array) -> Bool[Array, ""]:
    """Whether a patch tree that is fitted to `x` is likely to improve on a trained prior's `estimate`.

    It is on repetitive input, where plain Fourier thresholding comes close, and on signals with much detail.
    """
    ndim = x.ndim - 1
    x, noise, variance, noise_std = (
        lax.stop_gradient(jnp.broadcast_to(values, x.shape)).reshape(len(x), -1, x.shape[-1])
        for values in (x, *estimate, noise_std)
    )
    frame = tuple(map(min, FRAME_SHAPES[ndim], x.shape[1:]))
    taper = np.outer(*(np.sin(np.pi * (np.arange(size) + 0.5) / size) for size in frame))
    taper = jnp.asarray(taper / np.sqrt(np.mean(taper**2)), x.dtype)[None]

    def average_frames(values: Array) -> Array:
        return (_split_frames(values, *frame) * taper**2).mean((1, 2), keepdims=True)

    noise_power = average_frames(noise_std**2)
    spectra = jnp.fft.fft2((_split_frames(x, *frame) - average_frames(x)) * taper, norm="ortho")
    power = (spectra.real**2 + spectra.imag**2) / noise_power
    # The garrote multiplies a complex coefficient by max(1 - threshold / power, 0).
    fourier_risk = jnp.where(power < FOURIER_THRESHOLD, power, FOURIER_THRESHOLD**2 / power + 2).mean()
    removed, variance = ((average_frames(values) / noise_power).mean() for values in (noise**2, variance))
    # On unfamiliar input the prior underestimates its variance, but the noise that it did not remove remains.
    error = jnp.maximum(variance, 1 - removed - RESIDUAL_TOLERANCE)
    excess_risk = fourier_risk - removed - 2 * error  # the sampling errors of the two risks cancel
    is_repetitive = error + excess_risk < MAX_RISK_RATIO * error - RISK_MARGIN
    return is_repetitive | ((ndim == 1) & (variance > MIN_SIGNAL_VARIANCE))


def _split_frames(x: Channels, height: int, width: int) -> Float[Array, "frames height width"]:
    """The complete frames of every channel of an image, with no overlap."""
    row_count, column_count = x.shape[1] // height, x.shape[2] // width
    x = x[:, : row_count * height, : column_count * width].reshape(-1, height, column_count, width)
    return x.swapaxes(1, 2).reshape(-1, height, width)


def blend_by_local_risk(first: Estimate, patch: Estimate, noise_std: Array) -> Estimate:
    """At each sample, mostly the estimate whose local risk is lower."""
    ndim = first.noise.ndim - 1
    excess_risk = (
        first.noise**2 + FIRST_FACTOR * first.variance - patch.noise**2 - PATCH_FACTOR * patch.variance
    )
    excess_risk = compute_local_mean(excess_risk / noise_std**2, RISK_RADII[ndim], ndim)
    weight, difference = (
        lax.stop_gradient(jax.nn.sigmoid(WEIGHT_SLOPE * excess_risk)),
        patch.noise - first.noise,
    )
    excess_variance = patch.variance - first.variance + (1 - weight) * difference * difference
    return Estimate(first.noise + weight * difference, first.variance + weight * excess_variance)
