"""Biorthogonal wavelets, the caller's own filters, and complex samples."""

import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from jaxhmt.wavelets.filters import as_filter_bank
from tests.cases import assert_close, make_params, randn, x64

CDF_97 = pywt.Wavelet("bior4.4")


def test_every_wavelet_of_pywavelets_but_dmey_is_accepted():
    for name in set(pywt.wavelist(kind="discrete")) - {"dmey"}:
        assert as_filter_bank(name).is_orthonormal == (pywt.Wavelet(name).orthogonal or name.endswith("1.1"))


@x64
@pytest.mark.parametrize(
    ("wavelet", "name", "shape"),
    [
        ("bior4.4", "bior4.4", (40, 48)),
        ("rbio3.1", "rbio3.1", (32,)),
        (CDF_97, "bior4.4", (64,)),
        (CDF_97.filter_bank, "bior4.4", (64,)),
        (pywt.Wavelet("db2").rec_lo, "db2", (32,)),
    ],
)
def test_complex_transforms_equal_pywavelets_and_invert(wavelet, name, shape):
    x = randn(*shape) + 1j * randn(*shape, seed=1)
    coeffs, expected = hmt.dwt(x, wavelet, 2), pywt.wavedecn(x, name, "periodization", 2)
    assert_close(hmt.to_wavedecn(coeffs), expected)
    assert_close(hmt.idwt(hmt.from_wavedecn(expected, name)), x)
    assert_close(hmt.idwt(coeffs), x)
    undecimated = hmt.swt(x, wavelet, 2)
    assert_close(undecimated.details[-1][:, *(slice(None, None, 2),) * x.ndim], coeffs.details[-1])
    assert_close(hmt.iswt(undecimated), x)


@x64
def test_reverse_derivatives_of_a_biorthogonal_transform_are_its_transpose():
    x = randn(16)
    coeffs = hmt.dwt(x, "bior2.2", 2)
    for function, point in ((lambda v: hmt.dwt(v, "bior2.2", 2), x), (hmt.idwt, coeffs)):
        result, transpose = jax.vjp(function, point)
        products = jax.tree.leaves(jax.tree.map(np.vdot, transpose(result)[0], point))
        assert_close(sum(products), sum(np.vdot(leaf, leaf) for leaf in jax.tree.leaves(result)))


@x64
@pytest.mark.parametrize(("transform", "tying"), [(hmt.dwt, "scale"), (hmt.swt, "scale"), (hmt.dwt, "none")])
def test_shrink_uses_the_noise_variance_of_each_band(transform, tying):
    impulses = transform(np.eye(128).reshape(128, 8, 16), "rbio3.1", 2, ndim=2)
    coeffs = jax.tree.map(lambda leaf: leaf[37], impulses)
    params = make_params(coeffs, states=1, tying=tying)
    params = hmt.Params(
        *params.probabilities, hmt.Gaussian(np.full_like(params.emission.variances, 3)), params.structure
    )
    expected = [
        w * 3 / (3 + 4 * (v**2).sum(0)) for w, v in zip(coeffs.details, impulses.details, strict=True)
    ]
    assert_close(hmt.shrink(params, coeffs, 2.0).details, expected)


def test_fit_subtracts_the_noise_variance_of_each_band():
    coeffs = hmt.dwt(randn(200, 256), "rbio3.1", 3, ndim=1)
    fitted = hmt.fit(hmt.init(coeffs, states=1), coeffs, noise_variance=0.5, max_steps=2).params
    assert_close(fitted.emission.variances.ravel(), np.array([v.var() / 2 for v in coeffs.details]), 0.06)


def test_one_sigma_for_bands_that_are_tied_is_rejected():
    with pytest.raises(ValueError, match="ties bands together"):
        hmt.shrink(hmt.tree_params([1], [], [[1]]), hmt.dwt(np.ones((8, 8)), "bior2.2", 1), 1.0)
