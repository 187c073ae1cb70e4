"""Properties of every model, tying and dimension.

By default each property is tested on each model, tying and dimension.
`--exhaustive` runs all their combinations.
"""

from dataclasses import replace
from functools import cache
from itertools import product

import jax
import numpy as np
import optax
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

MODELS, TYINGS = ("tree", "independent", "chain"), ("scale", "trees", "none", "labels")
SIZES = {1: ((2,), 3, 1), 2: ((1, 2), 2, 2), 3: ((1, 1, 2), 2, 1)}  # roots, levels, bands
PAIRWISE_CASES = {(m, t, 1 + (i + j) % 3) for (i, m), (j, t) in product(enumerate(MODELS), enumerate(TYINGS))}
EACH_VALUE_CASES = {
    ("tree", "scale", 1),
    ("independent", "trees", 3),
    ("chain", "none", 2),
    ("tree", "labels", 2),
}
# tests/fitting has gradient fits and `vmap` for the default model.
NON_DEFAULT_CASES = EACH_VALUE_CASES - {("tree", "scale", 1)}


def parametrize_cases(default):
    all_cases = [
        pytest.param(
            case, id="-".join(map(str, case)), marks=() if case in default else pytest.mark.exhaustive
        )
        for case in product(MODELS, TYINGS, SIZES)
    ]
    return pytest.mark.parametrize("case", all_cases)


def choose_state_count(case):
    return 3 if case[1:] in (("labels", 1), ("trees", 1)) else 2


def make_problem(case, observation_count=5, states=2, seed=0):
    model, tying, ndim = case
    roots, levels, bands = SIZES[ndim]
    if model == "chain":  # each level is a separate set of chains, so a third adds only compilation
        levels = 2
    coeffs = cases.make_pyramid(roots, levels, batch=(observation_count,), bands=bands, seed=seed)
    if tying == "labels":  # classes that span levels, and contain both roots and children
        rng = np.random.default_rng(1)
        tying = [rng.integers(3, size=level.shape[1:]) for level in coeffs.details]
    options = {"model": model, "tying": tying, "states": states, "means": ndim == 2}
    return cases.make_params(coeffs, seed, **options), coeffs, options


@cache
def fit_to_sample(case):
    """A model with distinct states, a large sample from it, `init` on that sample, and the fit."""
    true_params, like, options = make_problem(case, 1500)
    true_params = replace(
        true_params,
        emission=true_params.emission._replace(variances=true_params.emission.variances * [1, 30]),
    )
    coeffs = hmt.sample(jax.random.key(0), true_params, like).coeffs
    start = hmt.init(coeffs, **options)
    return true_params, coeffs, start, hmt.fit(start, coeffs, tol=1e-10)


@parametrize_cases(PAIRWISE_CASES)
def test_equals_enumeration(case):
    params, coeffs, _ = make_problem(case, states=choose_state_count(case))
    cases.assert_inference_is_exact(params, coeffs)
    cases.assert_em_step_is_exact(params, coeffs)


@parametrize_cases(EACH_VALUE_CASES)
def test_em_never_lowers_the_likelihood(case):
    _, coeffs, start, result = fit_to_sample(case)
    assert result.status == hmt.Status.CONVERGED
    cases.assert_increases_monotonically(result.history)
    for params, entry in ((start, 0), (result.params, -1)):
        likelihood = reference.solve_by_recursion(reference.Model(params, coeffs).forest).log_likelihood.sum()
        assert_close(np.asarray(result.history)[entry], likelihood, 1e-9)


@parametrize_cases(EACH_VALUE_CASES)
def test_refitting_a_sample_recovers_the_parameters(case):
    true_params, coeffs, _, result = fit_to_sample(case)
    fitted, variances = result.params, true_params.emission.variances
    transitions = [
        np.exp(reference.Model(params, coeffs).forest.log_transitions) for params in (fitted, true_params)
    ]
    assert_close(*transitions, 0, atol=0.09)
    assert_close(np.log(fitted.emission.variances), np.log(variances), 0, atol=0.3)
    if true_params.emission.means is not None:
        assert (
            abs(np.asarray(fitted.emission.means) - true_params.emission.means) < 0.2 * variances**0.5
        ).all()


@parametrize_cases(NON_DEFAULT_CASES)
def test_gradient_fitting_reaches_the_optimum_of_em(case):
    _, coeffs, start, em_result = fit_to_sample(case)
    gradient_result = hmt.fit_gradient(start, coeffs, optax.lbfgs(), tol=1e-9)
    assert gradient_result.status == hmt.Status.CONVERGED
    assert_close(gradient_result.history[-1], em_result.history[-1], 0, atol=0.01)
    assert_close(gradient_result.params, em_result.params, 0.01)


@parametrize_cases(PAIRWISE_CASES)
def test_saved_model_loads_bit_for_bit(case, tmp_path):
    params, _, _ = make_problem(case)
    hmt.save(tmp_path / "model.npz", params)
    cases.assert_identical(hmt.load(tmp_path / "model.npz"), params)


@parametrize_cases(NON_DEFAULT_CASES)
def test_jit_and_vmap_equal_the_plain_call_with_one_trace(case):
    traces = []

    def run_queries(params, coeffs):
        return hmt.viterbi(params, coeffs), hmt.em_step(params, coeffs)

    @jax.jit
    @jax.vmap
    def run_vmapped_queries(params, coeffs):
        traces.append(None)
        return run_queries(params, coeffs)

    for seeds in ((0, 1), (2, 3)):
        members = [make_problem(case, states=choose_state_count(case), seed=seed)[:2] for seed in seeds]
        assert_close(
            run_vmapped_queries(*cases.stack_trees(members)),
            cases.stack_trees([run_queries(*m) for m in members]),
        )
    assert len(traces) == 1
