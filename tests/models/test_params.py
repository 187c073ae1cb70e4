from dataclasses import replace

import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases

pytestmark = cases.x64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": [0.5, 0.6]}, "initial must hold probabilities"),
        ({"initial": [1.5, -0.5]}, "initial must hold probabilities"),
        ({"initial": [0.5, 0.25, 0.25]}, "has shape"),
        ({"transitions": [[[0.9, 0.2], [0.1, 0.8]]]}, "transitions must hold probabilities"),
        ({"transitions": [np.eye(2)] * 2}, "transitions has shape"),
        ({"variances": [1, 2]}, "variances must have shape"),
        ({"variances": [[1, 2], [1, -2]]}, "variances cannot be negative"),
        ({"means": [0, 0]}, "means has shape"),
    ],
)
def test_tree_params_rejects_invalid_arguments(changes, message):
    arguments = {"initial": [0.5, 0.5], "transitions": [np.eye(2)], "variances": [[1, 2], [1, 2]]}
    with pytest.raises(ValueError, match=message):
        hmt.tree_params(**arguments | changes)


@pytest.mark.parametrize(
    ("options", "coeffs", "message"),
    [
        ({}, cases.make_pyramid((2, 2)), "model has ndim=1, but coeffs has ndim=2"),
        ({}, cases.make_pyramid(levels=4), "model has levels=3, but coeffs has levels=4"),
        ({}, cases.make_pyramid(bands=3), "model has bands=1, but coeffs has bands=3"),
        ({}, cases.make_pyramid(features=2), "features"),
        ({"tying": "none"}, cases.make_pyramid((4,)), "coarsest size"),
        ({"scaling": "mixture"}, replace(cases.make_pyramid(), approx=None), "approx is None"),
        (
            {"scaling": "mixture"},
            replace(cases.make_pyramid(), approx=np.full((3, 2), np.nan)),
            "approx must be",
        ),
        ({}, [cases.make_pyramid(), cases.make_pyramid((3,))], "one Pyramid.*pad short ones and mask"),
        ({}, np.zeros(16), "one Pyramid"),
    ],
)
def test_incompatible_coefficients_are_rejected(options, coeffs, message):
    params = cases.make_params(cases.make_pyramid(), **options)
    for function in (hmt.log_likelihood, hmt.fit):
        with pytest.raises(ValueError, match=message):
            function(params, coeffs)


def test_invalid_params_are_rejected():
    params = cases.make_tree_params()
    for invalid_params, message in (
        (cases.make_pyramid(), "must be Params"),
        (cases.stack_trees([params, params]), "use jax.vmap"),
        (replace(params, emission=tuple(params.emission)), "register_emission"),
    ):
        with pytest.raises(ValueError, match=message):
            hmt.log_likelihood(invalid_params, cases.make_pyramid())
