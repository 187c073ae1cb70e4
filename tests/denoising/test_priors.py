"""Trained priors: their parts against independent computations, and the shipped ones."""

from dataclasses import replace
from importlib import resources

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import jaxhmt as hmt
from jaxhmt.denoising import blending, estimators, shipped
from jaxhmt.denoising.convolution import convolve_nodes
from jaxhmt.denoising.prior import apply_prior
from jaxhmt.denoising.training.initialization import Architecture, initialize_prior
from jaxhmt.noise.model import Estimate
from tests.cases import assert_identical, randn
from tests.denoising.cases import add_noise, compute_mse, make_signal


def make_small_prior(depth=2, stage_count=2):
    """A prior for signals in which every parameter has an effect."""
    rng = np.random.default_rng(0)
    prior = initialize_prior(rng, 1, Architecture(4, depth, 4, 3, 4), stage_count, 2)
    return jax.tree.map(lambda leaf: np.float32(leaf + 0.2 * rng.normal(size=leaf.shape)), prior)


def compare_with_finite_differences(function, *arguments):
    """The gradient in each argument, along a random direction. It needs x64."""
    arguments, rng = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), arguments), np.random.default_rng(1)
    gradients, function = jax.jit(jax.grad(function, range(len(arguments))))(*arguments), jax.jit(function)
    for index, (argument, gradient) in enumerate(zip(arguments, gradients, strict=True)):
        direction = jax.tree.map(lambda leaf: leaf * rng.normal(size=leaf.shape), argument)
        high, low = (
            function(
                *arguments[:index],
                jax.tree.map(lambda leaf, d, step=step: leaf + step * d, argument, direction),
                *arguments[index + 1 :],
            )
            for step in (1e-7, -1e-7)
        )
        derivative = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, direction)))
        np.testing.assert_allclose(derivative, (high - low) / 2e-7, rtol=1e-4)


@pytest.mark.parametrize("nodes", [(5,), (4, 5), (3, 4, 2)])
def test_convolution_and_its_derivative_equal_scipy(nodes):
    def correlate(features, kernels):
        kernels = kernels.reshape(*(3,) * len(nodes), 2, 3)
        outputs = [
            sum(ndimage.correlate(features[0, ..., i], kernels[..., i, o], mode="wrap") for i in range(2))
            for o in range(3)
        ]
        return np.stack(outputs, -1)[None]

    shapes = (1, *nodes, 2), (3 ** len(nodes) * 2, 3)
    (x, w), (dx, dw) = ([np.float32(randn(*shape, seed=seed)) for shape in shapes] for seed in (0, 1))
    value, tangent = jax.jit(lambda *pairs: jax.jvp(convolve_nodes, *pairs))((x, w), (dx, dw))
    np.testing.assert_allclose(value, correlate(x, w), atol=1e-4)
    np.testing.assert_allclose(tangent, correlate(dx, w) + correlate(x, dw), atol=1e-4)


def test_a_prior_with_constant_gains_is_a_linear_filter():
    """With identity filters and a gain of one half, each patch moves halfway to its mean."""
    prior = make_small_prior(depth=1, stage_count=1)
    stages, identity = jax.tree.map(np.zeros_like, prior.stages), np.eye(4, dtype=np.float32)[None, None]
    stages = stages._replace(
        analysis=identity,
        synthesis=identity,
        remove_steps=stages.remove_steps + 1,
        response_limits=stages.response_limits + 99,
    )
    y, noise_std = np.float32(randn(1, 1, 16)), np.full((1, 1, 16), 3, np.float32)
    mean, variance = jax.jit(apply_prior)(replace(prior, stages=stages), y, noise_std)
    pair_means = np.roll(y, 1).reshape(8, 2).mean(1)  # patches start at odd indices
    patch_means = np.roll(np.repeat(ndimage.convolve1d(pair_means, [0.25, 0.5, 0.25], mode="wrap"), 2), -1)
    np.testing.assert_allclose(mean[0, 0], (y[0, 0] + patch_means) / 2, atol=1e-6)
    np.testing.assert_allclose(variance, 9, rtol=1e-6)


def test_without_pooling_only_the_first_channel_guides_so_groups_of_channels_change_nothing():
    prior, y = make_small_prior(), np.float32(3 * randn(1, 32) + randn(6, 32, seed=1))
    zeros = {name: 0 * getattr(prior.stages, name) for name in ("pooled_context", "pooled_evidence")}
    prior = replace(prior, stages=prior.stages._replace(**zeros))
    noise_std = np.float32(np.exp(0.3 * randn(6, 32, seed=2)))
    mean, variance = jax.jit(apply_prior)(prior, y[None], noise_std[None])
    grouped = jax.jit(estimators._estimate_by_prior)(prior, y, noise_std)
    np.testing.assert_allclose([y - grouped.noise, grouped.variance], [mean[0], variance[0]], atol=1e-4)
    separate = jax.jit(apply_prior)(prior, y[:, None], noise_std[:, None])[0][:, 0]
    np.testing.assert_allclose(separate[0], mean[0, 0], atol=1e-4)
    assert abs(separate[1:] - mean[0, 1:]).max(1).min() > 0.05


def test_derivatives_with_a_prior_are_exact_for_related_channels(x64):
    y, weights = 3 * randn(128, 1) * np.array([[1, -0.6]]) + randn(128, 2, seed=1), randn(128, 2, seed=2)
    compare_with_finite_differences(
        lambda y, sigma, prior: jnp.vdot(weights, hmt.denoise(y, sigma, channel_axis=-1, prior=prior)),
        y,
        np.array([0.9, 1.2]),
        make_small_prior(),
    )


PARAMS = hmt.tree_params([0.6, 0.4], [[[0.9, 0.1], [0.3, 0.7]]] * 2, [[2, 90], [0.5, 30], [0.1, 9]])


@pytest.mark.parametrize("shift_invariant", [True, False])
def test_params_as_the_prior_equal_shrink_between_two_transforms(shift_invariant):
    transform, invert = (hmt.swt, hmt.iswt) if shift_invariant else (hmt.dwt, hmt.idwt)
    y, sigmas = add_noise(make_signal("Doppler", 64), 2) + 50, [0.7, 2.0]
    expected = [
        invert(hmt.shrink(PARAMS, transform(row, "db2", 3), sigma))
        for row, sigma in zip(y, sigmas, strict=True)
    ]
    options = {"prior": PARAMS, "wavelet": "db2", "boundary": "periodic", "shift_invariant": shift_invariant}
    for values in (y, y.astype(float)):  # float64 is normalized on the host
        np.testing.assert_allclose(hmt.denoise(values, sigmas, ndim=1, **options), expected, atol=1e-3)


def test_error_bars_of_params_are_those_of_the_wiener_filter():
    params = hmt.tree_params([1.0], [], [[12.0]])
    posterior = hmt.signal_posterior(np.float32(randn(32)), 2.0, prior=params, wavelet="haar")
    np.testing.assert_allclose(posterior.std**2, (4 + 12 * 4 / (12 + 4)) / 2, rtol=1e-5)


def test_derivatives_with_params_are_exact(x64):
    def project(y, sigma, variances):
        params = replace(PARAMS, emission=hmt.Gaussian(variances))
        return jnp.vdot(randn(40, seed=2), hmt.denoise(y, sigma, prior=params, wavelet="db2"))

    compare_with_finite_differences(project, 3 * randn(40), 1.3, PARAMS.emission.variances)


def test_a_grating_needs_the_patch_tree_and_dense_detail_does_not():
    shape = (2, 96, 100)
    noise = np.float32(randn(*shape))
    estimate = Estimate(
        0.8 * noise + 0.4 * np.float32(randn(*shape, seed=1)), np.full(shape, 0.2, np.float32)
    )
    tone = np.float32(5 * np.sin(1.1 * np.indices(shape).sum(0)))
    needs_patch_tree = jax.jit(lambda x: blending.needs_patch_tree(x + noise, estimate, jnp.ones(())))
    assert needs_patch_tree(tone + 100)
    assert not needs_patch_tree(np.float32(2 * randn(*shape, seed=2)))


def test_shipped_priors_are_saved_models_of_3_megabytes_in_all():
    size = 0
    for ndim, name in shipped.NAMES.items():
        with resources.as_file(resources.files("jaxhmt.denoising") / "priors" / f"{name}.npz") as path:
            size += path.stat().st_size
            assert_identical(hmt.load(path), jax.device_put(hmt.load_prior(name)))
        assert hmt.load_prior(name).ndim == ndim
    assert size <= 3e6


def test_the_default_for_a_signal_is_the_shipped_prior():
    y = add_noise(make_signal("Doppler"), 4)
    explicit = hmt.denoise(y, 1.0, ndim=1, prior=hmt.load_prior("signals"))
    np.testing.assert_array_equal(hmt.denoise(y, 1.0, ndim=1), explicit)


def test_contrast_far_above_the_training_range_is_not_damaged():
    names = "Bumps", "Blocks", "Doppler", "MishMash"
    x = np.stack([scale * make_signal(name) for name in names for scale in (1e2, 1e4)])
    estimate = hmt.denoise(add_noise(x), 1.0, ndim=1)
    assert max(map(compute_mse, estimate, x)) < 1.2
