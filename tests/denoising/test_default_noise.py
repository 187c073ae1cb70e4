"""The default's decisions, on small models of real measurements. Shapes repeat, to share programs."""

import io

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

import jaxhmt as hmt
from jaxhmt.noise.model import drop_neutral_fields
from tests.cases import randn
from tests.denoising.cases import compute_coverage, compute_mse, make_ar_noise

TIME, COUNT = np.arange(1024), 8
LINES = sum(height / (1 + ((TIME - centre) / 9) ** 2) for height, centre in ((40, 200), (90, 450), (15, 800)))
BURST = np.where(abs(TIME - 750) < 180, 8.0, 1)
ROWS, COLUMNS = np.indices((128, 128))


def draw_counts(rates, seed=0):
    return np.random.default_rng(seed).poisson(rates, (COUNT, *rates.shape))


def compute_error_ratio(noisy, clean, **options):
    """The RMS error of the output over that of the input."""
    estimate = hmt.signal_posterior(np.float32(noisy), **options).mean
    return np.sqrt(compute_mse(estimate, clean) / compute_mse(noisy, clean))


def test_interpolated_noise_is_removed():
    assert compute_error_ratio(LINES + signal.resample(randn(COUNT, 256), 1024, axis=1), LINES, ndim=1) < 0.7


@pytest.mark.parametrize("kind", ["auto", "poisson"])
def test_the_gain_and_offset_of_a_detector_are_estimated(kind):
    rates = 2 + 60 * ndimage.gaussian_filter1d(1.0 * (TIME % 400 < 150), 12)
    y = np.float32(250 * draw_counts(rates) - 3000)
    noise = hmt.estimate_noise_model(y, ndim=1, kind=kind)
    np.testing.assert_allclose(np.median(noise.gain), 250, rtol=0.2)
    np.testing.assert_allclose(np.median(-noise.offset / noise.gain), -3000, atol=250)
    assert compute_error_ratio(y, 250 * rates - 3000, ndim=1, noise=kind) < 0.4


@pytest.mark.parametrize("background", [0.3, 20])
def test_plain_counts_get_a_gain_of_one(background):
    noise = hmt.estimate_noise_model(
        np.float32(draw_counts(background * (1 + LINES / 20))), ndim=1, kind="poisson"
    )
    np.testing.assert_allclose([noise.gain, noise.offset + 1], 1, rtol=1e-4)


def test_a_burst_enters_the_profile():
    y = np.float32(LINES + BURST * randn(COUNT, 1024))
    noise = hmt.estimate_noise_model(y, ndim=1)
    std = np.median(noise.sigma[:, None] * noise.profile, 0)
    np.testing.assert_allclose(std[[300, 750]], [1, 8], rtol=0.25)
    assert compute_error_ratio(y, LINES, ndim=1) < 0.5


@pytest.mark.parametrize(
    "noise", [make_ar_noise(COUNT, 1024), BURST * randn(COUNT, 1024)], ids=["AR", "burst"]
)
def test_the_estimated_model_reproduces_the_default(noise):
    y = np.float32(LINES + noise)
    posterior, model = hmt.signal_posterior(y, ndim=1), hmt.estimate_noise_model(y, ndim=1)
    jax.tree.map(np.testing.assert_array_equal, drop_neutral_fields(posterior.noise), model)
    np.testing.assert_array_equal(hmt.signal_posterior(y, ndim=1, noise=model).mean, posterior.mean)


def test_estimation_under_jit_and_vmap_equals_the_plain_call_in_any_units():
    y = np.float32([LINES + make_ar_noise(1024), LINES + BURST * randn(1024), *draw_counts(2 + LINES)[:2]])
    plain = hmt.estimate_noise_model(y, ndim=1)
    traced = jax.jit(jax.vmap(hmt.estimate_noise_model))(np.r_[1e-18 * (y + 50), np.inf * y[:1]])
    np.testing.assert_allclose(1e18 * traced.sigma[:4], plain.sigma, rtol=0.01)
    np.testing.assert_allclose(traced.spectrum[:4], plain.spectrum, rtol=0.02)
    np.testing.assert_allclose(traced.profile[:4], plain.profile, rtol=0.02)
    assert np.isnan(traced.sigma[4])


def test_a_stationary_rhythm_is_kept():
    band = signal.butter(2, (8, 13), "band", fs=125)
    y = 2 * signal.lfilter(*band, randn(COUNT, 1024)) + 1.7 * make_ar_noise(COUNT, 1024, seed=1)
    y = np.float32(y + 0.3 * randn(COUNT, 1024, seed=2))
    before, after = (np.var(signal.filtfilt(*band, x), 1) for x in (y, hmt.signal_posterior(y, ndim=1).mean))
    assert (after > 0.75 * before).all()


def test_a_random_walk_is_kept():
    walk = randn(COUNT, 1024).cumsum(1)
    assert compute_error_ratio(walk + 0.3 * randn(COUNT, 1024, seed=1), walk, ndim=1) < 1.2


def test_clipping_does_not_lower_the_level():
    y = np.float32(np.minimum(8 * np.sin(TIME / 70) + randn(COUNT, 1024), 3))
    np.testing.assert_allclose(np.mean(hmt.estimate_noise_model(y, ndim=1).sigma), 1, rtol=0.1)


def test_a_noiseless_or_empty_signal_has_no_noise():
    y = np.float32([np.zeros(1024), np.repeat([0, 3, 1, 4], 256), np.repeat([2, -1], 512), randn(1024)])
    np.testing.assert_allclose(hmt.estimate_noise_model(y, ndim=1).sigma, [0, 0, 0, 1], rtol=0.1)


def test_scan_line_noise_is_removed_better_than_by_a_blur():
    cells = 100 * ndimage.gaussian_filter(1.0 * (np.random.default_rng(1).random(ROWS.shape) < 0.001), 3)
    y = np.float32(cells + make_ar_noise(128, 128, pole=0.2))
    assert compute_mse(hmt.signal_posterior(y).mean, cells) < compute_mse(
        ndimage.gaussian_filter(y, 2), cells
    )


def test_a_regular_texture_does_not_lower_the_level():
    y = np.float32(np.tile(40 * randn(7, 9, seed=2), (19, 15))[:128, :128] + 25 * randn(128, 128))
    np.testing.assert_allclose(hmt.estimate_noise_model(y).sigma, 25, rtol=0.12)


def test_texture_inside_a_mask_is_kept():
    mask, texture = np.hypot(ROWS - 60, COLUMNS - 70) < 40, ndimage.gaussian_filter(randn(128, 128), 0.6)
    tissue = mask * (400 + 100 * texture / texture.std())
    estimate = hmt.signal_posterior(np.float32(mask * (tissue + 12 * randn(128, 128, seed=1)))).mean
    assert compute_mse(estimate, tissue, mask) < (1.3 * 12) ** 2


@pytest.mark.slow
def test_compressed_camera_noise_is_removed_and_covered():
    scene = (80 + 60 * (np.hypot(ROWS % 64 - 30, COLUMNS % 64 - 30) < 18) + ROWS / 6)[..., None] * [
        1,
        0.9,
        0.6,
    ]
    noise = ndimage.gaussian_filter(randn(128, 128, 3), (1.2, 1.2, 0))
    Image.fromarray(np.uint8(np.round(scene + 5 * noise / noise.std()))).save(file := io.BytesIO(), "JPEG")
    y = np.float32(Image.open(file))
    posterior = hmt.signal_posterior(y, channel_axis=-1)
    assert compute_mse(posterior.mean, scene) < 0.7**2 * compute_mse(y, scene)
    assert compute_coverage(posterior, scene) > 0.85


def test_shared_noise_is_recognised_beside_a_constant_channel():
    mixing = np.array([[1, 0], [2.85, 0.94]])  # levels of 1 and 3, correlated 0.95
    y = np.float32([*([LINES, -LINES[::-1]] + mixing @ randn(2, 1024)), np.ones(1024)])
    noise = hmt.estimate_noise_model(y, channel_axis=0)
    np.testing.assert_allclose(noise.sigma, [1, 3, 0], rtol=0.12, atol=1e-9)
    np.testing.assert_allclose(noise.correlation[0], [1, 0.95, 0], atol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_channel_full_of_signal_does_not_make_noise_shared(seed):
    y = [LINES, LINES[::-1], 20 * np.sin(TIME**2 / 800)] + np.array([[1], [1], [0.1]]) * randn(
        3, 1024, seed=seed
    )
    noise = hmt.estimate_noise_model(np.float32(y), channel_axis=0)
    assert noise.mixing is None
    np.testing.assert_allclose(noise.sigma, [1, 1, 0.1], rtol=0.3)


def test_counts_in_float64_keep_their_gain_under_a_large_offset():
    noise = hmt.estimate_noise_model(1e12 + 4.0 * draw_counts(5 + 3 * LINES), ndim=1, kind="poisson")
    np.testing.assert_allclose(np.median(noise.sigma**2 / (noise.reference - 1e12)), 4, rtol=0.2)


@pytest.mark.slow
def test_tiles_with_no_foreground_take_the_colour_that_others_show():
    time = np.arange(150_000)
    x = (time < 45_000) * 30 / (1 + ((time % 1500 - 700) / 12) ** 2)
    noise = hmt.estimate_noise_model(np.float32(x + signal.lfilter([0.6], [1, -0.8], randn(len(time)))))
    assert noise.profile is None
    assert noise.spectrum is not None
    np.testing.assert_allclose(noise.sigma, 1, rtol=0.1)


def test_the_gain_of_a_volume_is_estimated():
    rates = 3 + 40 * ndimage.gaussian_filter(
        1.0 * (np.linalg.norm(np.indices((32,) * 3) - 12, axis=0) < 13), 2
    )
    np.testing.assert_allclose(
        hmt.estimate_noise_model(np.float32(5 * draw_counts(rates)[0])).gain, 5, rtol=0.2
    )
