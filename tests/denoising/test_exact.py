"""Each estimator against an independent computation of its result."""

from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxhmt as hmt
from jaxhmt.denoising import ensemble, estimators, patch_tree, patches
from jaxhmt.noise.model import Estimate
from tests.cases import randn
from tests.denoising.cases import TRIAL_COUNT, add_noise, compute_mse, make_signal

PAPER = {"wavelet": "sym8", "levels": 7, "states": 2, "shift_invariant": False, "boundary": "periodic"}
DOPPLER = make_signal("Doppler")


def test_paper_mode_equals_its_composition_from_public_functions():
    rows = add_noise(DOPPLER, TRIAL_COUNT, sigma=1.5)
    noisy, sigma = rows[3], np.asarray(hmt.estimate_noise(rows, ndim=1))[3]
    coeffs = hmt.dwt(noisy, "sym8", 7)
    start = hmt.init(coeffs, noise_variance=sigma**2)
    result = hmt.fit(start, coeffs, noise_variance=sigma**2, frozen=[0], max_steps=5, tol=0, accelerate=False)
    expected = hmt.idwt(hmt.shrink(result.params, coeffs, sigma))
    np.testing.assert_allclose(hmt.denoise(rows, ndim=1, **PAPER)[3], expected, atol=1e-3)


@pytest.mark.parametrize(("model", "published_mse"), [("tree", 0.132), ("independent", 0.170)])
def test_paper_mode_reaches_the_published_error(model, published_mse):
    result = hmt.denoise(add_noise(DOPPLER, 200), ndim=1, model=model, **PAPER)
    assert compute_mse(result, DOPPLER) < 1.04 * published_mse


def test_one_wavelet_is_the_posterior_mean_on_the_undecimated_transform():
    y = add_noise(make_signal("HeaviSine", 64))

    @jax.jit
    def compute_expected(y):
        coeffs = hmt.swt(y, "db2", 3)
        options = {"frozen": [0], "tol": 0, "accelerate": False, "keep_zeros": False}
        start = hmt.init(coeffs, noise_variance=1.0)
        params = hmt.fit(start, coeffs, noise_variance=1.0, max_steps=ensemble.PASS_COUNT, **options).params
        clean = params.emission.variances
        noisy = hmt.Gaussian((clean + 1).at[..., 0].multiply(ensemble.NOISE_VARIANCE_INFLATION))
        states = hmt.posterior(replace(params, emission=noisy), coeffs).states
        gains = (clean / (clean + 1)).reshape(3, 2)
        details = [w * (p @ gain) for w, p, gain in zip(coeffs.details, states, gains, strict=True)]
        return hmt.iswt(replace(coeffs, details=details))

    for shift in (0, 37):
        result = hmt.denoise(np.roll(y, shift), 1, wavelet="db2", levels=3, states=2, boundary="periodic")
        np.testing.assert_allclose(result, np.roll(compute_expected(y), shift), atol=1e-3)


def test_patches_hold_the_samples_at_their_positions():
    x = np.float32(randn(2, 3, 8, 12))
    extracted = jax.jit(patches.extract_patches, static_argnums=1)(x, 6)
    expected = [np.roll(x, 2 - p, (2, 3))[..., ::2, ::2].swapaxes(0, 1) for p in patches.list_positions(6, 2)]
    np.testing.assert_array_equal(extracted, np.concatenate(expected))
    summed = jax.jit(patches.overlap_add_patches, static_argnums=1)(extracted, 6)
    np.testing.assert_allclose(summed, 9 * x, rtol=1e-5)


def test_patch_noise_is_the_wiener_estimate_averaged_over_enumerated_states(monkeypatch):
    monkeypatch.setattr(patches, "STRIP_NODE_COUNT", 2)  # one tree in each strip
    factors = randn(2, 4, 4) * np.array([0.3, 2])[:, None, None]
    covariances = factors @ factors.mT + np.eye(4)
    transitions = np.array([[[0.6, 0.4]] * 2, [[0.9, 0.1], [0.3, 0.7]]])
    gains, log_normalizers = np.array([0.1, 0.8]), -np.linalg.slogdet(covariances)[1] / 2
    params = patch_tree._Params(
        *map(jnp.float32, (np.linalg.inv(covariances), gains, log_normalizers, transitions))
    )
    levels = [np.float32(2 * randn(4, 1, count, seed=count)) for count in (2, 4)]
    roots, leaves = jax.jit(
        lambda levels: patches.map_strips(
            lambda strip: patch_tree._estimate_patch_noise(params, 1, strip), levels
        )
    )(levels)
    for tree in range(2):
        children = slice(2 * tree, 2 * tree + 2)
        nodes = np.c_[levels[0][:, 0, tree], levels[1][:, 0, children]].T
        nodes -= nodes.mean(1, keepdims=True)
        evidence = (
            np.array([multivariate_normal(cov=c).pdf(nodes) for c in covariances]) ** patch_tree.TEMPERING
        )
        total, expected = 0, 0
        for states in map(list, product(range(2), repeat=3)):
            weight = transitions[0, 0, states[0]] * transitions[1, states[0], states[1:]].prod()
            weight *= evidence[states, range(3)].prod()
            noise = np.linalg.solve(covariances[states], nodes[..., None])[..., 0]
            total, expected = total + weight, expected + weight * np.c_[noise, gains[states]]
        actual = np.c_[roots[:, 0, tree], leaves[:, 0, children]].T
        np.testing.assert_allclose(actual, expected / total, atol=1e-5)


def test_channel_groups_are_filled_with_zeros():
    def sum_group(x, noise_std):
        return Estimate(0 * x + x.sum(0, keepdims=True), noise_std)

    x = np.arange(1, 6, dtype=np.float32)[:, None]
    estimate = jax.jit(lambda x: estimators._map_channel_groups(sum_group, 3, 2 * x, x))(x)
    np.testing.assert_array_equal(estimate.noise[:, 0], [6, 6, 6, 9, 9])
    np.testing.assert_array_equal(estimate.variance, 2 * x)
