import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt
from tests.cases import randn


@pytest.mark.parametrize("name", ["Blocks", "Doppler", "HiSine", "LinChirp"])
def test_the_signal_does_not_bias_the_estimate(name):
    x = pywt.data.demo_signal(name, 2048)
    sigmas = np.array([[0.5], [1], [300]])
    np.testing.assert_allclose(
        hmt.estimate_noise(7 * x / x.std() + sigmas * randn(3, 2048), ndim=1), sigmas[:, 0], rtol=0.1
    )


def test_a_constant_border_is_ignored():
    x = pywt.data.ascent()[:128, :128] + 20 * randn(128, 128)
    x[:, :80] = 255
    np.testing.assert_allclose(hmt.estimate_noise(x), 20, rtol=0.08)


def test_each_channel_of_a_volume_has_its_own_level():
    x = randn(16, 16, 16, 2) * [1, 50]
    np.testing.assert_allclose(hmt.estimate_noise(x, channel_axis=-1), [1, 50], rtol=0.06)


def test_coarse_quantization_is_not_treated_as_a_constant_region():
    x = np.round(0.7 * randn(3, 2048))
    np.testing.assert_allclose(hmt.estimate_noise(x.astype(np.int16), ndim=1), x.std(1), rtol=0.08)


def test_gaps_are_excluded_and_infinity_gives_nan():
    x = (100 + randn(2, 2048)).astype(np.float32)
    x[0, ::9], x[1, 3] = np.nan, np.inf
    with pytest.raises(ValueError, match="infinite"):
        hmt.estimate_noise(x, ndim=1)
    np.testing.assert_allclose(jax.vmap(hmt.estimate_noise)(x), [1, np.nan], rtol=0.08)
