from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
import pywt

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

COEFFS = cases.make_pyramid(levels=2, batch=(40,))
ADAM, ZERO_RATE_SGD = optax.adam(0.05), optax.sgd(0.0)


def compute_log_likelihoods(params, coeffs=COEFFS):
    return reference.solve_by_enumeration(reference.Model(params, coeffs).forest).log_likelihood


def test_history_and_statuses_follow_the_conventions_of_fit():
    start = cases.make_tree_params(2)
    result = hmt.fit_gradient(start, COEFFS, ADAM, max_steps=5, tol=0)
    assert (result.steps, result.status, result.history.shape) == (5, hmt.Status.OUT_OF_STEPS, (5,))
    assert_close(result.history[0], compute_log_likelihoods(start).sum())
    assert compute_log_likelihoods(result.params).sum() > result.history[-1] > result.history[0]
    nan_result = hmt.fit_gradient(replace(start, initial=np.full(2, np.nan)), COEFFS, ADAM, max_steps=5)
    assert nan_result.status == hmt.Status.NOT_FINITE


def test_steps_do_not_depend_on_the_units_in_float32():
    start, variances = cases.make_tree_params(2, means=True), []
    for unit in (1e-10, 1, 1e10):
        emission = hmt.Gaussian(start.emission.variances * unit**2, start.emission.means * unit)
        coeffs = jax.tree.map(lambda leaf, unit=unit: np.float32(leaf * unit), COEFFS)
        result = hmt.fit_gradient(replace(start, emission=emission), coeffs, ADAM, max_steps=20, tol=0)
        variances.append(np.asarray(result.params.emission.variances) / unit**2)
    assert_close(variances, [variances[1]] * 3, 1e-3)
    assert abs(variances[1] / start.emission.variances - 1).max() > 0.1


def test_weight_decay_preserves_frozen_variances_and_zero_probabilities():
    start = replace(cases.make_tree_params(2, means=True), transitions=np.array([[[1, 0], [0.5, 0.5]]]))
    optimizer = optax.adamw(0.05, weight_decay=0.1)
    fitted = hmt.fit_gradient(start, COEFFS, optimizer, max_steps=20, frozen="variances").params
    cases.assert_identical(fitted.emission.variances, start.emission.variances)
    assert fitted.transitions[0, 0].tolist() == [1, 0]
    assert compute_log_likelihoods(fitted).sum() > compute_log_likelihoods(start).sum() + 1


@pytest.mark.parametrize(
    ("options", "features", "levels"),
    [({"model": "independent", "scaling": "mixture"}, None, 2), ({"means": True}, 2, 1)],
)
def test_with_weights_masks_and_a_prior_lbfgs_and_em_agree(options, features, levels):
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=levels, batch=(40,), features=features))
    start = hmt.init(coeffs, **options)
    fit_options = {"weights": np.arange(40) % 3, "regularizer": hmt.ConjugatePrior(start, 20), "tol": 1e-12}
    em_result, gradient_result = (
        hmt.fit(start, coeffs, **fit_options),
        hmt.fit_gradient(start, coeffs, optax.lbfgs(), **fit_options),
    )
    cases.assert_increases_monotonically(em_result.history)
    assert_close(em_result.history[0], fit_options["weights"] @ compute_log_likelihoods(start, coeffs))
    assert_close(gradient_result.history[-1], em_result.history[-1], 1e-9)
    assert_close(gradient_result.params, em_result.params, 1e-3)


def test_each_epoch_of_minibatches_visits_every_observation():
    coeffs = cases.make_pyramid(levels=1, batch=(40,))
    start, weights, reports = cases.make_tree_params(1), 1.0 + np.arange(40), []
    terms, options = (
        weights * compute_log_likelihoods(start, coeffs),
        {"max_steps": 10, "weights": weights, "batch_size": 8},
    )
    sequential = hmt.fit_gradient(
        start, coeffs, ZERO_RATE_SGD, progress=lambda _, value: reports.append(value), **options
    )
    assert_close(sequential.history, np.tile(5 * terms.reshape(5, 8).sum(1), 2))
    jax.effects_barrier()
    assert_close(np.sort(reports), np.sort(sequential.history), 1e-6)

    epochs = np.reshape(
        hmt.fit_gradient(start, coeffs, ZERO_RATE_SGD, key=jax.random.key(0), **options).history, (2, 5)
    )
    assert_close(epochs.mean(1), np.full(2, terms.sum()))
    assert not np.isin(epochs[0], epochs[1]).any()


def test_partial_last_minibatch_contributes_to_the_fit():
    scales = np.array([1, 1, 10, 10, 100])[:, None, None]  # the last is alone in its batch
    coeffs = hmt.Pyramid([cases.randn(5, 1, 192) * scales], ndim=1)
    start = hmt.tree_params(np.ones(3) / 3, np.ones((0, 3, 3)), [[3, 300, 3000]])
    fitted = hmt.fit_gradient(start, coeffs, ADAM, max_steps=300, batch_size=2).params
    assert_close(np.log10(fitted.emission.variances), np.array([[0, 2, 4]]), 0, atol=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "optax optimizer"),
        ({"batch_size": 41}, "batch_size must be from 1 to the number of observations, 40"),
        ({"batch_size": 4, "tol": 1e-3}, "tol cannot be used with batch_size"),
        ({"key": jax.random.key(0)}, "needs batch_size"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        hmt.fit_gradient(cases.make_tree_params(2), COEFFS, **{"optimizer": ADAM} | options)


def fit_noisy_bumps(optimizer, unit=1.0):
    """The result of `fit_gradient` in float32, and its gap to the EM optimum in nats per coefficient."""
    signals = 5 * pywt.data.demo_signal("Bumps", 256) + cases.randn(8, 256)
    coeffs = hmt.dwt(np.float32(unit * signals), "db2", 2, ndim=1)
    start = hmt.init(coeffs)
    result = hmt.fit_gradient(start, coeffs, optimizer, max_steps=1500)
    return result, hmt.held_out_score(hmt.fit(start, coeffs).params, coeffs) - hmt.held_out_score(
        result.params, coeffs
    )


@pytest.mark.parametrize(
    ("optimizer", "unit", "must_converge"),
    [
        (ADAM, 1, True),
        (optax.lbfgs(), 1, True),
        (optax.MultiSteps(ADAM, 16), 1, False),
        (optax.adam(lambda step: 0.05 * (step >= 50)), 1, False),
        (optax.fromage(0.05), 1, False),
        (optax.polyak_sgd(), 0.01, False),
    ],
    ids=["adam", "lbfgs", "accumulated", "delayed", "fromage", "polyak"],
)
def test_status_is_converged_only_near_the_optimum(optimizer, unit, must_converge):
    result, gap = fit_noisy_bumps(optimizer, unit)
    if must_converge or result.status == hmt.Status.CONVERGED:
        assert (result.status, gap < 1e-3) == (hmt.Status.CONVERGED, True)
