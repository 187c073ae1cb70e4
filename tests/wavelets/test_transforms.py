from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests import cases
from tests.cases import assert_close, randn

pytestmark = cases.x64

TRANSFORMS = pytest.mark.parametrize(("forward", "inverse"), [(hmt.dwt, hmt.idwt), (hmt.swt, hmt.iswt)])


def compute_pywt_dwt(x, wavelet, levels, ndim):
    """Level by level, since `wavedecn` warns of filters longer than the level."""
    details = []
    for _ in range(levels):
        bands = pywt.dwtn(x, wavelet, "periodization", range(-ndim, 0))
        x = bands.pop("a" * ndim)
        details.insert(0, np.stack([bands[key] for key in sorted(bands)], axis=-ndim - 1))
    return details, x


def get_arrays(coeffs):
    return coeffs.details, coeffs.approx


@pytest.mark.parametrize(
    ("shape", "ndim", "wavelet", "levels"),
    [
        ((64,), 1, "haar", 6),
        ((2, 3, 24), 1, "db2", 3),
        ((8,), 1, "sym8", 3),
        ((16,), 1, "coif1", 1),
        ((2, 8, 12), 2, "db3", 2),
        ((2, 4, 8, 12), 3, "db2", 2),
    ],
)
def test_dwt_equals_pywavelets_and_inverts(shape, ndim, wavelet, levels):
    x = randn(*shape)
    coeffs = hmt.dwt(x, wavelet, levels, ndim=ndim)
    assert_close(get_arrays(coeffs), compute_pywt_dwt(x, wavelet, levels, ndim), 1e-12)
    assert_close(hmt.idwt(coeffs), x)


@pytest.mark.parametrize("wavelet", ["db5", "db6", "sym8"])
def test_every_impulse_equals_pywavelets(wavelet):
    assert_close(
        get_arrays(hmt.dwt(np.eye(32), wavelet, 3, ndim=1)),
        compute_pywt_dwt(np.eye(32), wavelet, 3, 1),
        1e-12,
    )


def test_child_atoms_are_centred_on_their_parent():
    atoms = [np.asarray(level)[:, 0] for level in hmt.dwt(np.eye(256), "sym8", 3, ndim=1).details]
    centres = [np.arange(256) @ level**2 for level in atoms]
    for parent, children, spacing in zip(centres[:-1], centres[1:], (8, 4), strict=True):
        middle = len(parent) // 2
        assert abs(children[2 * middle : 2 * middle + 2].mean() - parent[middle]) < spacing / 2


@pytest.mark.parametrize(
    ("shape", "ndim", "wavelet", "levels"),
    [((2, 24), 1, "db2", 3), ((8,), 1, "sym8", 3), ((8, 12), 2, "db3", 2), ((4, 4, 8), 3, "haar", 2)],
)
def test_swt_is_pywavelets_dwt_at_every_shift(shape, ndim, wavelet, levels):
    x, axes = randn(*shape), tuple(range(-ndim, 0))
    coeffs = hmt.swt(x, wavelet, levels, ndim=ndim)
    steps = [2**level for level in range(levels, 0, -1)] + [2**levels]
    for shift in product(range(0, -(2**levels), -1), repeat=ndim):
        subsampled = [
            np.roll(np.asarray(level), shift, axes)[(..., *[slice(None, None, step)] * ndim)]
            for level, step in zip((*coeffs.details, coeffs.approx), steps, strict=True)
        ]
        assert_close(subsampled, compute_pywt_dwt(np.roll(x, shift, axes), wavelet, levels, ndim), 1e-12)
    assert_close(hmt.iswt(coeffs), x)


def test_iswt_of_altered_coefficients_is_the_mean_over_shifts():
    x = randn(2, 24)
    coeffs, estimates = hmt.swt(x, "db2", 3, ndim=1), []
    for shift in range(8):
        details, approx = compute_pywt_dwt(np.roll(x, -shift, -1), "db2", 3, 1)
        levels = [approx, *(np.tanh(level[:, 0]) for level in details)]
        estimates.append(np.roll(pywt.waverec(levels, "db2", "periodization"), shift, -1))
    assert_close(hmt.iswt(replace(coeffs, details=list(map(np.tanh, coeffs.details)))), np.mean(estimates, 0))


@TRANSFORMS
def test_derivatives_and_vmap_follow_from_linearity(forward, inverse):
    x, tangent = randn(2, 4, 8)

    def transform(x):
        return forward(x, "db2", 2)

    def compute_energy(x):
        return jnp.sum(inverse(jax.tree.map(jnp.sin, transform(x))) ** 2)

    assert_close(jax.jvp(transform, (x,), (tangent,))[1], transform(tangent))
    assert_close(
        jax.vmap(transform)(np.stack([x, tangent])), cases.stack_trees([transform(x), transform(tangent)])
    )
    cases.assert_derivatives_are_exact(compute_energy, x)
    round_trip = jax.jit(jax.jacrev(lambda x: inverse(forward(x, "db2", 2))))
    assert_close(round_trip(x[0]), np.eye(8))


@pytest.mark.parametrize(
    ("shape", "wavelet", "levels"), [((64,), "haar", 6), ((3, 64), "db2", 4), ((200, 24), "haar", 3)]
)
def test_default_depth_comes_from_the_space_axes(shape, wavelet, levels):
    assert len(jax.eval_shape(lambda: hmt.dwt(np.zeros(shape), wavelet, ndim=1)).details) == levels


@TRANSFORMS
@pytest.mark.parametrize(
    ("given", "result"),
    [
        (np.float32, np.float32),
        (np.float64, np.float64),
        (np.float16, np.float32),
        (jnp.bfloat16, np.float32),
        (np.uint8, np.float32),
        (np.int16, np.float32),
        (np.int32, np.float64),
        (">f4", np.float32),
    ],
)
def test_round_trip_preserves_values_for_each_dtype(forward, inverse, given, result):
    x = np.array([0, 255, 254, 3])
    reconstructed = inverse(forward(x.astype(given), "haar"))
    assert reconstructed.dtype == result
    assert_close(reconstructed, x, 1e-4)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros(0), {}, "at least 2 samples"),
        (np.zeros(1), {}, "at least 2 samples"),
        (np.zeros(16), {"levels": 0}, "levels must be .* at least 1"),
        (np.zeros(16), {"levels": 2.0}, "levels must be a static integer"),
        (np.zeros(16), {"levels": 5}, "levels must be from 1 to 4"),
        (np.zeros(65), {}, "not divisible"),
        (np.zeros(24), {"levels": 4}, "not divisible"),
        (np.zeros(16), {"ndim": 2}, "ndim must be from 1 to 1"),
        (np.zeros((8, 8, 3)), {}, "colour"),
        (np.zeros((2, 2, 2, 2)), {}, "pass ndim"),
        (["a", "b"], {}, "real numbers"),
        ([np.zeros(100), np.zeros(128), np.zeros(300)], {}, "ragged.*mask"),
        (np.ma.masked_equal([0.0, 1.0], 0), {}, "masked"),
        (np.zeros(16), {"wavelet": [1, 2, 2, 1]}, "not orthonormal or biorthogonal"),
        (np.zeros(16), {"wavelet": [1, 2, 1]}, "even number of taps"),
        (np.zeros(16), {"wavelet": "dmey"}, "not orthonormal"),
        (np.zeros(16), {"wavelet": "daub4"}, "unknown wavelet.*db, sym or coif"),
        (np.zeros(16), {"wavelet": None}, "must be a name"),
    ],
)
def test_invalid_input_is_rejected(x, options, message):
    for transform in (hmt.dwt, hmt.swt):
        with pytest.raises(ValueError, match=message):
            transform(x, **{"wavelet": "haar"} | options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wavelet": None}, "needs coeffs.wavelet"),
        ({"approx": None}, "coeffs.approx"),
        ({"approx": np.zeros(3)}, r"approx has shape \(3,\)"),
        ({"details": []}, "one or more levels"),
        ({"details": [np.zeros((1, 4)), np.zeros((1, 2))]}, "coarse to fine"),
        ({"details": [np.zeros(2), np.zeros(4)]}, "band axis"),
        ({"details": [np.zeros((2, 2))]}, "needs 1 bands"),
        ({"details": [np.zeros((1, 2))], "decimated": False}, "use iswt"),
        ({"mask": [True, True]}, "fill the gaps"),
        ({"mask": [True]}, "list of 2 arrays"),
        ({"mask": [1, 0]}, "must be boolean"),
        ({"mask": [True, np.ones(3, bool)]}, r"mask\[1\] has shape"),
    ],
)
def test_invalid_pyramid_is_rejected(changes, message):
    coeffs = hmt.Pyramid([np.zeros((1, 2)), np.zeros((1, 4))], np.zeros(2), ndim=1, wavelet="haar")
    with pytest.raises(ValueError, match=message):
        hmt.idwt(replace(coeffs, **changes))


def test_pyramid_prints_shapes():
    coeffs = hmt.Pyramid([np.ones((1, 512), np.float32), np.ones((1, 1024), np.float32)], ndim=1)
    assert repr(coeffs).startswith("Pyramid(details=(float32[1, 512], float32[1, 1024]), approx=None, ndim=1")
