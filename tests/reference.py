"""The reference implementation: plain float64 NumPy on a flat list of nodes.

Nothing here calls the library. `solve_by_enumeration` sums over every assignment of states;
`solve_by_recursion` is the textbook recursion on logarithms, for sizes beyond that.
"""

from dataclasses import replace
from math import lgamma, prod
from typing import NamedTuple

import numpy as np


class Forest(NamedTuple):
    parent: np.ndarray  # (nodes,), -1 at a root
    log_transitions: np.ndarray  # (batch or 1, nodes, parent state, state), with equal rows at a root
    log_evidence: np.ndarray  # (batch, nodes, state)


class Solution(NamedTuple):
    log_likelihood: np.ndarray
    states: np.ndarray
    pairs: np.ndarray
    max_log_joint: np.ndarray


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, float))


def flatten_levels(levels, batch_rank=1, event_rank=0):
    """Levels as one array `(batch, nodes, *event)`, in the order of levels, bands and space."""
    levels = [np.asarray(level) for level in levels]
    batch, event = levels[0].shape[:batch_rank], levels[0].shape[levels[0].ndim - event_rank :]
    return np.concatenate([level.reshape(prod(batch), -1, *event) for level in levels], axis=1)


def compute_parent_indices(shapes, ndim, chain=False):
    """Each node's parent, for levels whose last `ndim` axes are space."""
    parent_levels, start, coarser_indices = [], 0, None
    for shape in shapes:
        index = start + np.arange(prod(shape)).reshape(shape)
        position = np.indices(shape)
        if chain:
            parent_levels.append(np.where(position[-1] == 0, -1, index - 1))
        elif coarser_indices is None:
            parent_levels.append(np.full(shape, -1))
        else:
            parent_levels.append(coarser_indices[(*position[:-ndim], *position[-ndim:] // 2)])
        start, coarser_indices = start + index.size, index
    return np.concatenate([level.ravel() for level in parent_levels])


def compute_joint_log_probability(forest, states):
    """The log-probability of the data together with `states`, which is `(batch, nodes)`."""
    batch, nodes = np.indices(states.shape)
    transitions = forest.log_transitions[
        batch % len(forest.log_transitions), nodes, states[:, forest.parent], states
    ]
    return (transitions + forest.log_evidence[batch, nodes, states]).sum(1)


def solve_by_enumeration(forest):
    batch, _, state_count = forest.log_evidence.shape
    total, max_log_joint, pairs = (
        np.zeros(batch),
        np.zeros(batch),
        np.zeros((*forest.log_evidence.shape, state_count)),
    )
    _, roots = _find_depths_and_roots(forest.parent)
    for root in np.unique(roots):
        nodes = np.flatnonzero(roots == root)
        state = dict(zip(nodes, np.indices((state_count,) * len(nodes)).reshape(len(nodes), -1), strict=True))
        state[-1] = np.zeros_like(state[root])
        scores = sum(
            forest.log_transitions[:, i, state[forest.parent[i]], state[i]]
            + forest.log_evidence[:, i, state[i]]
            for i in nodes
        )
        total, max_log_joint = total + _logsumexp(scores, 1), max_log_joint + scores.max(1)
        weights = np.exp(scores - _logsumexp(scores, 1)[:, None])
        for i in nodes:
            one_hot_pairs = np.eye(state_count**2)[state[forest.parent[i]] * state_count + state[i]]
            pairs[:, i] = (weights @ one_hot_pairs).reshape(batch, state_count, state_count)
    return Solution(total, pairs.sum(2), pairs, max_log_joint)


def solve_by_recursion(forest):
    depth, _ = _find_depths_and_roots(forest.parent)
    nodes_by_depth = np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1])

    def sweep_upward(combine):
        beliefs, messages = forest.log_evidence.copy(), np.zeros_like(forest.log_evidence)
        for nodes in nodes_by_depth[::-1]:
            messages[:, nodes] = combine(forest.log_transitions[:, nodes] + beliefs[:, nodes, None], -1)
            if nodes is not nodes_by_depth[0]:
                np.add.at(beliefs, (slice(None), forest.parent[nodes]), messages[:, nodes])
        return beliefs, messages, messages[:, nodes_by_depth[0], 0].sum(1)

    beliefs, messages, total = sweep_upward(_logsumexp)
    pairs = np.exp(forest.log_transitions + beliefs[:, :, None] - _zero_nonfinite(messages)[..., None])
    pairs[:, nodes_by_depth[0], 1:] = 0
    for nodes in nodes_by_depth[1:]:
        pairs[:, nodes] *= pairs[:, forest.parent[nodes]].sum(2)[..., None]
    return Solution(total, pairs.sum(2), pairs, sweep_upward(np.max)[2])


class Model:
    """The forest that `params` defines on `coeffs`. Any scaling coefficients follow the details."""

    def __init__(self, params, coeffs):
        self.params, structure = params, params.structure
        is_vector = coeffs.features is not None
        self.batch_rank = batch_rank = coeffs.details[0].ndim - coeffs.ndim - 1 - is_vector
        shapes = [level.shape[batch_rank : level.ndim - is_vector] for level in coeffs.details]
        self.values = flatten_levels(coeffs.details, batch_rank, is_vector).astype(float)
        self.observed = (
            np.ones(self.values.shape[:2], bool)
            if coeffs.mask is None
            else flatten_levels(coeffs.mask, batch_rank)
        )
        self.values[~self.observed] = 0
        self.rows = np.concatenate([rows.ravel() for rows in _compute_rows(params, shapes)])
        parent = compute_parent_indices(shapes, coeffs.ndim, chain=structure.model == "chain")
        self.is_root, state_count = parent < 0, params.initial.shape[-1]
        # A scale-tied tree has no transitions at its coarsest level.
        has_stacked_levels = structure.tying == "scale" and structure.model != "chain"
        self.transition_rows = self.rows - has_stacked_levels * (structure.bands or 1)

        transitions = np.zeros((len(parent), state_count, state_count))
        initial = np.reshape(
            params.initial, (-1, state_count if structure.scaling == "parent" else 1, state_count)
        )
        transitions[self.is_root] = initial[self.rows[self.is_root]]
        transitions[~self.is_root] = np.asarray(params.transitions).reshape(-1, state_count, state_count)[
            self.transition_rows[~self.is_root]
        ]
        row_rank = 1 if structure.classes or structure.bands is None else 2
        node_fields = [
            None if leaf is None else np.asarray(leaf, float).reshape(-1, *leaf.shape[row_rank:])[self.rows]
            for leaf in params.emission
        ]
        evidence = compute_log_density(type(params.emission)(*node_fields), self.values[:, :, None])
        evidence *= self.observed[..., None]
        if structure.scaling:
            self.approx = flatten_levels([coeffs.approx], batch_rank, is_vector).astype(float)
            position_count = self.approx.shape[1]
            if structure.scaling == "parent":
                parent[self.is_root] = len(parent) + np.arange(self.is_root.sum()) % position_count
            parent = np.append(parent, np.full(position_count, -1))
            transitions = np.concatenate(
                [
                    transitions,
                    np.broadcast_to(params.scaling.initial, (position_count, state_count, state_count)),
                ]
            )
            evidence = np.hstack(
                [evidence, compute_log_density(params.scaling.emission, self.approx[:, :, None])]
            )
        self.forest = Forest(parent, log(transitions)[None], evidence)

    def compute_em_update(self, solution, weights=None):
        """Equations 26 to 33 for Gaussians: `initial`, `transitions`, then the emission's two fields."""
        params, nodes = self.params, len(self.rows)
        weights = np.ones(len(self.values)) if weights is None else np.ravel(weights)
        pairs = np.einsum("b,bnkm->nkm", weights, solution.pairs[:, :nodes])

        def estimate_distributions(old, rows, counts):
            totals = np.zeros((old.size // prod(counts.shape[1:]), *counts.shape[1:]))
            np.add.at(totals, rows, counts)
            totals = totals.reshape(old.shape)
            return _divide_or(totals, totals.sum(-1, keepdims=True), old)

        root_pairs, child_pairs = pairs[self.is_root], pairs[~self.is_root]
        if params.structure.scaling != "parent":
            root_pairs = root_pairs.sum(1)
        if params.structure.model == "independent":
            child_pairs = np.broadcast_to(child_pairs.sum(1, keepdims=True), child_pairs.shape)
        responsibilities = weights[:, None, None] * solution.states[:, :nodes] * self.observed[..., None]
        return (
            estimate_distributions(params.initial, self.rows[self.is_root], root_pairs),
            estimate_distributions(params.transitions, self.transition_rows[~self.is_root], child_pairs),
            *update_gaussians(params.emission, self.rows, responsibilities, self.values),
        )

    def update_params(self, solution, weights=None):
        """`params` after one EM step. `weights` do not apply to a model of the scaling coefficients."""
        initial, transitions, *fields = self.compute_em_update(solution, weights)
        scaling = self.params.scaling
        if scaling is not None:
            responsibilities = solution.states[:, len(self.rows) :]
            moments = update_gaussians(
                scaling.emission, [0] * responsibilities.shape[1], responsibilities, self.approx
            )
            scaling = type(scaling)(responsibilities.mean((0, 1)), type(scaling.emission)(*moments))
        emission = type(self.params.emission)(*fields)
        return replace(
            self.params, initial=initial, transitions=transitions, emission=emission, scaling=scaling
        )


def update_gaussians(old, rows, responsibilities, values):
    """The weighted (co)variances and means of each row."""
    values = np.atleast_3d(values)[:, :, None]
    state_count, size = responsibilities.shape[-1], values.shape[-1]
    covariances = np.reshape(np.asarray(old[0]), (-1, state_count, size, size))

    def average(terms, fallback):
        sums, counts = np.zeros(fallback.shape), np.zeros(fallback.shape[:2])
        np.add.at(sums, rows, np.einsum("bnm,bnm...->nm...", responsibilities, terms))
        np.add.at(counts, rows, responsibilities.sum(0))
        return _divide_or(sums, np.expand_dims(counts, tuple(range(2, sums.ndim))), fallback)

    means = np.zeros(covariances.shape[:3])
    if old.means is not None:
        means = average(values, np.asarray(old.means).reshape(means.shape))
    centred = values - means[rows]
    covariances = average(centred[..., None] * centred[..., None, :], covariances)
    return covariances.reshape(old[0].shape), None if old.means is None else means.reshape(old.means.shape)


def compute_log_density(emission, w):
    fields = {name: np.asarray(v, float) for name, v in emission._asdict().items() if v is not None}
    w = w - fields.get("means", 0)
    if "covariances" in fields:
        distance = (w * (np.linalg.inv(fields["covariances"]) @ w[..., None])[..., 0]).sum(-1)
        return -(distance + np.linalg.slogdet(2 * np.pi * fields["covariances"])[1]) / 2
    if "scales" in fields:  # Laplace
        return -abs(w) / fields["scales"] - np.log(2 * fields["scales"])
    variances = fields["variances"]
    if "dof" not in fields:
        return -(w**2 / variances + np.log(2 * np.pi * variances)) / 2
    dof, log_gamma = fields["dof"], np.vectorize(lgamma)
    constant = log_gamma((dof + 1) / 2) - log_gamma(dof / 2) - np.log(np.pi * dof * variances) / 2
    return constant - (dof + 1) / 2 * np.log1p(w**2 / (dof * variances))


def _compute_rows(params, shapes):
    structure, start = params.structure, 0
    for level, shape in enumerate(shapes):
        band, *position = np.indices(shape)
        if structure.tying == "labels":
            yield np.asarray(params.labels[level])
        elif structure.tying == "scale":
            yield np.full(shape, level) if structure.bands is None else level * structure.bands + band
        else:
            period = shape[1:] if structure.tying == "none" else (2**level,) * len(position)
            yield start + np.ravel_multi_index((band, *position), (shape[0], *period), mode="wrap")
            start += shape[0] * prod(period)


def _find_depths_and_roots(parent):
    """Each node's distance from its root, and that root."""
    depth, ancestor = (parent >= 0).astype(int), np.where(parent < 0, np.arange(len(parent)), parent)
    while (ancestor != ancestor[ancestor]).any():
        depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
    return depth, ancestor


def _divide_or(sums, counts, fallback):
    return np.where(counts > 0, sums / np.where(counts > 0, counts, 1), fallback)


def _zero_nonfinite(values):
    return np.where(np.isfinite(values), values, 0)


def _logsumexp(values, axis):
    maximum = _zero_nonfinite(values.max(axis, keepdims=True))
    return log(np.exp(values - maximum).sum(axis)) + maximum.squeeze(axis)
