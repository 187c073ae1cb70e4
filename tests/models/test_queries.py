from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64


@pytest.mark.parametrize(
    ("roots", "levels", "batch", "bands", "states"),
    [((1,), 4, (), 1, 2), ((1, 2), 2, (2, 3), 3, 4), ((3,), 1, (2,), 1, 2), ((2,), 2, (2,), 1, 1)],
)
def test_tree_params_apply_to_any_shape_of_their_depth(roots, levels, batch, bands, states):
    params, coeffs = (
        cases.make_tree_params(levels, states, means=True),
        cases.make_pyramid(roots, levels, batch=batch, bands=bands),
    )
    cases.assert_inference_is_exact(params, coeffs)
    cases.assert_em_step_is_exact(params, coeffs)


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": "parent"},
        {"scaling": "parent", "tying": "none", "states": 3},
        {"scaling": "mixture", "model": "chain", "means": True},
    ],
)
def test_masked_coefficients_with_a_model_of_the_scaling_coefficients(options):
    coeffs = cases.mask_randomly(cases.make_pyramid((3,), 2, bands=2))
    params = cases.make_params(coeffs, **options)
    cases.assert_inference_is_exact(params, coeffs)
    cases.assert_em_step_is_exact(params, coeffs)


@pytest.mark.parametrize("model", ["tree", "chain"])
def test_state_probabilities_and_predictions_equal_enumeration(model):
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=3 if model == "tree" else 2))
    params = cases.make_params(coeffs, model=model, means=True)
    reference_model = reference.Model(params, coeffs)
    prior = reference.solve_by_enumeration(
        reference_model.forest._replace(log_evidence=0 * reference_model.forest.log_evidence)
    )
    assert_close(reference.flatten_levels(hmt.state_probabilities(params, coeffs), 1, 1), prior.states)

    states, actual = (
        reference.solve_by_enumeration(reference_model.forest).states,
        hmt.predict(params, coeffs),
    )
    variances, means = (leaf.reshape(-1, 2)[reference_model.rows] for leaf in params.emission)
    mean = (states * means).sum(-1)
    variance = (states * (variances + means**2)).sum(-1) - mean**2
    assert_close(
        reference.flatten_levels(actual.mean.details),
        np.where(reference_model.observed, reference_model.values, mean),
    )
    assert_close(
        reference.flatten_levels(actual.variance.details), np.where(reference_model.observed, 0, variance)
    )


def test_finer_levels_are_predicted_from_their_parents():
    params, coeffs = cases.make_tree_params(3), cases.make_pyramid(levels=2)
    actual = hmt.predict(params, coeffs)
    parent_states = reference.solve_by_enumeration(reference.Model(params, coeffs).forest).states[:, None, 2:]
    states = np.repeat(parent_states, 2, axis=2) @ np.asarray(params.transitions)[1]
    assert_close(actual.states[2], states)
    assert_close(actual.variance.details[2], states @ np.asarray(params.emission.variances)[2])
    assert_close(actual.mean.details, (*coeffs.details, np.zeros((3, 1, 8))))


def summarize_posterior(point):
    actual = hmt.posterior(*point)
    return actual.log_likelihood.sum() + sum(jnp.sin(3 * level[..., 0]).sum() for level in actual.states)


@pytest.mark.parametrize(
    ("options", "zeros"),
    [
        ({"scaling": "parent", "means": True}, False),
        ({"scaling": "parent", "means": True}, True),
        ({"model": "chain", "states": 3}, False),
    ],
)
def test_derivatives_of_likelihood_and_posteriors_equal_finite_differences(options, zeros):
    coeffs = cases.make_pyramid((4,), 1) if "model" in options else cases.make_pyramid(levels=2)
    params = cases.make_params(coeffs, **options)
    if zeros:
        params = replace(params, transitions=np.broadcast_to(np.eye(2), params.transitions.shape))
    cases.assert_derivatives_are_exact(summarize_posterior, (params, coeffs))


def test_masked_nan_does_not_reach_the_gradient():
    params, coeffs = cases.make_tree_params(2), cases.mask_randomly(cases.make_pyramid(levels=2))
    reference_model = reference.Model(params, coeffs)
    gradient = jax.jit(jax.grad(lambda w: hmt.log_likelihood(params, replace(coeffs, details=w)).sum()))(
        coeffs.details
    )
    precisions = (
        reference.solve_by_enumeration(reference_model.forest).states
        / np.asarray(params.emission.variances)[reference_model.rows]
    )
    assert_close(reference.flatten_levels(gradient), -reference_model.values * precisions.sum(-1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_identity_transitions_and_one_huge_leaf(dtype):
    params = hmt.tree_params([0.5, 0.5], [np.eye(2)] * 2, [[1e-4, 1e4]] * 3)
    coeffs = hmt.Pyramid([np.array([level], dtype) for level in ([0], [0, 0], [0, 0, 0, 1e3])], ndim=1)
    tol = 1e3 * np.finfo(dtype).eps
    cases.assert_inference_is_exact(params, coeffs, tol=tol)
    params_gradient, coeffs_gradient = jax.jit(jax.grad(hmt.log_likelihood, (0, 1)))(params, coeffs)
    assert_close(coeffs_gradient.details, [-level / 1e4 for level in coeffs.details], tol)
    assert_close(params_gradient.emission.variances, np.array([[0, -1], [0, -2], [0, 96]]) / 2e4, tol)
    assert_close(
        params_gradient.transitions * params.transitions, np.array([[[0, 0], [0, n]] for n in (2, 4)]), tol
    )


@pytest.mark.parametrize("model", ["tree", "chain"])
def test_coefficient_of_1e4_deviations_in_float32(model):
    coeffs = cases.make_pyramid(levels=2 if model == "tree" else 1, dtype=np.float32)
    coeffs.details[-1][0, 0, 1] = 3e4
    params = cases.make_params(coeffs, model=model)
    cases.assert_inference_is_exact(params, coeffs, tol=1e-5)
    cases.assert_em_step_is_exact(params, coeffs, tol=1e-4)
    assert_close(hmt.posterior(params, coeffs, pairs=True).states[-1][0, 0, 1], np.array([0, 1]), 1e-6)

    reference_model = reference.Model(params, coeffs)
    precisions = (
        reference.solve_by_enumeration(reference_model.forest).states
        / params.emission.variances[reference_model.rows, 0]
    )
    gradient = jax.jit(jax.grad(lambda coeffs: hmt.log_likelihood(params, coeffs).sum()))(coeffs)
    assert_close(
        reference.flatten_levels(gradient.details), -reference_model.values * precisions.sum(-1), 1e-5
    )


@pytest.mark.parametrize("nonfinite", [np.nan, np.inf])
def test_nonfinite_coefficient_is_rejected_or_affects_only_its_observation(nonfinite):
    params, finite_coeffs, coeffs = (
        cases.make_tree_params(2),
        cases.make_pyramid(levels=2),
        cases.make_pyramid(levels=2),
    )
    coeffs.details[1][1, 0, 3] = nonfinite
    for function in (hmt.log_likelihood, hmt.posterior, hmt.viterbi, hmt.predict, hmt.em_step, hmt.fit):
        with pytest.raises(ValueError, match=r"details\[1\] must be finite.*\(1, 0, 3\)"):
            function(params, coeffs)
    actual, path = run_jitted_queries(params, coeffs)
    assert_close(
        cases.get_member((actual, path), [0, 2]),
        cases.get_member(run_jitted_queries(params, finite_coeffs), [0, 2]),
    )
    assert np.isnan(reference.flatten_levels(actual.states)[1]).all()
    assert (reference.flatten_levels(path.states)[1] == -1).all()
    assert not np.isfinite([actual.log_likelihood[1], path.log_probability[1]]).any()


@jax.jit
def run_jitted_queries(params, coeffs):
    return hmt.posterior(params, coeffs), hmt.viterbi(params, coeffs)


@pytest.mark.parametrize(
    ("data", "parameters", "result"),
    [
        (np.float32, np.float64, np.float32),
        (np.float64, np.float32, np.float64),
        (np.float16, np.float64, np.float32),
        (jnp.bfloat16, np.float16, np.float32),
    ],
)
def test_result_dtype_follows_the_coefficients(data, parameters, result):
    coeffs, params = (
        cases.make_pyramid(levels=2, dtype=data),
        jax.tree.map(lambda v: np.asarray(v, parameters), cases.make_tree_params(2)),
    )
    total = hmt.log_likelihood(params, coeffs)
    assert_close(
        total, reference.solve_by_enumeration(reference.Model(params, coeffs).forest).log_likelihood, 1e-6
    )
    others = jax.eval_shape(
        lambda: (
            hmt.init(coeffs, means=True, scaling="parent", key=jax.random.key(0)),
            hmt.fit(params, coeffs, noise_variance=np.float64(1), weights=np.ones(3)),
            hmt.predict(params, coeffs),
            hmt.sample(jax.random.key(0), params, coeffs),
            hmt.bic(params, coeffs),
            hmt.kl_bound(params, params, coeffs),
        )
    )
    assert {leaf.dtype.type for leaf in jax.tree.leaves((total, others))} == {result, np.int32}
