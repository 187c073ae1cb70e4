from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64


# Two trees of 1 + 2 + 4 nodes, or chains of 2, 4 and 8. With two states: initial + transitions + emission.
@pytest.mark.parametrize(
    ("options", "features", "count"),
    [
        ({}, None, 1 + 2 * 2 + 3 * 2),
        ({"states": 3, "means": True}, None, 2 + 2 * 6 + 3 * 6),
        ({"model": "independent", "tying": "trees"}, None, 1 + 6 + 7 * 2),
        ({"model": "chain", "tying": "none"}, None, 3 + 11 * 2 + 14 * 2),
        ({"tying": [0, 2, 2], "emission": "student_t"}, None, 1 + 2 + 2 * 4),
        ({"scaling": "parent"}, 3, 2 + 2 * 2 + 3 * 2 * 6 + (1 + 2 * 9)),
    ],
)
def test_parameter_count(options, features, count):
    coeffs = cases.make_pyramid(features=features)
    assert hmt.parameter_count(cases.make_params(coeffs, **options), coeffs) == count


def test_bic_and_held_out_score_count_observed_coefficients_and_free_parameters():
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=2))
    params = replace(cases.make_tree_params(2), transitions=np.array([[[0.5, 0.5], [0, 1]]]))
    reference_model = reference.Model(params, coeffs)
    total, observed = (
        reference.solve_by_enumeration(reference_model.forest).log_likelihood.sum(),
        reference_model.observed.sum(),
    )
    assert_close(hmt.held_out_score(params, coeffs), total / observed)
    assert_close(hmt.bic(params, coeffs), (1 + 1 + 4) * np.log(observed) - 2 * total)


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"means": True}, None),
        ({"model": "chain", "tying": "trees"}, None),
        ({"scaling": "parent", "means": True}, 2),
    ],
)
def test_kl_bound_is_the_divergence_of_the_joint_distributions(options, features):
    like = cases.make_pyramid(levels=2, batch=(20_000,), features=features)
    p, q = (cases.make_params(like, seed, **options) for seed in (0, 1))
    coeffs = hmt.sample(jax.random.key(0), p, like).coeffs
    p_forest, q_forest = (reference.Model(params, coeffs).forest for params in (p, q))
    solution = reference.solve_by_recursion(p_forest)
    ratios = (solution.pairs * (p_forest.log_transitions - q_forest.log_transitions)).sum((1, 2, 3))
    ratios += (solution.states * (p_forest.log_evidence - q_forest.log_evidence)).sum((1, 2))
    bound = hmt.kl_bound(p, q, like)
    assert_close(bound, ratios.mean(), 0, atol=4 * ratios.std() / len(ratios) ** 0.5)
    assert bound > (solution.log_likelihood - reference.solve_by_recursion(q_forest).log_likelihood).mean()
    assert_close(hmt.kl_bound(p, p, like), 0)


def test_kl_bound_with_zero_probabilities():
    like, uniform = cases.make_pyramid((1,), 2, batch=()), np.full((1, 2, 2), 0.5)
    p = hmt.tree_params([1, 0], [np.eye(2)], [[1, 5], [1, 5]])
    q = hmt.tree_params([0.5, 0.5], uniform, [[1, 7], [1, 7]])
    assert_close(hmt.kl_bound(p, q, like), 3 * np.log(2))
    assert hmt.kl_bound(q, p, like) == np.inf
    with pytest.raises(ValueError, match="number of states"):
        hmt.kl_bound(p, cases.make_tree_params(2, states=3), like)


def test_estimated_divergence_is_that_of_the_coefficients():
    like, key = cases.mask_randomly(cases.make_pyramid((1,), 2)), jax.random.key(0)
    p = hmt.tree_params([0.5, 0.5], [[[0.9, 0.1], [0.1, 0.9]]], [[1, 1], [2, 2]])  # three plain Gaussians
    q = hmt.tree_params([1], [[[1]]], [[4], [1]])
    variance_ratios = np.array([1 / 4, 2, 2])
    value, standard_error = hmt.estimate_kl_divergence(key, p, q, like, sample_count=4000)
    assert_close(standard_error, np.sqrt(((variance_ratios - 1) ** 2).sum() / 2 / 4000), 0.1, atol=0)
    assert_close(value, (variance_ratios - 1 - np.log(variance_ratios)).sum() / 2, 0, atol=4 * standard_error)

    # The same coefficients from other hidden states: only the bound sees a difference.
    independent = replace(p, transitions=np.full((1, 2, 2), 0.5))
    assert_close(hmt.estimate_kl_divergence(key, p, independent, like).value, 0)
    assert hmt.kl_bound(p, independent, like) > 0.5
    with pytest.raises(ValueError, match="both model the scaling"):
        hmt.estimate_kl_divergence(key, p, cases.make_params(like, scaling="mixture"), like)
