"""The public functions that take per-state log-likelihoods."""

import jax
import numpy as np
import pytest

from jaxhmt import inference
from tests import cases, reference
from tests.cases import assert_close, randn

pytestmark = cases.x64


def draw_log_distributions(*shape, seed=0):
    logits = randn(*shape, seed=seed)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def forbid_transition(log_transitions):
    """`log_transitions` with zero probability from the first state to the last."""
    matrices = np.exp(log_transitions)
    matrices[..., 0, -1] = 0
    return reference.log(matrices / matrices.sum(-1, keepdims=True))


def make_tree_inputs(roots=(2,), levels=3, states=2, varying="nothing"):
    shapes = [(2, *(size << level for size in roots)) for level in range(levels)]
    tied = [{"nothing": (), "batch": (2, *(1 for _ in roots)), "nodes": shape}[varying] for shape in shapes]
    return (
        draw_log_distributions(*tied[0], states),
        [draw_log_distributions(*shape, states, states, seed=seed) for seed, shape in enumerate(tied[1:], 1)],
        [2 * randn(*shape, states, seed=seed) for seed, shape in enumerate(shapes, 10)],
    )


def build_tree_forest(initial, transitions, evidence):
    matrices = [
        np.broadcast_to(level, (*like.shape, like.shape[-1]))
        for level, like in zip([initial[..., None, :], *transitions], evidence, strict=True)
    ]
    parent = reference.compute_parent_indices([level.shape[1:-1] for level in evidence], evidence[0].ndim - 2)
    return reference.Forest(
        parent, reference.flatten_levels(matrices, 1, 2), reference.flatten_levels(evidence, 1, 1)
    )


def build_chain_forest(initial, transitions, evidence):
    matrices = np.empty((*evidence.shape, evidence.shape[-1]))
    matrices[:, 0], matrices[:, 1:] = initial[..., None, :], transitions
    return reference.Forest(np.arange(evidence.shape[1]) - 1, matrices, evidence)


def assert_tree_is_exact(*inputs, solve=reference.solve_by_enumeration):
    forest, ndim = build_tree_forest(*inputs), inputs[2][0].ndim - 2
    solution, actual = solve(forest), inference.tree_posterior(*inputs, ndim=ndim, pairs=True)
    assert_close(actual.log_likelihood, solution.log_likelihood)
    assert_close(reference.flatten_levels(actual.states, 1, 1), solution.states)
    assert_close(reference.flatten_levels(actual.pairs, 1, 2), solution.pairs[:, forest.parent >= 0])
    path = inference.tree_viterbi(*inputs, ndim=ndim)
    assert_close(
        (
            path.log_probability,
            reference.compute_joint_log_probability(forest, reference.flatten_levels(path.states)),
        ),
        [solution.max_log_joint] * 2,
    )


def assert_chain_is_exact(*inputs):
    forest = build_chain_forest(*inputs)
    solution, actual = reference.solve_by_recursion(forest), inference.chain_posterior(*inputs, pairs=True)
    assert_close(actual, (solution.states, solution.log_likelihood, solution.pairs[:, 1:]))
    path = inference.chain_viterbi(*inputs)
    assert_close(
        (path.log_probability, reference.compute_joint_log_probability(forest, np.asarray(path.states))),
        [solution.max_log_joint] * 2,
    )


def test_two_references_agree():
    initial, transitions, evidence = make_tree_inputs(states=3, varying="nodes")
    chain = build_chain_forest(initial[:, 0], transitions[1][:, 1:], evidence[2])
    for forest in (build_tree_forest(initial, list(map(forbid_transition, transitions)), evidence), chain):
        assert_close(reference.solve_by_recursion(forest), reference.solve_by_enumeration(forest), 1e-12)


@pytest.mark.parametrize(
    ("roots", "levels", "states", "varying"),
    [((2,), 3, 2, "nothing"), ((3,), 2, 4, "nodes"), ((1, 2), 2, 7, "batch"), ((1, 2, 1), 2, 3, "nothing")],
)
def test_trees_equal_enumeration(roots, levels, states, varying):
    assert_tree_is_exact(*make_tree_inputs(roots, levels, states, varying))


def test_tree_with_zero_transitions_and_impossible_states():
    initial, transitions, evidence = make_tree_inputs()
    evidence[2][:, ::3, 0] = evidence[1][:, 2, 1] = -np.inf
    assert_tree_is_exact(initial, transitions, evidence)
    assert_tree_is_exact(initial, np.stack([transitions[0], forbid_transition(transitions[1])]), evidence)


def test_unnormalized_transitions_are_supported():
    initial, transitions, evidence = make_tree_inputs(levels=6)
    for offset in (-1, 50):
        matrices = [level + offset for level in transitions]
        assert_tree_is_exact(initial + offset, matrices, evidence, solve=reference.solve_by_recursion)


@pytest.mark.parametrize(
    ("length", "states", "varying"), [(1, 2, False), (2, 3, True), (101, 2, False), (75, 4, True)]
)
def test_chains_equal_the_recursion(length, states, varying):
    assert_chain_is_exact(
        draw_log_distributions(*(2,) * varying, states),
        draw_log_distributions(*(2, length - 1) * varying, states, states, seed=1),
        2 * randn(2, length, states),
    )


def test_chain_with_zero_transitions_and_impossible_states():
    evidence = 2 * randn(2, 101, 2)
    evidence[:, 40:60:3, 0] = evidence[:, 90, 1] = -np.inf
    assert_chain_is_exact(draw_log_distributions(2), draw_log_distributions(2, 2), evidence)
    assert_chain_is_exact(
        draw_log_distributions(2), forbid_transition(draw_log_distributions(2, 2)), evidence
    )


@pytest.mark.parametrize("convert", [np.asarray, forbid_transition])
def test_gradient_in_the_evidence_is_the_posterior(convert):
    initial, transitions, evidence = make_tree_inputs(levels=2, states=3)
    transitions = list(map(convert, transitions))
    gradient = jax.jit(
        jax.grad(lambda e: inference.tree_log_likelihood(initial, transitions, e, ndim=1).sum())
    )(evidence)
    solution = reference.solve_by_enumeration(build_tree_forest(initial, transitions, evidence))
    assert_close(reference.flatten_levels(gradient, 1, 1), solution.states)

    chain = initial, transitions[0], 2 * randn(2, 37, 3)
    total, gradient = jax.jit(
        jax.value_and_grad(lambda e: inference.chain_log_likelihood(*chain[:2], e).sum())
    )(chain[2])
    solution = reference.solve_by_recursion(build_chain_forest(*chain))
    assert_close((total, gradient), (solution.log_likelihood.sum(), solution.states))


def test_identity_transitions_with_contradictory_evidence():
    details = [np.zeros(1), np.zeros(2), np.array([0, 0, 0, 1e3])]
    initial, transitions = np.log([0.5, 0.5]), reference.log([np.eye(2)] * 2)

    def compute_evidence(details, variances):
        return [
            -((w[None, :, None] ** 2 / v + jax.numpy.log(v)) / 2)
            for w in details
            for v in [variances[None, None]]
        ]

    def compute_total(transitions, details, variances):
        return inference.tree_log_likelihood(
            initial, transitions, compute_evidence(details, variances), ndim=1
        )[0]

    variances = np.array([1e-4, 1e4])
    assert_tree_is_exact(initial, transitions, list(map(np.asarray, compute_evidence(details, variances))))
    transition_gradient, detail_gradient, variance_gradient = jax.jit(jax.grad(compute_total, (0, 1, 2)))(
        transitions, details, variances
    )
    # The outlier forces all seven nodes into the large state.
    assert_close(transition_gradient, np.array([[[0, 0], [0, 2]], [[0, 0], [0, 4]]]))
    assert_close(detail_gradient, [-w / 1e4 for w in details])
    assert_close(variance_gradient, np.array([0, (1e6 / 1e8 - 7 / 1e4) / 2]))


def test_vmap_is_exact_when_one_member_needs_the_log_semiring():
    initial, transitions, evidence = make_tree_inputs(levels=2)
    evidence[1][:, 0, 0] = -1e4
    members = [transitions, list(map(forbid_transition, transitions))]
    actual = jax.vmap(lambda matrices: inference.tree_posterior(initial, matrices, evidence, ndim=1))(
        cases.stack_trees(members)
    )
    for index, matrices in enumerate(members):
        solution = reference.solve_by_enumeration(build_tree_forest(initial, matrices, evidence))
        assert_close(reference.flatten_levels(cases.get_member(actual.states, index), 1, 1), solution.states)


def test_undecimated_likelihood_is_the_mean_over_shifts():
    initial, transitions, _ = make_tree_inputs()
    evidence = randn(3, 2, 16, 2)
    shifts = [[np.roll(evidence[i], -shift, 1)[:, :: 8 >> i] for i in range(3)] for shift in range(8)]
    totals = [
        reference.solve_by_enumeration(build_tree_forest(initial, transitions, shift)).log_likelihood
        for shift in shifts
    ]
    actual = inference.tree_log_likelihood(initial, transitions, list(evidence), ndim=1, decimated=False)
    assert_close(actual, np.mean(totals, 0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ndim": 3}, "ndim must be"),
        ({"log_initial": np.zeros(3)}, r"log_initial has shape \(3,\)"),
        ({"log_initial": np.array([0, np.nan])}, "log_initial must be finite"),
        ({"log_transitions": []}, "2 levels need 1 log_transitions"),
        ({"log_transitions": [np.zeros((3, 2, 2))]}, "must broadcast"),
        ({"log_evidence": []}, "at least one node"),
        ({"log_evidence": [np.zeros((2, 2)), np.zeros((5, 2))]}, r"log_evidence\[1\] has shape"),
        ({"log_evidence": [np.zeros((2, 2)), np.full((4, 2), np.inf)]}, "infinite"),
        ({"decimated": False}, "divisible"),
    ],
)
def test_invalid_input_is_rejected(changes, message):
    arguments = {
        "log_initial": np.zeros(2),
        "log_transitions": np.zeros((1, 2, 2)),
        "log_evidence": [np.zeros((2, 2)), np.zeros((4, 2))],
        "ndim": 1,
    }
    with pytest.raises(ValueError, match=message):
        inference.tree_posterior(**arguments | changes)
