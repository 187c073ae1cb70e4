"""A circular Gaussian is a vector Gaussian of two features whose covariance is a multiple of the identity."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

PAIRS = cases.make_pyramid(features=2)
PAIRS = replace(PAIRS, approx=None)


def to_complex(pairs):
    return replace(pairs, details=[np.asarray(v) @ [1, 1j] for v in pairs.details], features=None)


def to_vector_model(params):
    return replace(
        params, emission=hmt.VectorGaussian(params.emission.variances[..., None, None] * np.eye(2))
    )


@cases.x64
def test_inference_and_em_step_equal_enumeration():
    params = cases.make_params(coeffs := to_complex(PAIRS))
    params = jax.tree.map(np.real, params)
    assert isinstance(params.emission, hmt.CircularGaussian)
    model = reference.Model(to_vector_model(params), PAIRS)
    solution = reference.solve_by_enumeration(model.forest)
    assert_close(hmt.log_likelihood(params, coeffs), solution.log_likelihood)
    assert_close(reference.flatten_levels(hmt.posterior(params, coeffs).states, 1, 1), solution.states)
    covariances = model.update_params(solution).emission.covariances
    assert_close(hmt.em_step(params, coeffs)[0].emission.variances, np.trace(covariances, 0, -2, -1) / 2)


@cases.x64
def test_results_are_complex_and_equal_those_of_the_vector_model():
    pairs = cases.mask_randomly(PAIRS)
    params = jax.tree.map(np.real, cases.make_params(coeffs := to_complex(pairs)))
    vector = to_vector_model(params)
    assert_close(hmt.shrink(params, coeffs, 0.7), to_complex(hmt.shrink(vector, pairs, 0.7)))
    prediction, expected = hmt.predict(params, coeffs), hmt.predict(vector, pairs)
    assert_close(prediction.mean, to_complex(expected.mean))
    assert_close(prediction.variance.details, [level[..., 0] for level in expected.variance.details])
    other = replace(params, emission=hmt.CircularGaussian(2 * params.emission.variances))
    assert_close(hmt.kl_bound(params, other, coeffs), hmt.kl_bound(vector, to_vector_model(other), pairs))


def test_fit_recovers_the_model_of_its_samples_and_is_saved(tmp_path):
    like = hmt.dwt(np.zeros((400, 64), np.complex64), "haar", 2, ndim=1)
    truth = hmt.init(like)
    truth = replace(truth, emission=hmt.CircularGaussian(np.float32([[[1, 30]], [[0.5, 8]]])))
    coeffs = hmt.sample(jax.random.key(0), truth, like).coeffs
    assert hmt.idwt(coeffs).dtype == np.complex64
    fitted = hmt.fit(hmt.init(coeffs), coeffs).params
    assert_close(fitted.emission, truth.emission, 0.1, atol=0)
    hmt.save(tmp_path / "model", fitted)
    cases.assert_identical(hmt.load(tmp_path / "model"), fitted)


def test_unsupported_models_are_rejected():
    coeffs = to_complex(PAIRS)
    for options in ({"means": True}, {"scaling": "mixture"}, {"emission": "student_t"}):
        with pytest.raises(ValueError, match="circular"):
            hmt.init(coeffs, **options)
    with pytest.raises(ValueError, match="complex coefficient counts as 2"):
        hmt.log_likelihood(cases.make_tree_params(), coeffs)
