import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests.cases import randn
from tests.denoising.cases import (
    HAAR,
    TRIAL_COUNT,
    add_noise,
    compute_coverage,
    compute_mse,
    make_ar_noise,
    make_signal,
)

DOPPLER = make_signal("Doppler")
COLOURED = np.float32(DOPPLER + make_ar_noise(TRIAL_COUNT, 1024))
RAMP = np.linspace(1, 10, 1024) / np.sqrt(np.mean(np.linspace(1, 10, 1024) ** 2))
SYM8 = {"wavelet": "sym8", "states": 2}


def test_default_detects_coloured_noise():
    posterior = hmt.signal_posterior(np.float32(DOPPLER + make_ar_noise(8 * TRIAL_COUNT, 1024)), ndim=1)
    assert compute_mse(posterior.mean, DOPPLER) < 0.37
    assert 0.85 < np.mean(posterior.sigma) < 1.15
    assert compute_coverage(posterior, DOPPLER) > 0.92


def test_spectrum_and_noise_sample_give_similar_results():
    power = 1e6 / abs(1 - 0.8 * np.exp(-1j * np.linspace(0, np.pi, 257))) ** 2
    from_spectrum = hmt.denoise(COLOURED, 1.0, ndim=1, spectrum=power, **SYM8)
    from_sample = hmt.denoise(COLOURED, ndim=1, noise_sample=5 + make_ar_noise(40_000, seed=1), **SYM8)
    assert compute_mse(from_spectrum, DOPPLER) < 0.4
    assert compute_mse(from_spectrum, from_sample) < 0.01


def test_varying_noise_is_estimated_under_jit_and_vmap():
    denoise = jax.jit(jax.vmap(lambda y: hmt.signal_posterior(y, noise="varying", **SYM8)))
    posterior = denoise(add_noise(DOPPLER, 8, sigma=RAMP))
    assert compute_mse(posterior.mean, DOPPLER) < 0.105
    np.testing.assert_allclose(np.asarray(posterior.sigma).mean(0)[200:900], RAMP[200:900], rtol=0.15)


def test_a_sigma_for_each_sample_selects_varying_noise():
    y = add_noise(DOPPLER, 8, sigma=RAMP)
    assert compute_mse([hmt.denoise(row, RAMP, **SYM8) for row in y], DOPPLER) < 0.05


def test_poisson_estimates_are_unbiased_at_low_counts():
    rates = np.repeat([1.0, 4.0, 50.0, 2.0], 256)
    posterior = hmt.signal_posterior(
        np.random.default_rng(0).poisson(rates, (TRIAL_COUNT, 1024)), ndim=1, noise="poisson", **HAAR
    )
    np.testing.assert_allclose(
        posterior.mean.reshape(TRIAL_COUNT, 4, 256)[..., 30:-30].mean((0, 2)), [1, 4, 50, 2], rtol=0.04
    )
    assert compute_mse(posterior.mean / np.sqrt(rates), np.sqrt(rates)) < 0.05
    assert compute_coverage(posterior, rates) > 0.85


@pytest.mark.parametrize("name", ["Blocks", "Doppler", "ECG"])
def test_scattered_gaps_hardly_raise_the_error_of_known_samples(name):
    x, missing = make_signal(name), np.random.default_rng(1).random((TRIAL_COUNT, 1024)) < 0.1
    complete = hmt.signal_posterior(add_noise(x, TRIAL_COUNT), ndim=1)
    posterior = hmt.signal_posterior(np.where(missing, np.nan, add_noise(x, TRIAL_COUNT)), ndim=1)
    assert compute_mse(posterior.mean, x, ~missing) < 1.3 * compute_mse(complete.mean, x)
    assert compute_mse(posterior.mean, x, missing) < 2
    assert compute_coverage(posterior, x, missing) > 0.92


def test_error_bars_widen_into_a_long_gap_also_at_an_end():
    y = add_noise(DOPPLER, TRIAL_COUNT)
    y[:, 600:660] = y[:, :3] = y[:, -20:] = np.nan
    posterior = hmt.signal_posterior(y, ndim=1)
    assert np.all(posterior.std[:, 630] > 3 * posterior.std[:, 560])
    assert compute_coverage(posterior, DOPPLER, np.isnan(y)) > 0.9


@pytest.mark.parametrize("step", [2, 5])
def test_noise_is_estimated_despite_regular_gaps(step):
    x = make_signal("HeaviSine")
    y = np.where(np.arange(1024) % step, np.nan, add_noise(x, TRIAL_COUNT))
    posterior = hmt.signal_posterior(y, ndim=1)
    np.testing.assert_allclose(
        [np.mean(posterior.sigma), np.mean(hmt.estimate_noise(y, ndim=1))], 1, rtol=0.1
    )
    assert compute_mse(posterior.mean, x) < 0.12 * step


def test_noise_below_the_rounding_error_of_the_range_is_not_removed():
    y = add_noise(DOPPLER, TRIAL_COUNT)
    y[:, 500] = 1e9
    np.testing.assert_array_equal(hmt.signal_posterior(y, ndim=1).mean, y)


def test_weak_white_noise_is_not_detected_as_coloured_and_has_finite_error_bars():
    posterior = hmt.signal_posterior(add_noise(DOPPLER, TRIAL_COUNT, sigma=5e-4), ndim=1)
    assert compute_mse(posterior.mean, DOPPLER) < 5e-4**2
    assert np.isfinite(posterior.std).all()


def test_harmonics_over_white_noise_are_kept():
    harmonics = np.arange(1, 25)[:, None]
    x = (30 / harmonics * np.sin(2 * np.pi * harmonics * np.arange(1024) / 97 + randn(24, 1))).sum(0)
    assert compute_mse(hmt.signal_posterior(add_noise(x, TRIAL_COUNT), ndim=1).mean, x) < 1


def test_noise_with_a_sharp_cut_off_is_detected():
    response = 1 / np.sqrt(1 + (np.linspace(0, 0.5, 513) / 0.15) ** 24)
    noise = np.fft.irfft(np.fft.rfft(randn(TRIAL_COUNT, 1024)) * response)
    y = np.float32(DOPPLER + noise / noise.std())
    assert compute_mse(hmt.signal_posterior(y, ndim=1).mean, DOPPLER) < 0.5
