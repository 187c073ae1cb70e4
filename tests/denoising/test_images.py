import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests.cases import randn
from tests.denoising.cases import HAAR, add_noise, compute_coverage, compute_mse

IMAGE = pywt.data.ascent()[100:250, 100:260].astype(float)
ROWS, COLUMNS = np.indices(IMAGE.shape)


def denoise_with_and_without_prior(y):
    posterior = hmt.signal_posterior(y)
    return posterior, hmt.denoise(y, posterior.sigma, prior="fit")


def test_the_prior_improves_on_the_patch_tree_and_that_on_a_scalar_tree():
    y = add_noise(IMAGE, sigma=25)
    default, fitted = denoise_with_and_without_prior(y)
    assert compute_mse(default.mean, IMAGE) < 0.95 * compute_mse(fitted, IMAGE)
    assert compute_mse(fitted, IMAGE) < 0.8 * compute_mse(hmt.denoise(y, default.sigma, **HAAR), IMAGE)
    assert 0.92 < compute_coverage(default, IMAGE) < 0.98


@pytest.mark.parametrize(
    ("x", "max_ratio"),
    [(60 * np.sin(ROWS / 40) * np.cos(COLUMNS / 55), 1.02), (np.tile(40 * randn(5, 5), (30, 32)), 1.3)],
    ids=["smooth field", "regular texture"],
)
def test_images_unlike_photographs_are_close_to_the_self_fitted_estimate(x, max_ratio):
    """On the texture the ratio is 1.23, and without the patch tree it is over 10."""
    default, fitted = denoise_with_and_without_prior(add_noise(x, sigma=25))
    assert compute_mse(default.mean, x) < max_ratio * compute_mse(fitted, x)


def test_a_constant_border_is_ignored_in_any_units():
    y = add_noise(IMAGE, sigma=20)
    y[:, :100] = 255
    posterior = hmt.signal_posterior(y)
    np.testing.assert_allclose(posterior.sigma, 20, rtol=0.08)
    assert compute_mse(posterior.mean[:, 110:], IMAGE[:, 110:]) < 20**2 / 4
    assert (
        compute_mse(1e15 * hmt.signal_posterior(np.float32(1e-15) * (y + 1000)).mean - 1000, posterior.mean)
        < 0.1
    )


def test_blurred_noise_is_detected():
    noise = randn(*IMAGE.shape)
    for axis in (0, 1):
        noise += np.roll(noise, 1, axis)
    posterior = hmt.signal_posterior(np.float32(IMAGE + 10 * noise))
    # The true level is 20. The estimate is biased low: 15.1 to 15.7 over three seeds. The spectrum is only
    # extrapolated at the lowest frequencies, where this noise is strongest.
    assert 14.8 < posterior.sigma < 21
    assert compute_mse(posterior.mean, IMAGE) < 20**2 / 2


@pytest.mark.slow
def test_colour_patches_in_varying_noise():
    x = IMAGE[:64, :64, None] * np.array([1, 0.8, 0.5])
    sigma = np.linspace(5, 30, 64)[:, None, None]
    result = hmt.denoise(add_noise(x, sigma=sigma), sigma, noise="varying", channel_axis=-1, prior="fit")
    assert compute_mse(np.asarray(result) / sigma, x / sigma) < 0.12


def test_the_default_traces_on_a_colour_image_with_x64_on(x64):
    image = jax.ShapeDtypeStruct((40, 48, 5), np.float32)
    result = jax.eval_shape(lambda y: hmt.denoise(y, y * y, channel_axis=-1), image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)


@pytest.mark.slow
def test_a_volume_uses_the_patch_tree():
    x = 3.0 * (np.linalg.norm(np.indices((24, 30, 33)) - 14, axis=0) < 10)
    assert compute_mse(hmt.denoise(add_noise(x), 1), x) < 0.1
