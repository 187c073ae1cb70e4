"""Shapes, dtypes, tiles, gaps and tracing, with a linear estimator whose result is known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import uniform_filter

import jaxhmt as hmt
from jaxhmt.denoising import config
from tests.cases import randn
from tests.denoising.cases import add_noise, make_ar_noise, make_signal

pytestmark = pytest.mark.usefixtures("stub_estimator")

NOISY = add_noise(make_signal("HeaviSine", 256))
SHALLOW = {"wavelet": "haar", "levels": 1}  # needs a margin of only 8 samples


def smooth(x, axes=None, mode="reflect"):
    return uniform_filter(np.asarray(x, float), 3, mode=mode, axes=axes)


@pytest.fixture
def small_tiles(monkeypatch):
    """With `SHALLOW`, splits signals into tiles of 1024 samples."""
    monkeypatch.setitem(config.DEFAULTS, 1, config.DEFAULTS[1]._replace(max_tile_size=1024))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((65,), {}),
        ((33, 50), {}),
        ((9, 16, 21), {}),
        ((4, 4096), {}),
        ((1001,), {"boundary": "periodic", "shift_invariant": False}),
    ],
)
def test_any_shape_is_padded_and_cropped(shape, options):
    y = np.float32(randn(*shape))
    expected = smooth(y, mode="wrap" if options else "reflect")
    np.testing.assert_allclose(hmt.denoise(y, 1, ndim=len(shape), **options), expected, atol=1e-5)


def test_similar_lengths_share_a_compiled_program(caplog):
    with jax.log_compiles():
        hmt.denoise(np.float32(randn(600)), 1)
        assert "Compiling" in caplog.text
        caplog.clear()
        for length in range(513, 526):
            assert hmt.denoise(np.float32(randn(length)), 1).shape == (length,)
    assert "Compiling" not in caplog.text


def test_batch_and_channel_axes_return_to_their_positions():
    sigma = np.arange(1, 7).reshape(2, 3)
    y = 1e9 + randn(2, 100, 3) * sigma[:, None]
    posterior = hmt.signal_posterior(y, sigma, ndim=1, channel_axis=-1)
    np.testing.assert_allclose(posterior.mean, smooth(y, 1), rtol=0, atol=1e-4)
    np.testing.assert_allclose(posterior.std, np.broadcast_to(sigma[:, None] / 2, y.shape), rtol=1e-5)
    np.testing.assert_allclose(posterior.sigma, sigma, rtol=1e-6)
    np.testing.assert_array_equal(posterior.status, [hmt.Status.CONVERGED] * 2, strict=False)


@pytest.mark.parametrize("dtype", [np.uint8, ">i2", np.float16, jnp.bfloat16])
def test_narrow_dtypes_are_not_rescaled(dtype):
    y = np.round(4 * NOISY + 100)
    result = hmt.denoise(y.astype(dtype), 4)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, smooth(y), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_wide_dtypes_keep_their_digits_with_x64_off(dtype):
    y = (5e8 + np.round(4 * NOISY).astype(float)).astype(dtype)
    result = hmt.denoise(y, 4)
    assert isinstance(result, np.ndarray)
    assert result.dtype == np.float64
    np.testing.assert_allclose(result, smooth(y), rtol=0, atol=1e-4)


def test_float64_is_computed_in_float64_with_x64_on(x64):
    np.testing.assert_allclose(hmt.denoise(NOISY.astype(float), 1), smooth(NOISY), rtol=0, atol=1e-12)


def test_float64_gaps_keep_their_offset_and_noiseless_samples_their_digits():
    y = 5e8 + np.sin(np.arange(256) / 20)
    result = hmt.denoise(np.where(np.arange(256) % 7 == 2, np.nan, y), sigma=0)
    np.testing.assert_array_equal(result[::7], y[::7])
    np.testing.assert_allclose(result, y, rtol=0, atol=0.05)


def test_an_outlier_costs_other_tiles_no_digits(small_tiles):
    y = randn(8000)
    y[0] = 1e9
    np.testing.assert_allclose(hmt.denoise(y, 1, **SHALLOW)[2000:], smooth(y)[2000:], atol=0.02)


def test_each_tile_estimates_its_own_noise_and_an_empty_one_spans_the_range(small_tiles):
    y = np.float32(randn(8000) * np.repeat([1, 4], 4000) + 50)
    y[3000:5200] = np.nan
    posterior = hmt.signal_posterior(y, noise="white", **SHALLOW)
    np.testing.assert_allclose(posterior.std[np.array([500, 7500])], [0.5, 2], rtol=0.15)
    np.testing.assert_allclose(posterior.mean[:2900], smooth(y[:3000])[:2900], rtol=1e-5)
    low, high = np.nanmin(y), np.nanmax(y)
    np.testing.assert_allclose(posterior.mean[4500], (low + high) / 2, rtol=1e-5)
    np.testing.assert_allclose(posterior.std[4500], (high - low) / 4, rtol=1e-5)


def test_varying_sigma_and_gaps_in_a_colour_image_under_jit():
    x = np.indices((20, 24, 2)).sum(0).astype(np.float32)
    sigma = np.linspace(1, 3, 20)[:, None, None]
    y = x.copy()
    y[10, 12, 0] = np.nan
    posterior = jax.jit(lambda y: hmt.signal_posterior(y, sigma, noise="varying", channel_axis=-1))(y)
    np.testing.assert_allclose(posterior.mean[1:-1, 1:-1], x[1:-1, 1:-1], atol=0.05)
    np.testing.assert_allclose(posterior.sigma[:10], np.broadcast_to(sigma, x.shape)[:10], rtol=1e-5)
    assert posterior.std[10, 12, 0] > 0


def test_the_level_of_noise_with_a_given_spectrum_is_estimated():
    power = 1 / abs(1 - 0.8 * np.exp(-1j * np.linspace(0, np.pi, 65))) ** 2
    posterior = hmt.signal_posterior(np.float32(3 * make_ar_noise(1024)), spectrum=power)
    np.testing.assert_allclose(posterior.sigma, 3, rtol=0.1)


def test_a_constant_input_inside_jit_is_denoised():
    np.testing.assert_allclose(jax.jit(lambda: hmt.denoise(NOISY, 1))(), smooth(NOISY), atol=1e-5)


def test_invalid_traced_values_affect_only_their_own_member():
    y = np.tile(NOISY, (7, 1))
    y[1, 5], y[2, 5], y[3], y[6, 10:] = np.inf, -np.inf, np.nan, np.nan
    sigmas = np.float32([1, 1, 0, 1, -1, np.inf, 1])
    posterior = jax.jit(jax.vmap(hmt.signal_posterior))(y, sigmas)
    np.testing.assert_allclose(posterior.mean[0], smooth(NOISY), atol=1e-5)
    assert np.isnan(posterior.mean[1:]).all()
    assert np.isnan(posterior.std[1:]).all()
    np.testing.assert_array_equal(posterior.status, [hmt.Status.CONVERGED] + [hmt.Status.NOT_FINITE] * 6)
