from dataclasses import replace

import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests import cases


@pytest.mark.parametrize(("shape", "ndim"), [((16,), 1), ((3, 8, 16), 2), ((4, 4, 8), 3)])
def test_wavedecn_lists_match_dwt_and_round_trip(shape, ndim):
    x, axes = cases.randn(*shape).astype(np.float32), range(-ndim, 0)
    coeffs = hmt.from_wavedecn(pywt.wavedecn(x, "haar", "periodization", 2, axes), "haar")
    cases.assert_close(coeffs, hmt.dwt(x, "haar", 2, ndim=ndim), 1e-5)
    np.testing.assert_allclose(
        pywt.waverecn(hmt.to_wavedecn(coeffs), "haar", "periodization", axes), x, atol=1e-5
    )


def test_other_lists_and_pyramids_are_rejected():
    x = cases.randn(64)
    with pytest.raises(ValueError, match="periodization"):
        hmt.from_wavedecn(pywt.wavedecn(x, "db2", "symmetric", 2))
    with pytest.raises(ValueError, match="in place of wavedec"):
        hmt.from_wavedecn(pywt.wavedec(x, "db2", "periodization", 2))
    coeffs = hmt.from_wavedecn(pywt.wavedecn(x, "db2", "periodization", 2))
    with pytest.raises(ValueError, match="with approx"):
        hmt.to_wavedecn(replace(coeffs, approx=None))
    with pytest.raises(ValueError, match="mask"):
        hmt.to_wavedecn(replace(coeffs, mask=[True, False]))


@pytest.mark.parametrize("mode", ["symmetric", "zero", "periodic", "reflect"])
@pytest.mark.parametrize("shape", [(64,), (33,), (16, 21)])
def test_one_level_of_another_mode_is_rejected(mode, shape):
    x = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ValueError, match=f"mode='{mode}'"):
        hmt.from_wavedecn(pywt.wavedecn(x, "db2", mode, 1), "db2")
    assert hmt.from_wavedecn(pywt.wavedecn(x, "db2", "periodization", 1), "db2").ndim == len(shape)


def test_explicit_mode_accepts_one_level_with_constant_borders():
    coeffs = pywt.wavedecn(np.pad(np.arange(16.0) ** 2, 8), "db2", "periodization", 1)
    np.testing.assert_allclose(hmt.from_wavedecn(coeffs, "db2", mode="periodization").approx, coeffs[0], 1e-6)
