from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close, randn

pytestmark = cases.x64

# Compilation dominates, so the tests share shapes, and use one level where transitions are irrelevant.
COEFFS, ONE_LEVEL = (cases.make_pyramid(levels=levels, batch=(40,)) for levels in (2, 1))


def run_reference_em(params, coeffs, steps, weights=1, constrain=lambda params: params):
    """`params` after `steps` of the reference's EM, each followed by `constrain`; and the history."""
    history, weights = [], np.broadcast_to(weights, len(coeffs.details[0]))
    for _ in range(steps):
        reference_model = reference.Model(params, coeffs)
        solution = reference.solve_by_recursion(reference_model.forest)
        history.append(weights @ solution.log_likelihood)
        params = constrain(reference_model.update_params(solution, weights))
    return params, np.array(history)


def fit_five_steps(params, coeffs=COEFFS, **options):
    return hmt.fit(params, coeffs, max_steps=5, tol=0, accelerate=False, **options)


def test_fit_with_zero_tol_equals_five_reference_updates():
    result = fit_five_steps(cases.make_tree_params(2))
    assert (result.steps, result.status) == (5, hmt.Status.OUT_OF_STEPS)
    assert_close((result.params, result.history), run_reference_em(cases.make_tree_params(2), COEFFS, 5))


def test_fit_stops_at_the_first_small_gain_and_pads_its_history():
    result = hmt.fit(cases.make_tree_params(2), COEFFS, tol=1e-4, accelerate=False)
    history, steps = np.asarray(result.history), int(result.steps)
    gains = np.diff(history[:steps]) / (40 * 6)
    assert result.status == hmt.Status.CONVERGED
    assert gains[-1] < 1e-4 <= gains[:-1].min()
    assert history[steps - 1 :].tolist() == [history[steps - 1]] * (1001 - steps)


def test_nan_initial_params_give_not_finite_status():
    start = cases.make_tree_params(2)
    for nan_start in (
        replace(start, initial=np.full(2, np.nan)),
        replace(start, emission=hmt.Gaussian(np.array([[1, 9], [1, np.nan]]))),
    ):
        result = fit_five_steps(nan_start)
        assert result.status == hmt.Status.NOT_FINITE
        assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(result.params))


def test_fully_masked_data_give_not_finite_status():
    assert (
        fit_five_steps(cases.make_tree_params(1), replace(ONE_LEVEL, mask=[False])).status
        == hmt.Status.NOT_FINITE
    )


def test_weights_count_observations():
    weights = np.arange(40) % 3
    repeated = jax.tree.map(lambda leaf: np.repeat(leaf, weights, axis=0), COEFFS)
    result = fit_five_steps(cases.make_tree_params(2), weights=weights)
    assert_close((result.params, result.history), run_reference_em(cases.make_tree_params(2), repeated, 5))
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=1, batch=(2, 3)))
    cases.assert_em_step_is_exact(cases.make_params(coeffs, model="chain"), coeffs, weights=abs(randn(2, 3)))


def test_invalid_traced_values_affect_only_their_vmap_member():
    traces = []

    @jax.jit
    @jax.vmap
    def fit_members(coeffs, weights):
        traces.append(None)
        return fit_five_steps(cases.make_tree_params(2), coeffs, weights=weights)

    coeffs, weights = cases.stack_trees([COEFFS] * 5), np.ones((5, 40))
    valid_result = fit_members(coeffs, weights)
    coeffs.details[1][1, 0, 0, 0], coeffs.details[0][2, 3, 0, 1], weights[3, 7] = np.inf, np.nan, -1
    weights[4] = 0
    result = fit_members(coeffs, weights)
    assert len(traces) == 1
    assert result.status.tolist() == [hmt.Status.OUT_OF_STEPS, *[hmt.Status.NOT_FINITE] * 4]
    assert all(
        np.isnan(leaf).all() for leaf in jax.tree.leaves(cases.get_member(result.params, slice(1, None)))
    )
    cases.assert_identical(cases.get_member(result, 0), cases.get_member(valid_result, 0))
    assert_close(cases.get_member(result, 0), fit_five_steps(cases.make_tree_params(2)))
    cases.assert_identical(hmt.best_fit(cases.get_member(result, [1, 0, 2])), cases.get_member(result, 0))


def test_restarts_by_vmap():
    def fit_from_key(key):
        return fit_five_steps(hmt.init(ONE_LEVEL, key=key), ONE_LEVEL)

    keys = jax.random.split(jax.random.key(0), 4)
    results = jax.jit(jax.vmap(fit_from_key))(keys)
    final_objectives = np.asarray(results.history)[:, -1]
    assert len(set(final_objectives)) == 4
    assert_close(hmt.best_fit(results), fit_from_key(keys[final_objectives.argmax()]))
    with pytest.raises(ValueError, match="stacked along one axis"):
        hmt.best_fit(cases.get_member(results, 0))


def test_unreachable_state_keeps_its_values():
    transitions = [[0.7, 0.3, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5]]
    start = hmt.tree_params([0.5, 0.5, 0], [transitions], [[1, 9, 500]] * 2, [[0, 0, 7]] * 2)
    result = fit_five_steps(start)
    assert_close((result.params, result.history), run_reference_em(start, COEFFS, 5))
    assert_close(result.params.transitions[:, 2], np.array([transitions[2]]), 0)
    assert_close([leaf[:, 2] for leaf in result.params.emission], [np.full(2, 500), np.full(2, 7)], 0)


def test_variance_floor_is_relative_and_holds_at_every_step():
    signal = np.repeat(np.float32([0, 3.1, 1.7, 4.3]), 2)
    for unit in (1e-8, 1, 1e12):
        coeffs = hmt.dwt(unit * signal, "haar", 2)
        floor = 1e-12 * np.mean(reference.flatten_levels(coeffs.details, 0).astype(float) ** 2)
        params, history = hmt.init(coeffs), []
        for _ in range(200):
            params, total = hmt.em_step(params, coeffs)
            assert np.asarray(params.emission.variances).min() >= 0.999 * floor
            history.append(total)
        assert_close(np.asarray(params.emission.variances).min(), floor, 1e-3, atol=0)
        cases.assert_increases_monotonically(history, 1e-6)
    result = hmt.fit(hmt.init(coeffs), coeffs, max_steps=200, tol=0, accelerate=False)
    assert_close(result.history, np.array(history), 1e-5)

    zero_coeffs = hmt.dwt(0 * signal, "haar", 2)
    result = hmt.fit(hmt.init(zero_coeffs), zero_coeffs, max_steps=200, accelerate=False)
    assert result.status == hmt.Status.CONVERGED
    assert 0 < result.params.emission.variances.min() <= result.params.emission.variances.max() < 1e-30


def test_large_offset_does_not_cancel_in_float32():
    values = (1e4 + randn(1, 1024)).astype(np.float32)
    emission32, emission64 = (
        hmt.fit(hmt.init(coeffs, means=True), coeffs, max_steps=20, tol=0).params.emission
        for coeffs in (hmt.Pyramid([values.astype(dtype)], ndim=1) for dtype in (np.float32, np.float64))
    )
    assert_close(emission32.variances, emission64.variances, 0.01)
    assert_close(emission32.means, emission64.means, 0, atol=0.01)
    assert emission32.variances.min() > 0.5


def test_fit_is_invariant_to_observation_order():
    signals = (randn(2, 128) * [[1], [10]]).astype(np.float32)
    first, second = (
        hmt.fit(hmt.init(coeffs), coeffs, max_steps=50, tol=0)
        for coeffs in (hmt.dwt(x, "haar", 2, ndim=1) for x in (signals, signals[::-1]))
    )
    assert_close(first, second, 1e-3)
    cases.assert_increases_monotonically(first.history, 1e-6)


def test_masked_padding_does_not_affect_em_step():
    lengths = np.resize([1, 2, 3], 12)  # in trees
    coeffs = cases.make_pyramid((3,), 2, batch=(12,))
    mask = [np.arange(3 << level) < (lengths << level)[:, None, None] for level in range(2)]
    details = [
        w[m].reshape(-1, 1, 1 << level) for level, (w, m) in enumerate(zip(coeffs.details, mask, strict=True))
    ]
    reference_model = reference.Model(cases.make_tree_params(2), hmt.Pyramid(details, ndim=1))
    solution = reference.solve_by_enumeration(reference_model.forest)
    new, total = hmt.em_step(cases.make_tree_params(2), replace(coeffs, mask=mask))
    assert_close(
        (total, new.emission.variances),
        (solution.log_likelihood.sum(), reference_model.compute_em_update(solution)[2]),
    )


@pytest.mark.parametrize(
    "options",
    [{"scaling": "parent"}, {"tying": "trees"}, {"model": "chain"}, {"model": "chain", "tying": "trees"}],
)
def test_fit_sorts_states_and_preserves_the_likelihood(options):
    start = cases.make_params(COEFFS, states=3, means=True, **options)
    shuffled = np.random.default_rng(0).permuted(start.emission.variances, axis=-1)
    start = replace(start, emission=start.emission._replace(variances=shuffled))
    reference_model, result = (
        reference.Model(start, COEFFS),
        hmt.fit(start, COEFFS, max_steps=1, accelerate=False),
    )
    unordered, fitted = (
        reference_model.update_params(reference.solve_by_recursion(reference_model.forest)),
        result.params,
    )
    assert (np.diff(unordered.emission.variances) < 0).any()
    assert_close(fitted.emission.variances, np.sort(unordered.emission.variances))
    assert_close(
        *(reference.solve_by_recursion(reference.Model(p, COEFFS).forest)[0] for p in (fitted, unordered))
    )


@pytest.mark.parametrize("noise", [5.0, np.array([0.5, 3])])
def test_under_noise_the_parameters_describe_the_clean_signal(noise):
    row_noise, start = np.reshape(noise, (-1, 1)), cases.make_tree_params(2)
    noisy, history = replace(start, emission=hmt.Gaussian(start.emission.variances + row_noise)), []
    for _ in range(30):
        noisy, (total,) = run_reference_em(noisy, COEFFS, 1)
        noisy = replace(noisy, emission=hmt.Gaussian(np.maximum(noisy.emission.variances, row_noise)))
        history.append(total)
    result = hmt.fit(start, COEFFS, max_steps=30, tol=0, noise_variance=noise, accelerate=False)
    assert (noisy.emission.variances == row_noise).any()
    assert (result.params.emission.variances > 0).all()
    assert_close(result.params.emission.variances, noisy.emission.variances - row_noise, 1e-8)
    assert_close(result.history, np.array(history))


@pytest.mark.parametrize("frozen", [("variances", "initial"), ("means", "transitions")])
def test_frozen_fields_are_unchanged_and_the_rest_is_optimal(frozen):
    def get_fields(params):
        return {"initial": params.initial, "transitions": params.transitions} | params.emission._asdict()

    start = cases.make_tree_params(2, means=True)
    result = hmt.fit(start, COEFFS, frozen=frozen, noise_variance=0.1, tol=1e-13, max_steps=5000)
    cases.assert_increases_monotonically(result.history)
    fitted = result.params
    noisy = replace(fitted, emission=fitted.emission._replace(variances=fitted.emission.variances + 0.1))
    updated = get_fields(run_reference_em(noisy, COEFFS, 1)[0])
    updated["variances"] += (updated["means"] - fitted.emission.means) ** 2 - 0.1
    for name, values in get_fields(fitted).items():
        if name in frozen:
            cases.assert_identical(values, get_fields(start)[name])
        else:
            assert_close(values, updated[name], 1e-4)


def test_conjugate_prior_adds_pseudo_observations():
    params, centre, strength = (
        cases.make_tree_params(2, means=True),
        cases.make_tree_params(2, means=True, seed=1),
        7,
    )
    reference_model = reference.Model(params, COEFFS)
    solution = reference.solve_by_enumeration(reference_model.forest)
    levels = np.eye(2)[reference_model.rows]
    pairs = np.einsum("bnkm,nl->lkm", solution.pairs, levels)
    counts, first, second = (
        np.einsum("bnm,bn,nl->lm", solution.states, reference_model.values**p, levels) for p in range(3)
    )
    variances, means = map(np.asarray, centre.emission)
    new_means = (first + strength * means) / (counts + strength)
    expected = (
        (counts[0] + strength * centre.initial) / (80 + strength),
        (pairs[1:] + strength * centre.transitions) / (pairs[1:].sum(-1, keepdims=True) + strength),
        (second + strength * (variances + means**2)) / (counts + strength) - new_means**2,
        new_means,
    )
    assert_close(hmt.em_step(params, COEFFS, regularizer=hmt.ConjugatePrior(centre, strength))[0], expected)


def sum_em_step_sines(point):
    return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(hmt.em_step(*point)))


@pytest.mark.parametrize("zeros", [False, True])
def test_derivatives_of_em_step_equal_finite_differences(zeros):
    params, coeffs = cases.make_tree_params(2, means=True), cases.make_pyramid(levels=2)
    if zeros:
        params = replace(params, transitions=np.eye(2)[None])
    cases.assert_derivatives_are_exact(sum_em_step_sines, (params, coeffs))


def test_gradients_stop_at_the_inputs_of_fit():
    def compute_loss(factor):
        coeffs = jax.tree.map(lambda leaf: factor * leaf, ONE_LEVEL)
        return factor * fit_five_steps(cases.make_tree_params(1), coeffs).params.emission.variances.sum()

    assert_close(*jax.value_and_grad(compute_loss)(1.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_steps": 0}, "max_steps must be"),
        ({"tol": -1}, "tol must be zero or positive"),
        ({"tol": [1, 2]}, "tol must be one number"),
        ({"weights": np.ones(3)}, "one for each observation"),
        ({"weights": np.zeros(40)}, "all zero"),
        ({"weights": -np.ones(40)}, "weights must be zero or positive"),
        ({"noise_variance": -1}, "noise_variance must be zero or positive"),
        ({"noise_variance": np.ones(3)}, "noise_variance has shape"),
        ({"frozen": "means"}, "frozen must be one of"),
        ({"frozen": [2]}, "frozen must be one of .*0, 1, not 2"),
        ({"frozen": [True]}, "frozen must be one of"),
        ({"min_variance": -1}, "min_variance must be zero or positive"),
        ({"min_variance": [1, 2]}, "min_variance must be one number"),
        ({"frozen": None}, "frozen must be one of"),
        ({"keep_zeros": None}, "keep_zeros must be True or False"),
        ({"order_states": "variance"}, "order_states must be True or False"),
        ({"progress": []}, "progress must be a function"),
        ({"regularizer": 1.0}, "must be a ConjugatePrior"),
        ({"regularizer": hmt.ConjugatePrior(cases.make_tree_params(2, states=3))}, "same structure"),
        (
            {"regularizer": hmt.ConjugatePrior(cases.make_tree_params(2), -1)},
            "strength must be zero or positive",
        ),
    ],
)
def test_invalid_options_are_rejected_also_under_jit(options, message):
    params = cases.make_tree_params(2)
    for call in (hmt.fit, lambda *inputs, **options: jax.jit(lambda: hmt.fit(*inputs, **options))()):
        with pytest.raises(ValueError, match=message):
            call(params, COEFFS, **options)


def test_noise_variance_is_rejected_for_unsupported_models():
    for options, message in (
        ({"scaling": "mixture"}, "scaling"),
        ({"emission": "student_t"}, "noise_variance"),
    ):
        with pytest.raises(ValueError, match=message):
            hmt.fit(cases.make_params(COEFFS, **options), COEFFS, noise_variance=1)


def test_float64_offset_does_not_affect_the_variances():
    coeffs = hmt.Pyramid([1e7 + cases.randn(1, 1024)], ndim=1)
    fitted = hmt.fit(hmt.init(coeffs, states=1, means=True), coeffs).params
    np.testing.assert_allclose(fitted.emission.variances, np.var(coeffs.details[0]), rtol=1e-6)


def test_variance_underflow_gives_not_finite_status():
    coeffs = hmt.Pyramid([np.float32(1e-20 * cases.randn(1, 1024))], ndim=1)
    assert hmt.fit(hmt.init(coeffs), coeffs).status == hmt.Status.NOT_FINITE


@pytest.mark.parametrize(("wavelet", "tolerance"), [("haar", 1e-3), ("db2", 0.9)])
@pytest.mark.parametrize("unit", [1, 1 / 255])
def test_variance_floor_follows_the_quantization_step(wavelet, tolerance, unit):
    tiles = pywt.data.ascent()[:128].reshape(2, 64, 8, 64).swapaxes(1, 2).reshape(16, 64, 64)
    tiles = np.float32(unit * np.where(np.arange(64) < 26, 0, tiles))
    train, test = (hmt.dwt(subset, wavelet, 2, ndim=2) for subset in (tiles[::2], tiles[1::2]))
    params = hmt.fit(hmt.init(train, states=4), train, max_steps=40).params
    assert_close(params.emission.variances.min() / unit**2, 1 / 12, tolerance, atol=0)
    # A density over unit cells is a probability, so its logarithm is negative.
    assert hmt.held_out_score(params, test) + np.log(unit) < 0


def test_fully_masked_trees_do_not_affect_em_step():
    full_coeffs = cases.make_pyramid(roots=(2, 2), levels=2, bands=3)
    half_coeffs = replace(
        full_coeffs, details=[v[..., : v.shape[-1] // 2] for v in full_coeffs.details], approx=None
    )
    masked = replace(
        full_coeffs, mask=[np.arange(v.shape[-1]) < v.shape[-1] // 2 for v in full_coeffs.details]
    )
    params = cases.make_params(full_coeffs)
    reference_model = reference.Model(params, half_coeffs)
    solution = reference.solve_by_recursion(reference_model.forest)
    assert_close(
        hmt.em_step(params, masked), (reference_model.update_params(solution), solution.log_likelihood.sum())
    )


def test_unhashable_progress_callbacks_each_receive_their_own_steps():
    class Recorder(list):
        def __call__(self, step, objective):
            self.append((step, objective))

    recorders = Recorder(), Recorder()
    results = [
        fit_five_steps(cases.make_tree_params(1, seed=seed), ONE_LEVEL, progress=recorders[seed])
        for seed in (0, 1)
    ]
    jax.effects_barrier()
    for recorder, result in zip(recorders, results, strict=True):
        # `enable_x64` does not apply to the thread that runs callbacks, so values may arrive in float32.
        assert_close(sorted(recorder), list(enumerate(result.history.tolist(), start=1)), 1e-6)


def test_min_variance_replaces_the_default_floor():
    def apply_floor(params):
        return replace(params, emission=hmt.Gaussian(np.maximum(params.emission.variances, 2)))

    result = fit_five_steps(cases.make_tree_params(2), min_variance=2.0)
    expected, history = run_reference_em(cases.make_tree_params(2), COEFFS, 5, constrain=apply_floor)
    assert (expected.emission.variances == 2).any()
    assert_close((result.params, result.history), (expected, history))

    coeffs = replace(COEFFS, details=[COEFFS.details[0], 0 * COEFFS.details[1]])
    fitted = fit_five_steps(cases.make_tree_params(2), coeffs, min_variance=1e-40).params
    assert_close(np.asarray(fitted.emission.variances)[1], np.full(2, 1e-40), atol=0)


def test_zero_probabilities_are_floored_without_keep_zeros():
    # Every child is 30 standard deviations from the only reachable state, which outweighs the floor.
    start = hmt.tree_params([1, 0], [[[1, 0], [1, 0]]], [[1, 9], [1, 900]])
    coeffs = replace(COEFFS, details=[COEFFS.details[0], 30 + 0 * COEFFS.details[1]])
    floored = replace(start, initial=np.array([1, 1e-80]), transitions=np.array([[[1, 1e-80]] * 2]))
    result = fit_five_steps(start, coeffs, keep_zeros=False, order_states=False)
    assert_close(result.history, run_reference_em(floored, coeffs, 5)[1])
    assert np.asarray(result.params.transitions)[0, 0, 1] > 0.99


def test_without_keep_zeros_the_regularizer_needs_no_zeros():
    centre = hmt.tree_params([0.5, 0.5], [[[0.9, 0.1], [0.1, 0.9]]], [[1, 9], [1, 9]])
    start = hmt.tree_params([1.0, 0.0], [[[0.9, 0.1], [0.1, 0.9]]], [[1, 9], [1, 9]])
    coeffs = hmt.Pyramid([np.float32([[3, -1]]), np.float32([[1, 0, -2, 5]])], ndim=1)
    options = {"max_steps": 2, "accelerate": False, "order_states": False, "keep_zeros": False}
    result = hmt.fit(start, coeffs, regularizer=hmt.ConjugatePrior(centre), **options)
    assert (result.params.initial > 0.1).all()


def test_without_keep_zeros_a_traced_fit_compiles_one_semiring():
    def count_conditionals(keep_zeros):
        traced = jax.jit(lambda params: fit_five_steps(params, keep_zeros=keep_zeros)).trace(
            cases.make_tree_params(2)
        )
        return cases.count_primitives(traced.jaxpr.jaxpr)["cond"]

    assert count_conditionals(False) < count_conditionals(True)


def test_states_keep_their_indices_without_order_states():
    start = replace(cases.make_tree_params(2), emission=hmt.Gaussian(np.array([[9.0, 1], [1, 9]])))
    result = fit_five_steps(start, keep_zeros=False, order_states=False)
    expected, history = run_reference_em(start, COEFFS, 5)
    assert (np.diff(expected.emission.variances).ravel() > 0).tolist() == [False, True]
    assert_close((result.params, result.history), (expected, history))


def test_frozen_state_keeps_its_emission_and_the_rest_is_updated():
    start = cases.make_tree_params(2, states=3, means=True)

    def restore_state(params):
        fields = (np.where([0, 1, 0], *pair) for pair in zip(start.emission, params.emission, strict=True))
        return replace(params, emission=hmt.Gaussian(*fields))

    result = fit_five_steps(start, frozen=[1])
    assert_close((result.params, result.history), run_reference_em(start, COEFFS, 5, constrain=restore_state))
    cases.assert_identical(*(cases.get_member(p.emission, np.s_[:, 1]) for p in (result.params, start)))
