import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests.denoising.cases import HAAR, TRIAL_COUNT, add_noise, compute_coverage, compute_mse, make_signal

HEAVISINE = make_signal("HeaviSine")


@pytest.mark.parametrize("name", ["Bumps", "Doppler", "Piece-Regular", "HiSine"])
def test_default_has_a_lower_error_than_undecimated_thresholding_with_known_sigma(name):
    x = make_signal(name)
    y, best_mse = add_noise(x, TRIAL_COUNT), np.inf
    for wavelet in ("haar", "db2", "sym4", "sym8"):
        approx, *details = pywt.swt(y, wavelet, 7, trim_approx=True)
        thresholded = [d * (abs(d) > np.sqrt(2 * np.log(1024))) for d in details]
        best_mse = min(best_mse, compute_mse(pywt.iswt([approx, *thresholded], wavelet), x))
    # A tone that fills the finest level leaves nothing to remove, and must not be taken for noise.
    assert compute_mse(hmt.signal_posterior(y, ndim=1).mean, x) < best_mse * (1.05 if name == "HiSine" else 1)


@pytest.mark.parametrize("prior", ["auto", "fit"])
def test_error_bars_have_their_nominal_coverage(prior):
    coverages = []
    for name in ("Bumps", "Blocks", "Doppler", "HeaviSine", "ECG"):
        x = make_signal(name)
        posterior = hmt.signal_posterior(add_noise(x, TRIAL_COUNT), ndim=1, prior=prior)
        coverages.append(compute_coverage(posterior, x))
        np.testing.assert_allclose(np.mean(posterior.sigma), 1, atol=0.06)
        np.testing.assert_array_equal(posterior.status, [hmt.Status.CONVERGED] * TRIAL_COUNT)
    assert 0.92 < np.mean(coverages) < 0.98
    # The trained prior is calibrated over many signals, not for each: 0.86 for the ECG, and 0.996 for Blocks.
    low, high = (0.84, 0.998) if prior == "auto" else (0.92, 0.98)
    assert low < min(coverages) < max(coverages) < high


def test_posterior_sigma_equals_estimate_noise_and_rows_are_independent():
    y = (
        add_noise(make_signal("Doppler"), TRIAL_COUNT)
        * np.geomspace(0.1, 10, TRIAL_COUNT, dtype="f4")[:, None]
    )
    posterior = hmt.signal_posterior(y, ndim=1)
    np.testing.assert_allclose(posterior.sigma, hmt.estimate_noise(y, ndim=1), rtol=1e-3)
    regrouped = hmt.signal_posterior(y[2::6], ndim=1)
    np.testing.assert_allclose(regrouped.mean, np.asarray(posterior.mean)[2::6], atol=1e-4)


@pytest.mark.slow
def test_only_the_repetitive_member_of_a_batch_gets_a_self_fitted_model():
    x = np.stack([5 * np.sin(2.1 * np.arange(4096)), make_signal("Blocks", 4096)])
    y, prior = add_noise(x), hmt.load_prior("signals")
    default = jax.jit(jax.vmap(lambda row: hmt.denoise(row, 1.0)))(y)
    trained = hmt.denoise(y, 1.0, ndim=1, prior=prior)
    assert compute_mse(default[0], x[0]) < 0.7 * compute_mse(trained[0], x[0])
    np.testing.assert_allclose(default[1], trained[1], atol=1e-3)
    np.testing.assert_allclose(jax.grad(lambda row: hmt.denoise(row, 1.0)[99])(y[0]).sum(), 1, atol=1e-3)


@pytest.mark.slow
def test_a_long_signal_uses_the_patch_tree_for_a_tone():
    time = np.arange(20_000)
    x = np.where(time < 10_000, 5 * np.sin(2.1 * time), 5 * np.sin(time / 90))
    block_errors = np.mean(np.reshape(np.asarray(hmt.denoise(add_noise(x), 1)) - x, (-1, 500)) ** 2, 1)
    assert max(block_errors[:18].mean(), block_errors[22:].mean()) < 0.15
    assert max(block_errors[:18].max(), block_errors[22:].max()) < 0.3


def test_result_is_equivariant_to_scale_and_offset():
    y, scales = add_noise(HEAVISINE), np.array([[1e-20], [1e-3], [1e20]])
    rows = np.float32([y, *scales * (y.astype(float) + 1000)])
    expected, *scaled = np.asarray(hmt.signal_posterior(rows, ndim=1).mean)
    np.testing.assert_allclose(scaled / scales - 1000, [expected] * 3, atol=5e-3)


def test_float32_stays_float32_with_x64_on(x64):
    posterior = jax.eval_shape(hmt.signal_posterior, jax.ShapeDtypeStruct((4096,), np.float32))
    assert [leaf.dtype for leaf in posterior] == [np.float32] * 3 + [np.int32]


def test_noiseless_piecewise_constant_signals_are_unchanged():
    x = np.float32(
        [np.zeros(1024), np.full(1024, 3.7), np.repeat([0, 3, 1, 4], 256), np.repeat([2, -1], 512)]
    )
    np.testing.assert_array_equal(hmt.signal_posterior(x, ndim=1).mean, x)


def test_gradients_are_finite_and_hold_the_fit_constant():
    differentiate = jax.jit(jax.value_and_grad(lambda x, s: hmt.denoise(x, s, **HAAR)[100], argnums=(0, 1)))
    y = add_noise(make_signal("HeaviSine", 256))
    value, (gradient, _) = differentiate(y, 0.0)
    assert value == y[100]
    np.testing.assert_array_equal(gradient, np.eye(256)[100])
    for x in (y, 0 * y):
        _, (gradient, sigma_gradient) = differentiate(x, 1.0)
        np.testing.assert_allclose(gradient.sum(), 1, atol=1e-4)  # an offset passes through
        assert gradient[100] < 0.5
        assert np.isfinite(sigma_gradient)


def test_a_thin_volume_uses_scalar_trees():
    x = 5 * np.sin(np.indices((9, 16, 21)).sum(0) / 40)
    assert compute_mse(hmt.denoise(add_noise(x), 1, states=2), x) < 0.25


def test_two_samples_are_enough():
    low, high = hmt.denoise(np.float32([1, 2]), 100, **HAAR)
    assert 1.1 < low <= 1.5 <= high < 1.9


def test_a_chain_on_one_grid_takes_an_odd_length():
    x = make_signal("Doppler", 1001)
    assert compute_mse(hmt.denoise(add_noise(x), 1, shift_invariant=False, model="chain"), x) < 0.3


def test_a_ramp_does_not_ring_at_its_ends():
    x = np.linspace(0, 100, 1024)
    assert abs(np.asarray(hmt.signal_posterior(add_noise(x, 4), ndim=1).mean) - x).max() < 2


def denoise_jointly_and_separately(y):
    joint = hmt.signal_posterior(y.T, channel_axis=-1, noise="white", **HAAR)
    return np.asarray(joint.mean).T, hmt.signal_posterior(y, joint.sigma, ndim=1, **HAAR).mean


def test_unrelated_channels_are_denoised_separately():
    y = add_noise(np.stack([make_signal(name) for name in ("Bumps", "Doppler", "HiSine", "HeaviSine")]))
    np.testing.assert_allclose(*denoise_jointly_and_separately(y), atol=1e-3)


def test_related_channels_have_a_lower_error_jointly():
    x = make_signal("Doppler") * np.array([[1], [-0.7], [0.5], [0.8]])
    joint, separate = denoise_jointly_and_separately(add_noise(x))
    assert compute_mse(joint, x) < 0.6 * compute_mse(separate, x)


def test_copies_of_a_channel_give_the_result_of_that_channel():
    y = np.tile(add_noise(HEAVISINE), (4, 1))
    np.testing.assert_allclose(*denoise_jointly_and_separately(y), atol=0.02)
