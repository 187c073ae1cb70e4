"""float32 through the optimizing compiler, at sizes that use every stage and block."""

from dataclasses import replace

import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = pytest.mark.optimized

# `em_step` runs both sweeps in every case. These also convert each layout's stages back to levels.
ALL_QUERIES = ("posterior", "viterbi")


@pytest.mark.parametrize(
    ("model", "roots", "levels", "batch", "states", "has_zeros", "queries"),
    [
        pytest.param("tree", (1,), 20, 1, 2, False, ALL_QUERIES, id="binary-2^20"),
        pytest.param("tree", (3,), 12, 2, 8, False, (), id="binary-8-states"),
        pytest.param("tree", (1,), 14, 1, 3, True, (), id="binary-zero-transitions"),
        pytest.param("tree", (1, 2), 9, 1, 4, False, ALL_QUERIES, id="quad"),
        pytest.param("tree", (1, 1, 2), 6, 1, 3, False, ("posterior",), id="oct"),
        pytest.param("chain", (2**14 + 3,), 1, 2, 2, False, ALL_QUERIES, id="one-long-chain"),
        pytest.param("chain", (32, 520), 2, 1, 4, False, ("posterior",), id="chains-along-rows"),
        pytest.param("chain", (3, 5), 2, 70, 2, False, ALL_QUERIES, id="many-short-chains"),
        pytest.param("chain", (5,), 9, 1, 3, True, (), id="chain-zero-transitions"),
    ],
)
def test_float32_agrees_with_the_float64_recursion(model, roots, levels, batch, states, has_zeros, queries):
    coeffs = cases.make_pyramid(roots, levels, batch=(batch,), dtype=np.float32)
    params = cases.make_params(coeffs, model=model, states=states, means=states == 3)
    if has_zeros:
        transitions = np.triu(params.transitions) + np.eye(states, k=1 - states, dtype=np.float32)
        params = replace(params, transitions=transitions / transitions.sum(-1, keepdims=True))
    reference_model = reference.Model(params, coeffs)
    solution = reference.solve_by_recursion(reference_model.forest)
    new, total = hmt.em_step(params, coeffs)
    assert_close(total, solution.log_likelihood.sum(), 2e-6)
    assert_close(new, reference_model.update_params(solution), 5e-5)
    if "posterior" in queries:
        posterior = hmt.posterior(params, coeffs)
        assert_close(posterior.log_likelihood, solution.log_likelihood, 2e-6)
        assert_close(reference.flatten_levels(posterior.states, 1, 1), solution.states, 2e-5)
    if "viterbi" in queries:
        path = hmt.viterbi(params, coeffs)
        assert_close(
            reference.compute_joint_log_probability(
                reference_model.forest, reference.flatten_levels(path.states)
            ),
            solution.max_log_joint,
            1e-8,
        )
        assert_close(path.log_probability, solution.max_log_joint, 2e-6)


@pytest.mark.parametrize("states", [2, 3])
def test_eight_unlikely_children_do_not_underflow(states):
    coeffs = cases.make_pyramid((1, 1, 1), 2, batch=(1,), dtype=np.float32)
    coeffs.details[1][:] = np.resize([0, 1e3], (2, 2, 2))
    transitions = np.eye(states) + 1e-9
    params = hmt.tree_params(np.ones(states) / states, [transitions], [np.geomspace(1e-20, 1e6, states)] * 2)
    solution = reference.solve_by_enumeration(reference.Model(params, coeffs).forest)
    posterior = hmt.posterior(params, coeffs)
    assert_close(
        (reference.flatten_levels(posterior.states, 1, 1), posterior.log_likelihood),
        (solution.states, solution[0]),
        1e-4,
    )


def test_sums_over_2_to_the_24_coefficients_stay_accurate_and_the_fit_stops():
    small = cases.make_pyramid((1366,), 2, batch=())
    copy_count, params = 2**12, cases.make_tree_params(2)
    large = hmt.Pyramid([np.tile(level.astype(np.float32), copy_count) for level in small.details], ndim=1)
    assert sum(level.size for level in large.details) >= 2**24
    result = hmt.fit(params, large, tol=1e-4, accelerate=False)

    # Copies of a data set have its fit, so the reference needs only one of them.
    history = []
    while len(history) < 2 or history[-1] - history[-2] >= 1e-4 * 3 * 1366:
        reference_model = reference.Model(params, small)
        solution = reference.solve_by_recursion(reference_model.forest)
        history.append(solution.log_likelihood.sum())
        params = hmt.tree_params(*reference_model.compute_em_update(solution))
    assert (result.status, result.steps) == (hmt.Status.CONVERGED, len(history))
    assert_close(np.asarray(result.history)[: len(history)], copy_count * np.array(history), 2e-6)
    assert_close(result.params, params, 1e-4)
