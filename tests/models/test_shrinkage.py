from dataclasses import replace

import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import randn

pytestmark = cases.x64


@pytest.mark.parametrize(("states", "means"), [(2, False), (4, True)])
def test_shrink_equals_equation_11_with_a_mask(states, means):
    params, coeffs = (
        cases.make_tree_params(2, states, means),
        cases.mask_randomly(cases.make_pyramid(levels=2)),
    )
    variances = np.asarray(params.emission.variances)
    state_means = np.asarray(params.emission.means) if means else 0 * variances
    noisy = replace(params, emission=params.emission._replace(variances=variances + 0.49))
    posteriors = np.split(
        reference.solve_by_enumeration(reference.Model(noisy, coeffs).forest).states[:, None], [2], 2
    )
    shrunk = hmt.shrink(params, coeffs, 0.7)
    for level, (v, mean) in enumerate(zip(variances, state_means, strict=True)):
        w, is_observed = (np.asarray(part[level])[..., None] for part in (coeffs.details, coeffs.mask))
        estimates = mean + np.where(is_observed, v / (v + 0.49) * (w - mean), 0)
        cases.assert_close(shrunk.details[level], (posteriors[level] * estimates).sum(-1))


def test_undecimated_shrinkage_is_cycle_spinning():
    params, x = cases.make_tree_params(2), 3 * randn(16)
    shifted_estimates = [
        np.roll(hmt.idwt(hmt.shrink(params, hmt.dwt(np.roll(x, -s), "db2", 2), 1.0)), s) for s in range(4)
    ]
    cases.assert_close(hmt.iswt(hmt.shrink(params, hmt.swt(x, "db2", 2), 1.0)), np.mean(shifted_estimates, 0))


def test_derivatives_in_every_argument():
    params, coeffs = cases.make_tree_params(2), cases.make_pyramid(levels=2)

    def compute_loss(point):
        variances, details, sigma = point
        model = replace(params, emission=hmt.Gaussian(variances))
        return sum((v**2).sum() for v in hmt.shrink(model, replace(coeffs, details=details), sigma).details)

    cases.assert_derivatives_are_exact(
        compute_loss, (params.emission.variances, coeffs.details, np.array(0.7))
    )


@pytest.mark.parametrize("sigma", [-1, np.nan, np.ones(5)])
def test_invalid_sigma_is_rejected(sigma):
    with pytest.raises(ValueError, match="sigma"):
        hmt.shrink(cases.make_tree_params(), cases.make_pyramid(), sigma)
