from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

KEY = jax.random.key(0)


class Laplace(NamedTuple):
    scales: jax.Array


hmt.register_emission(
    Laplace,
    log_density=lambda emission, w: -jnp.abs(w) / emission.scales - jnp.log(2 * emission.scales),
    statistics=lambda emission, w, expect: expect(jnp.abs(w)),
    maximize=lambda emission, magnitude, frozen: Laplace(magnitude),
    to_free=lambda emission: Laplace(jnp.log(emission.scales)),
    from_free=lambda emission: Laplace(jnp.exp(emission.scales)),
)


def convert_to_laplace(start):
    return Laplace(jnp.sqrt(start.variances / 2))


@pytest.mark.parametrize(
    "options",
    [
        {"means": True, "scaling": "parent"},
        {"states": 4},
        {"model": "chain", "tying": [np.array([0, 1, 1, 0])], "means": True},
    ],
)
def test_vector_gaussians_equal_enumeration(options):
    roots, levels = ((4,), 1) if "model" in options else ((2,), 2)
    coeffs = cases.mask_randomly(cases.make_pyramid(roots, levels, batch=(12,), features=3))
    params = cases.make_params(coeffs, **options)
    cases.assert_inference_is_exact(params, coeffs)
    cases.assert_em_step_is_exact(params, coeffs)


def test_vector_gaussians_are_recovered_and_predict_masked_values():
    like = cases.make_pyramid(levels=2, batch=(3000,), features=2)
    true_params = cases.make_params(like, means=True)
    covariances = np.broadcast_to(
        [[[1, 0.8], [0.8, 1]], [[9, -6], [-6, 16]]], true_params.emission.covariances.shape
    )
    true_params = replace(true_params, emission=true_params.emission._replace(covariances=covariances))
    coeffs = cases.mask_randomly(hmt.sample(KEY, true_params, like).coeffs)
    result = hmt.fit(hmt.init(coeffs, means=True), coeffs)
    cases.assert_increases_monotonically(result.history)
    assert_close(result.params, true_params, 0.1)

    model, prediction = reference.Model(true_params, coeffs), hmt.predict(true_params, coeffs)
    means = (
        reference.solve_by_recursion(model.forest).states[..., None]
        * true_params.emission.means[model.rows, 0]
    ).sum(2)
    assert_close(
        reference.flatten_levels(prediction.mean.details, 1, 1),
        np.where(model.observed[..., None], model.values, means),
    )


def test_identical_features_give_a_positive_definite_covariance_in_float32():
    scalar = cases.make_pyramid(levels=1, batch=(50,), dtype=np.float32)
    coeffs = hmt.Pyramid([np.stack([w, w, 0 * w], -1) for w in scalar.details], ndim=1, features=3)
    result = hmt.fit(hmt.init(coeffs), coeffs, max_steps=30)
    assert result.status != hmt.Status.NOT_FINITE
    assert (np.linalg.eigvalsh(np.asarray(result.params.emission.covariances, float)) > 0).all()


@pytest.mark.parametrize("emission", ["student_t", convert_to_laplace])
def test_other_families_equal_enumeration(emission):
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=2))
    cases.assert_inference_is_exact(cases.make_params(coeffs, emission=emission, means=True), coeffs)


def test_student_t_is_recovered_from_its_sample():
    like = cases.make_pyramid(levels=2, batch=(20_000,))
    true_params = cases.make_params(like, emission="student_t", means=True)
    emission = true_params.emission._replace(means=true_params.emission.means + np.array([0, 30]))
    true_params = replace(true_params, emission=emission)
    coeffs = hmt.sample(KEY, true_params, like).coeffs
    result = hmt.fit(hmt.init(coeffs, emission="student_t", means=True), coeffs, tol=1e-10)
    cases.assert_increases_monotonically(result.history)
    assert_close(result.params, true_params, 0.2, atol=0.1)

    def compute_mean_log_likelihood(emission):
        return hmt.log_likelihood(replace(result.params, emission=emission), coeffs).mean()

    assert (
        max(
            np.abs(leaf).max()
            for leaf in jax.jit(jax.grad(compute_mean_log_likelihood))(result.params.emission)
        )
        < 1e-4
    )


def test_custom_emission_supports_em_gradient_fitting_and_storage(tmp_path):
    rng = np.random.default_rng(0)
    scales = np.where(rng.random((2000, 1, 1)) < 0.3, 8.0, 1.0)
    coeffs = hmt.Pyramid([rng.laplace(size=(2000, 1, size)) * scales for size in (1, 2)], ndim=1)
    start = hmt.init(coeffs, emission=convert_to_laplace)
    em_result, gradient_result = (
        hmt.fit(start, coeffs),
        hmt.fit_gradient(start, coeffs, optax.adam(0.1), max_steps=300),
    )
    for result in (em_result, gradient_result):
        assert_close(result.params.emission.scales, np.broadcast_to([1, 8], (2, 1, 2)), 0.1, atol=0)
        assert_close(result.params.initial, np.array([[0.7, 0.3]]), 0.03)
    hmt.save(tmp_path / "laplace.npz", em_result.params)
    cases.assert_identical(hmt.load(tmp_path / "laplace.npz"), em_result.params)
    with pytest.raises(ValueError, match="Laplace emissions have no draw function, which sampling needs"):
        hmt.sample(KEY, start, coeffs)


def test_min_variance_needs_a_floored_function():
    params = replace(cases.make_tree_params(), emission=Laplace(np.ones((3, 2))))
    with pytest.raises(ValueError, match="floored function"):
        hmt.fit(params, cases.make_pyramid(), min_variance=1)
