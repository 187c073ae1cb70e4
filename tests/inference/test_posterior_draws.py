"""Joint draws from the posterior, and log-posteriors."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64
KEY, COUNT = jax.random.key(0), 20_000
TOLERANCE = 4.5 * 0.5 / COUNT**0.5  # standard errors of a frequency
MODELS = [
    ((2,), {"states": 3}),
    ((1, 1), {"tying": "none", "scaling": "parent"}),
    ((20,), {"model": "chain", "states": 4}),
]


def make_case(roots, options):
    coeffs = cases.mask_randomly(cases.make_pyramid(roots, 2 if len(roots) > 1 else 3, batch=(2,)))
    return cases.make_params(coeffs, **options), coeffs


def solve(params, coeffs):
    model = reference.Model(params, coeffs)
    is_chain = params.structure.model == "chain"
    return model, (reference.solve_by_recursion if is_chain else reference.solve_by_enumeration)(model.forest)


@pytest.mark.parametrize(("roots", "options"), MODELS)
def test_frequencies_of_parent_child_pairs_equal_the_exact_posterior(roots, options):
    params, coeffs = make_case(roots, options)
    model, solution = solve(params, coeffs)
    draws = hmt.sample_posterior(KEY, params, coeffs, sample_count=COUNT)
    states = reference.flatten_levels(draws.states, 2).reshape(COUNT, 2, -1)
    one_hot, children = np.eye(params.state_count)[states], np.flatnonzero(~model.is_root)
    assert_close(one_hot.mean(0), solution.states[:, : states.shape[-1]], 0, TOLERANCE)
    pairs = np.einsum(
        "sbnk,sbnm->bnkm", one_hot[:, :, model.forest.parent[children]], one_hot[:, :, children]
    )
    assert_close(pairs / COUNT, solution.pairs[:, children], 0, TOLERANCE)
    values = reference.flatten_levels(draws.coeffs.details, 2).reshape(COUNT, 2, -1)
    assert (values[:, model.observed] == model.values[model.observed]).all()


def test_moments_of_the_clean_coefficients_equal_enumeration():
    params, coeffs = make_case((1,), {"means": True})
    clean = params.emission
    model, solution = solve(replace(params, emission=clean._replace(variances=clean.variances + 4)), coeffs)
    variances, means = (leaf.reshape(-1, 2)[model.rows] for leaf in clean)
    gains = variances / (variances + 4) * model.observed[..., None]
    estimates, children = means + gains * (model.values[..., None] - means), np.flatnonzero(~model.is_root)
    parents = model.forest.parent[children]
    draws = hmt.sample_posterior(KEY, params, coeffs, 2.0, sample_count=COUNT).coeffs
    values = reference.flatten_levels(draws.details, 2).reshape(COUNT, 2, -1)
    products = np.einsum(
        "bnkm,bnk,bnm->bn", solution.pairs[:, children], estimates[:, parents], estimates[:, children]
    )
    for terms, expected in [
        (values, (solution.states * estimates).sum(-1)),
        (values**2, (solution.states * (estimates**2 + (1 - gains) * variances)).sum(-1)),
        (values[..., parents] * values[..., children], products),
        ((np.asarray(draws.approx) - coeffs.approx) ** 2, 4),
    ]:
        assert (abs(terms.mean(0) - expected) < 4.5 * terms.std(0) / COUNT**0.5).all()


def test_sweeps_on_given_evidence_draw_only_allowed_states():
    initial, transitions = np.log([0.3, 0.7]), reference.log([[1, 0], [0.4, 0.6]])
    evidence = [cases.randn(2, 1, 2), cases.randn(2, 2, 2, seed=1)]
    evidence[0][1, 0, 0] = np.nan
    sample = jax.jit(
        lambda e: hmt.inference.tree_sample(KEY, initial, [transitions], e, ndim=1, sample_count=COUNT)
    )
    root, children = map(np.asarray, sample(evidence))
    assert (children[:, 0] <= root[:, 0]).all()
    assert (children[:, 1] == -1).all()
    expected = hmt.inference.tree_posterior(initial, [transitions], [e[0] for e in evidence], ndim=1).states[
        1
    ]
    assert_close(children[:, 0].mean(0), expected[:, 1], 0, TOLERANCE)

    arguments = initial, transitions, cases.randn(40, 2) + np.array([0, 0.5])
    chain = np.asarray(hmt.inference.chain_sample(KEY, *arguments, sample_count=COUNT))
    assert np.diff(chain).max() == 0
    assert_close(chain.mean(0), hmt.inference.chain_posterior(*arguments).states[:, 1], 0, TOLERANCE)


@pytest.mark.parametrize(("roots", "options"), MODELS)
def test_log_posteriors_equal_the_logarithm_of_the_exact_ones(roots, options):
    params, coeffs = make_case(roots, options)
    (model, solution), result = solve(params, coeffs), hmt.posterior(params, coeffs, pairs=True, log=True)
    states = result.states if result.scaling is None else (*result.states, result.scaling)
    assert_close(reference.flatten_levels(states, 1, 1), np.log(solution.states))
    assert_close(
        reference.flatten_levels(result.pairs, 1, 2),
        np.log(solution.pairs[:, np.flatnonzero(~model.is_root)]),
    )


def test_undecimated_log_posteriors_are_logarithms_of_the_mean_over_shifts():
    params, coeffs = cases.make_tree_params(), hmt.swt(3 * cases.randn(8, 8), "haar", 3)
    expected = [np.log(level) for level in hmt.posterior(params, coeffs).states]
    assert_close(hmt.posterior(params, coeffs, log=True).states, expected)


def test_log_posteriors_are_finite_unless_the_probability_is_zero():
    initial, transitions = np.log([0.5, 0.5]), reference.log([[1, 0], [0.5, 0.5]])
    evidence = np.array([[0, -5000.0], [0, -7000.0]])
    expected = [[0, -5000 - np.log(2)], [0, -12000 - np.log(2)]]
    assert_close(
        hmt.inference.chain_posterior(initial, transitions, evidence, log=True).states, np.array(expected)
    )

    def compute_log_posterior(root):
        return hmt.inference.tree_posterior(
            reference.log([1, 0]), [transitions], [root, evidence], ndim=1, log=True
        )

    assert np.array_equal(compute_log_posterior(evidence[:1]).states[1], [[0, -np.inf]] * 2)
    assert np.isfinite(jax.grad(lambda root: compute_log_posterior(root).states[1][0, 0])(evidence[:1])).all()


def test_invalid_input_is_rejected():
    params, coeffs = cases.make_tree_params(), cases.make_pyramid()
    for arguments, count, message in [
        ((0, params, coeffs), 1, "JAX random key"),
        ((KEY, params, coeffs), 0, "sample_count"),
        ((KEY, params, coeffs, -1), 1, "zero or positive"),
        ((KEY, params, hmt.swt(np.ones(8), "haar", 3)), 1, "needs decimated"),
    ]:
        with pytest.raises(ValueError, match=message):
            hmt.sample_posterior(*arguments, sample_count=count)
