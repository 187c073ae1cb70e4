from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

KEY, SAMPLE_COUNT = jax.random.key(0), 10_000


@pytest.mark.parametrize(
    ("roots", "levels", "options"),
    [((1,), 6, {"states": 4}), ((17,), 2, {"model": "chain", "states": 3})],
)
def test_samples_match_the_transitions_and_emissions(roots, levels, options):
    like = cases.make_pyramid(roots, levels, batch=(SAMPLE_COUNT,))
    params = cases.make_params(like, means=True, **options)
    coeffs, states = hmt.sample(KEY, params, like)
    reference_model, states = reference.Model(params, coeffs), reference.flatten_levels(states)
    prior_forest = reference_model.forest._replace(log_evidence=0 * reference_model.forest.log_evidence[:1])
    one_hot = np.eye(options["states"])
    parents = np.where(reference_model.is_root, 0, states[:, reference_model.forest.parent])
    pairs = np.einsum("bnk,bnm->nkm", one_hot[parents], one_hot[states]) / SAMPLE_COUNT
    assert_close(pairs, reference.solve_by_recursion(prior_forest).pairs[0], 0, atol=0.02)

    variances, means = (leaf.reshape(levels, -1)[reference_model.rows, states] for leaf in params.emission)
    standardized = (reference_model.values - means) / variances**0.5
    assert_close(
        standardized.T @ standardized / SAMPLE_COUNT, np.eye(len(reference_model.rows)), 0, atol=0.06
    )
    assert_close(coeffs.approx, like.approx)


def test_emission_may_draw_with_a_sampler_that_needs_the_default_key():
    class Counts(NamedTuple):
        rates: jax.Array

    hmt.register_emission(
        Counts,
        log_density=lambda e, values: jax.scipy.stats.poisson.logpmf(values, e.rates),
        draw=lambda e, key, shape: jax.random.poisson(key, e.rates, shape).astype(e.rates.dtype),
    )
    like = cases.make_pyramid(levels=1, batch=(SAMPLE_COUNT,))
    params = replace(cases.make_params(like), emission=Counts(np.full((1, 1, 2), 3.0)))
    assert_close(hmt.sample(KEY, params, like).coeffs.details[0].mean(), 3, 0.02)


def test_roots_follow_the_state_of_their_scaling_coefficient():
    like = cases.make_pyramid(levels=1, batch=(SAMPLE_COUNT,), bands=2)
    params = cases.make_params(like, scaling="parent")
    scaling = hmt.Scaling(np.array([0.3, 0.7]), hmt.Gaussian(np.ones(2), np.array([-50.0, 50.0])))
    params = replace(params, initial=np.array([np.eye(2), 1 - np.eye(2)]), scaling=scaling)
    coeffs, (states,) = hmt.sample(KEY, params, like)
    is_positive = np.asarray(coeffs.approx) > 0
    assert_close(is_positive.mean(), 0.7, 0.01)
    np.testing.assert_array_equal(states, np.stack([is_positive, ~is_positive], axis=1))


def test_sample_inverts_to_a_signal_of_the_models_energy():
    like = hmt.dwt(np.zeros((SAMPLE_COUNT, 8)), "haar", 2, ndim=1)
    params = hmt.tree_params([1, 0], [1 - np.eye(2)], [[1, 100], [100, 4]])
    signals = np.asarray(hmt.idwt(hmt.sample(KEY, params, like).coeffs))
    assert_close((signals**2).sum(1).mean(), 2 * 1 + 4 * 4, 0.02)
    nan_sample = hmt.sample(KEY, replace(params, initial=np.full(2, np.nan)), like)
    assert np.isnan(hmt.idwt(nan_sample.coeffs)).all()


def test_masked_pyramid_is_rejected():
    with pytest.raises(ValueError, match="like has a mask"):
        hmt.sample(jax.random.key(0), cases.make_tree_params(), cases.mask_randomly(cases.make_pyramid()))
