import jax
import numpy as np
import pytest

from jaxhmt.recognition import ridge
from jaxhmt.recognition.features import FeatureGroups


@pytest.mark.parametrize("group_size", [2, 9], ids=["more examples", "more features"])
def test_held_out_scores_equal_refitting_without_each_example(group_size, monkeypatch):
    monkeypatch.setattr(ridge, "GROUP_WEIGHTS", [FeatureGroups(1, 1, 1, 1, 1)])
    monkeypatch.setattr(ridge, "PENALTIES", [0.3])
    labels = np.repeat([0, 1, 2], [3, 7, 10])
    groups = FeatureGroups(*np.random.default_rng(0).normal(size=(5, 20, group_size)).astype(np.float32))
    one_hot, weights = np.eye(3, dtype=np.float32)[labels], 20 / 3 / np.bincount(labels)[labels]
    readout, held_out_scores = jax.jit(ridge.fit_readout)(groups, one_hot)

    design = np.c_[(np.hstack(groups) - np.array(readout.centre)) / np.array(readout.scale), np.ones(20)]
    penalty = np.diag([0.3 * 5 * group_size] * 5 * group_size + [0])

    def compute_scores(weights):
        return design @ np.linalg.solve(design.T * weights @ design + penalty, design.T * weights @ one_hot)

    scores = jax.jit(ridge.apply_readout)(readout, groups)
    np.testing.assert_allclose(scores, compute_scores(weights), atol=1e-4)
    expected = [compute_scores(weights * (np.arange(20) != index))[index] for index in range(20)]
    np.testing.assert_allclose(held_out_scores, expected, atol=1e-4)
