from dataclasses import replace

import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

COEFFS = cases.make_pyramid(levels=2, batch=(40,))


def compute_log_likelihood(params, coeffs=COEFFS):
    return reference.solve_by_recursion(reference.Model(params, coeffs).forest).log_likelihood.sum()


def test_acceleration_needs_a_third_of_the_passes_of_plain_em():
    signals = [pywt.data.demo_signal(name, 512) for name in ("Bumps", "Blocks", "Doppler", "HeaviSine")] * 4
    noisy = 7 * np.array(signals) / np.std(signals, 1, keepdims=True) + cases.randn(16, 512)
    plain_pass_count = accelerated_pass_count = 0
    for signal in noisy:
        coeffs = hmt.dwt(signal, "db2", 5)
        plain, accelerated = (hmt.fit(hmt.init(coeffs), coeffs, accelerate=flag) for flag in (False, True))
        assert plain.status == accelerated.status == hmt.Status.CONVERGED
        cases.assert_increases_monotonically(accelerated.history)
        assert compute_log_likelihood(accelerated.params, coeffs) >= accelerated.history[-1] - 1e-9
        reached = np.flatnonzero(np.asarray(accelerated.history) >= plain.history[-1] - 1e-2)
        plain_pass_count += int(plain.steps)
        accelerated_pass_count += reached[0] + 1 if reached.size else int(plain.steps)
    assert accelerated_pass_count <= plain_pass_count / 3


def test_extrapolation_that_lowers_the_likelihood_is_rejected():
    start = cases.make_tree_params(2)
    result = hmt.fit(start, COEFFS, max_steps=60, tol=0)
    history = np.asarray(result.history)
    assert (result.steps, result.status) == (60, hmt.Status.OUT_OF_STEPS)
    reference_model = reference.Model(start, COEFFS)
    updated = reference_model.update_params(reference.solve_by_recursion(reference_model.forest))
    assert_close(history[:2], np.array([compute_log_likelihood(start), compute_log_likelihood(updated)]))
    cases.assert_increases_monotonically(history)
    rejected_step = np.flatnonzero(np.diff(history) == 0)[0] + 1
    assert history[rejected_step + 1] > history[rejected_step]
    # Stopping on the rejected pass gives the EM update of the best point, which the next pass measures.
    assert_close(
        compute_log_likelihood(hmt.fit(start, COEFFS, max_steps=rejected_step + 1, tol=0).params),
        history[rejected_step + 1],
    )


def test_zero_probabilities_and_unreachable_states_are_unchanged():
    transitions = [[0.7, 0.3, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5]]
    start = hmt.tree_params([0.5, 0.5, 0], [transitions], [[1, 9, 500]] * 2, [[0, 0, 7]] * 2)
    result = hmt.fit(start, COEFFS, max_steps=30)
    cases.assert_increases_monotonically(result.history)
    assert (np.asarray(result.params.transitions)[:, :2, 2] == 0).all()
    assert_close(result.params.transitions[:, 2], np.array([transitions[2]]), 0)
    assert_close([leaf[:, 2] for leaf in result.params.emission], [np.full(2, 500), np.full(2, 7)], 0)


def test_path_does_not_depend_on_units_and_ends_at_a_fixed_point_under_a_prior():
    def fit_in_units(unit):
        start = cases.make_tree_params(2, means=True)
        start = replace(start, emission=hmt.Gaussian(unit**2 * start.emission[0], unit * start.emission[1]))
        coeffs, prior = jax.tree.map(lambda leaf: unit * leaf, COEFFS), hmt.ConjugatePrior(start, 3)
        result = hmt.fit(start, coeffs, tol=1e-14, regularizer=prior, frozen="initial")
        return result, hmt.em_step(result.params, coeffs, regularizer=prior, frozen="initial")[0]

    (result, updated), (scaled, _) = fit_in_units(1), fit_in_units(1e-6)
    assert_close(updated, result.params, 1e-5)
    assert_close(np.diff(scaled.history[:12]), np.diff(result.history[:12]), 1e-6)


def test_accelerate_must_be_boolean():
    with pytest.raises(ValueError, match="accelerate must be True or False"):
        hmt.fit(cases.make_tree_params(2), COEFFS, accelerate="squarem")
