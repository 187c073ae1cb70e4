from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases
from tests.cases import assert_close

pytestmark = cases.x64


@pytest.mark.parametrize("features", [None, 2])
def test_init_is_equivariant_to_shift_and_scale(features):
    coeffs = cases.mask_randomly(cases.make_pyramid(levels=2, batch=(20,), features=features))
    start = hmt.init(coeffs, states=3, means=True)
    rescaled = hmt.init(
        replace(coeffs, details=[1e-9 * (w + 5) for w in coeffs.details]), states=3, means=True
    )
    assert_close(
        rescaled.emission, (1e-18 * start.emission[0], 1e-9 * (start.emission.means + 5)), 1e-8, atol=0
    )


def test_states_bracket_each_rows_mean_square():
    coeffs = cases.make_pyramid(levels=2, batch=(20,), bands=2)
    coeffs = replace(coeffs, details=[w * [[1], [30]] * 10**level for level, w in enumerate(coeffs.details)])
    small, large = np.moveaxis(hmt.init(coeffs).emission.variances, -1, 0)
    energy = np.array([np.mean(w**2, (0, 2)) for w in coeffs.details])
    assert ((energy / 10 < small) & (small < energy) & (energy < large) & (large < 10 * energy)).all()


def test_key_gives_a_reproducible_random_initialization():
    first, repeated, other = (
        hmt.init(cases.make_pyramid(levels=1, batch=(40,)), key=jax.random.key(seed)) for seed in (0, 0, 1)
    )
    cases.assert_identical(first, repeated)
    assert (first.emission.variances != other.emission.variances).all()


def test_traced_labels_require_classes_and_give_nan_out_of_range():
    coeffs, labels = cases.make_pyramid(levels=2), [np.array([0, 1]), np.array([1, 1, 0, 2])]
    with pytest.raises(ValueError, match="classes="):
        jax.jit(lambda labels: hmt.init(coeffs, tying=labels))(labels)
    score = jax.jit(lambda labels: hmt.log_likelihood(hmt.init(coeffs, tying=labels, classes=3), coeffs))
    assert_close(score(labels), hmt.log_likelihood(hmt.init(coeffs, tying=labels), coeffs))
    for invalid_labels in ([np.array([0, 3]), labels[1]], [labels[0], np.array([1, -1, 0, 2])]):
        assert np.isnan(score(invalid_labels)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 0}, "states must be"),
        ({"model": "forest"}, "model must be one of 'tree', 'independent', 'chain'"),
        ({"tying": "level"}, "tying must be one of"),
        ({"tying": [0, 1]}, "list of 3 integer arrays"),
        ({"tying": [0, 1, 0.5]}, "must be integers"),
        ({"tying": [0, 1, -1]}, "from 0 to 1"),
        ({"tying": [0, 1, 2], "classes": 2}, "from 0 to 1"),
        ({"tying": [0, 1, 10**6]}, "without gaps"),
        ({"tying": [0, 1, np.zeros(3, int)]}, r"tying\[2\] has shape"),
        ({"classes": 2}, "no use with tying='scale'"),
        ({"means": np.zeros((3, 2))}, "means must be True or False"),
        ({"emission": "laplace"}, "emission must be one of"),
        ({"noise_variance": -1}, "noise_variance must be zero or positive"),
        ({"noise_variance": [[1], [0], [1]]}, "positive in every row"),
        ({"noise_variance": 1, "states": 1}, "at least two states"),
        ({"noise_variance": 1, "means": True}, "means=False"),
        ({"noise_variance": 1, "emission": "student_t"}, "scalar Gaussians"),
        ({"scaling": "parent", "model": "chain"}, "needs model='tree'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        hmt.init(cases.make_pyramid(), **options)


def test_noise_variance_gives_a_sparse_model_of_the_clean_coefficients():
    # Level 0 is noise alone. Level 1 has coefficients of magnitude 100 among zeros.
    details = [2 * cases.randn(20, 1, 2), np.resize([100.0, 0, 0, -100, 0], (20, 1, 4))]
    coeffs, noise_variance = hmt.Pyramid(details, ndim=1), np.array([[4.0], [9.0]])
    start = jax.device_get(hmt.init(coeffs, states=3, noise_variance=noise_variance))
    # With noise, the last state has 36 noise variances, or half the energy-weighted mean square.
    ratios = np.array([[[36]], [[100**2 / 9 / 2]]]) ** np.array([[[0, 0.5, 1]]])
    assert_close(start.emission.variances, noise_variance[..., None] * (ratios - 1), 1e-4, atol=1e-20)
    assert np.isfinite(hmt.log_likelihood(start, coeffs)).all()
    assert_close(start.transitions.sum(-1), np.ones((1, 1, 3)))
    assert start.transitions[0, 0, 0, 0] > max(0.9, start.transitions[0, 0, 2, 2])

    scaled = hmt.Pyramid([1e-9 * level for level in details], ndim=1)
    variances = hmt.init(scaled, states=3, noise_variance=1e-18 * noise_variance).emission.variances
    assert_close(variances, 1e-18 * start.emission.variances, atol=0)


def test_noise_variance_with_a_key_randomizes_only_the_signal_states():
    coeffs = hmt.Pyramid([np.resize([100.0, 0, 0], (20, 1, 2))], ndim=1)
    first, second = (
        np.ravel(hmt.init(coeffs, noise_variance=1, key=jax.random.key(seed)).emission.variances)
        for seed in (0, 1)
    )
    assert 0 < first[0] == second[0] < 1e-20
    assert first[1] != second[1]
