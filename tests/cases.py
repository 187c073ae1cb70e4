"""Seeded data and models, and the comparisons that many tests share."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import jaxhmt as hmt
from tests import reference

SHARED = Path(__file__).resolve().parents[2] / "shared"
x64 = pytest.mark.usefixtures("x64")


def randn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_pyramid(roots=(2,), levels=3, *, batch=(3,), bands=1, features=None, dtype=np.float64, seed=0):
    """Heavy-tailed coefficients, as NumPy arrays."""
    rng, vector = np.random.default_rng(seed), () if features is None else (features,)

    def draw(*shape):
        scales = rng.choice([1, 3], (*shape, *(1 for _ in vector)))
        return (rng.standard_normal((*shape, *vector)) * scales).astype(dtype)

    details = [draw(*batch, bands, *(size << level for size in roots)) for level in range(levels)]
    return hmt.Pyramid(details, draw(*batch, *roots), ndim=len(roots), features=features)


def mask_randomly(coeffs, seed=0):
    """`coeffs` with about a third of its details replaced by NaN, and masked."""
    rng, vector = np.random.default_rng(seed), coeffs.features is not None
    mask = [rng.random(level.shape[: level.ndim - vector]) < 0.7 for level in coeffs.details]
    details = [
        np.where(m[..., None] if vector else m, level, np.nan)
        for m, level in zip(mask, coeffs.details, strict=True)
    ]
    return replace(coeffs, details=details, mask=mask)


def make_tree_params(levels=3, states=2, means=False, seed=0):
    """A random model from `tree_params`."""
    rng = np.random.default_rng(seed)
    return hmt.tree_params(
        _draw_distributions(rng, (states,)),
        _draw_distributions(rng, (levels - 1, states, states)),
        np.geomspace(1, 9, states) * rng.uniform(0.7, 1.4, (levels, states)),
        rng.normal(size=(levels, states)) / 2 if means else None,
    )


def make_params(coeffs, seed=0, **options):
    """A random model with the structure that `init` gives; all rows differ."""
    rng, shapes = np.random.default_rng(seed), jax.eval_shape(lambda: hmt.init(coeffs, **options))

    def draw_emission(old):
        fields = {name: rng.uniform(0.7, 1.4, v.shape) for name, v in old._asdict().items() if v is not None}
        for name, values in fields.items():
            if name == "covariances":
                factor = rng.normal(size=values.shape)
                fields[name] = factor @ factor.mT + np.eye(values.shape[-1])
            elif name == "means":
                fields[name] = rng.normal(size=values.shape) / 2
            else:
                fields[name] = values * (5 if name == "dof" else np.geomspace(1, 9, values.shape[-1]))
        return type(old)(**fields)

    transitions = _draw_distributions(rng, shapes.transitions.shape)
    if shapes.structure.model == "independent":
        transitions[:] = transitions[..., :1, :]
    scaling = shapes.scaling and hmt.Scaling(
        _draw_distributions(rng, shapes.scaling.initial.shape), draw_emission(shapes.scaling.emission)
    )
    params = hmt.Params(
        _draw_distributions(rng, shapes.initial.shape),
        transitions,
        draw_emission(shapes.emission),
        shapes.structure,
        scaling,
    )
    params = jax.tree.map(lambda leaf: leaf.astype(coeffs.details[0].dtype), params)
    if shapes.labels is None:
        return params
    labels = zip(options["tying"], shapes.labels, strict=True)
    return replace(params, labels=tuple(np.broadcast_to(np.int32(v), like.shape) for v, like in labels))


def stack_trees(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def get_member(trees, index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], trees)


def count_primitives(jaxpr):
    """The number of equations of each primitive, including those of nested jaxprs."""
    return sum(map(count_primitives, subjaxprs(jaxpr)), Counter(eqn.primitive.name for eqn in jaxpr.eqns))


def assert_close(actual, expected, tol=1e-10, atol=None):
    """Equal shapes and values, leaf by leaf. NaN equals nothing."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tol, atol=tol if atol is None else atol, equal_nan=False)


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(*(map(np.asarray, jax.tree.leaves(each)) for each in (actual, expected)), strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def assert_increases_monotonically(history, tol=1e-12):
    history = np.asarray(history)
    assert np.diff(history).min() >= -tol * abs(history).max()
    assert history[-1] > history[0]


def assert_inference_is_exact(params, coeffs, solve=reference.solve_by_enumeration, tol=1e-10):
    """Likelihood, posteriors, pairs and Viterbi."""
    reference_model = reference.Model(params, coeffs)
    solution, batch = solve(reference_model.forest), coeffs.details[0].shape[: reference_model.batch_rank]

    def flatten_nodes(result, event_rank):
        extra = () if result.scaling is None else (result.scaling,)
        return reference.flatten_levels((*result.states, *extra), reference_model.batch_rank, event_rank)

    posterior, path = hmt.posterior(params, coeffs, pairs=True), hmt.viterbi(params, coeffs)
    assert_close(hmt.log_likelihood(params, coeffs), solution.log_likelihood.reshape(batch), tol)
    assert_close(posterior.log_likelihood, solution.log_likelihood.reshape(batch), tol)
    assert_close(flatten_nodes(posterior, 1), solution.states, tol)
    if posterior.pairs:
        child_pairs = solution.pairs[:, np.flatnonzero(~reference_model.is_root)]
        assert_close(
            reference.flatten_levels(posterior.pairs, reference_model.batch_rank, 2), child_pairs, tol
        )
    assert_close(path.log_probability, solution.max_log_joint.reshape(batch), tol)
    assert_close(
        reference.compute_joint_log_probability(reference_model.forest, flatten_nodes(path, 0)),
        solution.max_log_joint,
        tol,
    )


def assert_em_step_is_exact(params, coeffs, solve=reference.solve_by_enumeration, tol=1e-10, weights=None):
    reference_model = reference.Model(params, coeffs)
    solution = solve(reference_model.forest)
    new, total = hmt.em_step(params, coeffs, weights=weights)
    assert_close(new, reference_model.update_params(solution, weights), tol)
    assert_close(total, (solution.log_likelihood * (1 if weights is None else np.ravel(weights))).sum(), tol)


def assert_derivatives_are_exact(function, point, tol=1e-6):
    """Forward and reverse derivatives of a scalar function, against central differences."""
    rng, step = np.random.default_rng(0), 1e-6
    jvp, grad = _jit_derivatives(function)
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, point))
    gradient = jax.tree.leaves(grad(structure.unflatten(leaves)))

    def evaluate_at(distance, direction):
        shifted = [v + distance * d for v, d in zip(leaves, direction, strict=True)]
        return jax.device_get(jvp(structure.unflatten(shifted), structure.unflatten(direction)))

    for index, leaf in enumerate(leaves):
        direction = [rng.normal(size=v.shape) * (v is leaf) * np.clip(abs(v), 0, 1e3) for v in leaves]
        slope = (evaluate_at(step, direction)[0] - evaluate_at(-step, direction)[0]) / (2 * step)
        assert_close(evaluate_at(0, direction)[1], slope, tol)
        assert_close(np.vdot(gradient[index], direction[index]), slope, tol)


@cache
def _jit_derivatives(function):
    jvp = jax.jit(lambda point, direction: jax.jvp(function, (point,), (direction,)))
    return jvp, jax.jit(jax.grad(function))


def _draw_distributions(rng, shape):
    weights = rng.uniform(1, 3, shape)
    return weights / weights.sum(-1, keepdims=True)
