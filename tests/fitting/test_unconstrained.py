import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"model": "independent", "states": 3, "tying": [0, 1]}, None),
        ({"emission": "student_t", "means": True}, None),
        ({"scaling": "parent", "means": True}, 3),
    ],
)
def test_unconstrained_maps_invert_and_give_valid_params(options, features):
    coeffs = cases.make_pyramid(levels=2, features=features)
    params = cases.make_params(coeffs, **options)
    unconstrained = hmt.to_unconstrained(params)
    assert_close(hmt.from_unconstrained(unconstrained, params), params)

    random_params = hmt.from_unconstrained(
        jax.tree.map(lambda leaf: cases.randn(*leaf.shape), unconstrained), params
    )
    forest = reference.Model(random_params, coeffs).forest
    assert_close(np.exp(forest.log_transitions).sum(-1), np.ones(forest.log_transitions.shape[:-1]))
    assert np.isfinite(forest.log_evidence).all()
    assert (np.ptp(random_params.transitions, axis=-2).max() == 0) == (
        params.structure.model == "independent"
    )


def test_loss_is_differentiable_with_zero_probabilities():
    params, coeffs = (
        hmt.tree_params([0.4, 0.6], [[[1, 0], [0.3, 0.7]]], [[1, 9], [2, 8]]),
        cases.make_pyramid(levels=2),
    )
    unconstrained = hmt.to_unconstrained(params)
    assert_close(hmt.from_unconstrained(unconstrained, params), params)
    cases.assert_derivatives_are_exact(
        lambda unconstrained: hmt.log_likelihood(hmt.from_unconstrained(unconstrained, params), coeffs).sum(),
        unconstrained,
    )
    with pytest.raises(ValueError, match="must be shaped as"):
        hmt.from_unconstrained(unconstrained, cases.make_tree_params(3))
