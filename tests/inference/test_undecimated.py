"""One sweep over `swt` coefficients against explicit cycle spinning."""

from itertools import product

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64


@pytest.mark.parametrize(
    ("shape", "levels", "options"),
    [
        ((32,), 4, {"means": True}),
        ((4, 8), 2, {"states": 4}),
        ((4, 4, 8), 2, {"model": "independent"}),
        ((12,), 2, {"states": 3, "scaling": "parent"}),
        ((6,), 1, {}),
    ],
)
def test_equals_cycle_spinning(shape, levels, options):
    x, ndim = 2 * cases.randn(*shape), len(shape)
    axes, shifts = tuple(range(1, 1 + ndim)), list(product(range(2**levels), repeat=ndim))
    shifted_coeffs = hmt.dwt(
        [np.roll(x, np.negative(shift), range(ndim)) for shift in shifts], "db2", levels, ndim=ndim
    )
    coeffs, params = hmt.swt(x, "db2", levels), cases.make_params(shifted_coeffs, **options)
    reference_model = reference.Model(params, shifted_coeffs)
    solution, posterior = reference.solve_by_recursion(reference_model.forest), hmt.posterior(params, coeffs)
    assert_close(posterior.log_likelihood, solution.log_likelihood.mean())

    start = 0
    for level, like in enumerate(shifted_coeffs.details):
        states = solution.states[:, start : start + like.size // len(shifts)].reshape(*like.shape, -1)
        step, total, start = 2 ** (levels - level), 0, start + like.size // len(shifts)
        for shift, shift_states in zip(shifts, states, strict=True):
            upsampled = np.zeros(posterior.states[level].shape)
            upsampled[(slice(None), *[slice(None, None, step)] * ndim)] = shift_states
            total += np.roll(upsampled, shift, axes)
        assert_close(posterior.states[level], total * step**ndim / len(shifts))

    new, total = hmt.em_step(params, coeffs)
    assert_close(new, reference_model.update_params(solution))
    assert_close(total, solution.log_likelihood.mean())
    if params.scaling:
        assert_close(hmt.held_out_score(params, coeffs), solution.log_likelihood.mean() / x.size)


def test_decimated_only_operations_reject_swt_coefficients():
    coeffs = hmt.Pyramid([np.ones((1, 8))] * 3, ndim=1, decimated=False)
    for call in (
        lambda: hmt.viterbi(cases.make_tree_params(), coeffs),
        lambda: hmt.sample(jax.random.key(0), cases.make_tree_params(), coeffs),
        lambda: hmt.init(coeffs, model="chain"),
        lambda: hmt.init(coeffs, tying="none"),
    ):
        with pytest.raises(ValueError, match="use dwt"):
            call()
