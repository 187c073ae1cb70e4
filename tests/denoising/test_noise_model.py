"""`NoiseModel` as a value: its text, storage and validation, and each factor in the pipeline."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from scipy.stats import poisson

import jaxhmt as hmt
from jaxhmt.noise.variance_stabilization import build_stabilizer
from tests.cases import randn
from tests.denoising.cases import add_noise, make_ar_noise, make_signal

NOISY = add_noise(make_signal("HeaviSine", 256))
AR_POWER = 1 / abs(1 - 0.8 * np.exp(-1j * np.linspace(0, np.pi, 513))) ** 2
MIXING = np.array([[1, 0], [0.8, 0.6]])


def test_text_states_each_property():
    noise = hmt.NoiseModel(
        np.array([3.0, 4.0]), 2.0, 10.0, np.stack([AR_POWER] * 2), np.array([[0.5, 2]] * 2), MIXING
    )
    assert str(noise) == (
        "NoiseModel(sigma [3, 4]; coloured, with neighbours correlated [0.8, 0.8]; variance 2 * signal +"
        " [-11, -4]; from 0.5 to 2 times sigma by position; channels correlated 0.8)"
    )
    assert str(hmt.NoiseModel(2)) == "NoiseModel(sigma 2; white)"
    assert str(jax.eval_shape(lambda: hmt.NoiseModel(2.0, 1.0))) == "NoiseModel(sigma, gain)"


def test_save_and_load_keep_every_field(tmp_path):
    noise = hmt.NoiseModel(*(np.float32(randn(2, 2, seed=seed)) for seed in range(7)))
    for model in (noise, hmt.NoiseModel(2.5)):
        hmt.save(tmp_path / "noise.npz", model)
        jax.tree.map(np.testing.assert_array_equal, hmt.load(tmp_path / "noise.npz"), model)


def test_the_posterior_unpacks_into_four_values_and_keeps_its_noise():
    posterior = hmt.SignalPosterior(1.0, 2.0, 3.0, 0, hmt.NoiseModel(3.0))
    assert [*posterior] == [1, 2, 3, 0]
    assert posterior._replace(mean=5).noise.sigma == pickle.loads(pickle.dumps(posterior)).noise.sigma == 3
    assert jax.tree.map(lambda leaf: 2 * leaf, posterior).noise.sigma == 6


@pytest.mark.parametrize("rate", [0.5, 2, 10, 300])
def test_the_inverse_transform_is_unbiased_for_scaled_counts(rate):
    gain, offset, counts = 7.0, -40.0, np.arange(600)
    stabilizer = build_stabilizer(*np.float32([0, gain, offset]))
    values, probabilities = (
        np.asarray(stabilizer.apply(np.float32(gain * counts + offset))),
        poisson(rate).pmf(counts),
    )
    mean = values @ probabilities
    np.testing.assert_allclose((stabilizer.invert(np.float32(mean)) - offset) / gain, rate, rtol=0.02)
    if rate >= 10:
        np.testing.assert_allclose((values - mean) ** 2 @ probabilities, 1, rtol=0.01)


def test_values_below_the_point_of_zero_variance_are_kept():
    stabilizer, x = build_stabilizer(*np.float32([1, 0.5, 5])), np.float32([-20, 0, 2.9])
    np.testing.assert_allclose(stabilizer.invert(stabilizer.apply(x)), x, atol=1e-4)


@pytest.mark.usefixtures("stub_estimator")
class TestFactors:
    """The stub averages three samples, and reports half the noise's standard deviation."""

    def test_a_level_alone_equals_sigma(self):
        np.testing.assert_allclose(
            hmt.denoise(NOISY, noise=hmt.NoiseModel(1.0)), hmt.denoise(NOISY, 1.0), atol=1e-5
        )

    def test_a_gain_smooths_between_the_anscombe_transforms(self):
        counts = np.round(200 + 10 * NOISY.astype(float))
        posterior = hmt.signal_posterior(3 * counts + 1e9, noise=hmt.NoiseModel(0, 3, 1e9))
        expected = uniform_filter1d(np.sqrt(counts + 3 / 8), 3) ** 2 - 1 / 8
        np.testing.assert_allclose((posterior.mean - 1e9) / 3, expected, atol=0.02)
        np.testing.assert_allclose(posterior.std, 3 * np.sqrt(expected) / 2, rtol=0.005)

    def test_uncertainty_adds_to_the_variance(self):
        posterior = hmt.signal_posterior(NOISY, noise=hmt.NoiseModel(2.0, uncertainty=1.2))
        np.testing.assert_allclose(posterior.std, 2 * np.hypot(0.5, 1.2), rtol=1e-5)

    def test_a_profile_scales_its_component_in_each_channel(self):
        profile = np.stack([np.full(256, 3.0), np.ones(256)])
        noise = hmt.NoiseModel(np.ones(2), profile=profile, mixing=MIXING)
        posterior = hmt.signal_posterior(np.float32(MIXING @ randn(2, 256)), channel_axis=0, noise=noise)
        np.testing.assert_allclose(posterior.std[:, 100], np.array([3, np.hypot(2.4, 0.6)]) / 2, rtol=1e-4)

    def test_the_profile_may_carry_the_units(self):
        std = np.linspace(1e-5, 3e-5, 256)
        posterior = hmt.signal_posterior(1e-5 * NOISY, noise=hmt.NoiseModel(1.0, profile=std))
        np.testing.assert_allclose(posterior.std, std / 2, rtol=1e-4)

    def test_estimated_noise_is_constant_under_differentiation(self):
        gradient = jax.jit(jax.grad(lambda x: hmt.denoise(x)[100]))(NOISY)
        np.testing.assert_allclose(gradient, uniform_filter1d(np.eye(256)[100], 3), atol=1e-4)

    def test_invalid_traced_fields_affect_only_their_own_member(self):
        models = hmt.NoiseModel(np.float32([1, -1, 1]), np.float32([0.01, 0.01, -1]))
        posterior = jax.vmap(lambda noise: hmt.signal_posterior(NOISY, noise=noise))(models)
        np.testing.assert_array_equal(np.isnan(posterior.mean).all(1), [False, True, True])

    def test_impulses_are_filled_only_on_request(self):
        y = NOISY + np.float32(300 * (np.arange(256) == 100))
        assert hmt.denoise(y, 1.0)[100] > NOISY[100] + 90
        for denoise in (hmt.denoise, jax.jit(hmt.denoise, static_argnames="outliers")):
            np.testing.assert_allclose(denoise(y, 1.0, outliers="remove"), hmt.denoise(NOISY, 1.0), atol=2)


def test_a_noise_only_recording_gives_its_levels_spectra_and_correlation():
    x = 100 + np.array([[2], [50]]) * (MIXING @ make_ar_noise(2, 40_000))
    noise = hmt.estimate_noise_model(x, channel_axis=0, kind="noise_only")
    np.testing.assert_allclose(noise.sigma, [2, 50], rtol=0.03)
    np.testing.assert_allclose(noise.correlation, [[1, 0.8], [0.8, 1]], atol=0.02)
    assert np.abs(np.log(noise.spectrum / (0.36 * AR_POWER[None, ::2]))).mean() < 0.1


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"sigma": 1.0}, "takes no sigma"),
        ({"sigma": None}, {}, "needs a level"),
        ({"sigma": np.ones(3)}, {}, "noise.sigma has shape"),
        ({"gain": -1.0}, {}, "noise.gain must be zero or positive"),
        ({"reference": np.nan}, {}, "noise.reference must be finite"),
        ({"spectrum": np.ones((4, 4))}, {}, "noise.spectrum has shape"),
        ({"spectrum": np.zeros(4)}, {}, "zero throughout"),
        ({"spectrum": np.r_[AR_POWER, AR_POWER[-2:0:-1]]}, {}, "symmetric"),
        ({"profile": np.arange(100)}, {}, "profile=None"),
        ({"profile": np.arange(256)}, {"shift_invariant": False}, "cannot be combined"),
        ({"mixing": MIXING}, {}, "no channels"),
        ({}, {"outliers": True}, "outliers must be one of"),
    ],
)
def test_an_invalid_model_raises(changes, options, message):
    with pytest.raises(ValueError, match=message):
        hmt.denoise(NOISY, noise=replace(hmt.NoiseModel(1.0), **changes), **options)


def test_a_singular_mixing_raises():
    with pytest.raises(ValueError, match="singular"):
        hmt.denoise(randn(2, 256), channel_axis=0, noise=hmt.NoiseModel(1.0, mixing=np.ones((2, 2))))
