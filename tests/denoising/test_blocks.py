"""The statistics that noise estimation rests on, against direct computations and known noise."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxhmt.noise import blocks, variance
from jaxhmt.noise.exclusions import Exclusions, find_constant_samples
from tests.cases import randn


@jax.jit
def measure_finest(x, masked):
    return blocks.select_finest(blocks.measure_blocks(x, Exclusions(masked, masked, masked, 0)), x.shape)


@pytest.mark.parametrize("shape", [(2**15,), (256, 256), (48, 48, 48)])
def test_white_noise_on_a_quadratic_has_its_variance_in_the_high_band(shape):
    trend = 50 * np.square(np.indices(shape).sum(0) / 40) if len(shape) > 1 else np.arange(shape[0]) / 9
    finest = measure_finest(np.float32(trend + 2 * randn(*shape)), np.zeros(shape, bool))
    energy = np.asarray(finest.high_energy)
    np.testing.assert_allclose(energy.mean(), 4, rtol=0.03)
    np.testing.assert_allclose(
        energy.mean() ** 2 / energy.var(), blocks.get_high_band_shape(len(shape)), rtol=0.15
    )


def test_only_blocks_that_touch_a_masked_sample_have_no_weight():
    masked = np.zeros((256, 256), bool)
    masked[17, 40] = True
    weight = measure_finest(np.float32(randn(256, 256)), masked).weight
    np.testing.assert_array_equal(np.argwhere(weight == 0), [[3, 9], [3, 10], [4, 9], [4, 10]])


def test_both_variance_fits_ignore_edges():
    mean = 1 + 9 * (np.indices((256, 256))[1] % 128 < 60) + np.linspace(0, 5, 256)[:, None]
    finest = measure_finest(np.float32(mean + np.sqrt(0.02 * mean + 0.01) * randn(256, 256)), mean < 0)
    line, local = jax.jit(lambda b: (variance.fit_variance_line(b), variance.fit_local_variance(b)))(finest)
    np.testing.assert_allclose(line.evaluate(np.float32([1, 15])), [0.03, 0.31], rtol=0.06)
    np.testing.assert_allclose(local[31, [7, 23]], 0.02 * mean[128, [32, 96]] + 0.01, rtol=0.15)


def test_a_line_is_exact_for_counts_on_an_empty_background_but_not_for_texture():
    rates = 10 * np.maximum(ndimage.gaussian_filter(randn(256, 256), 12) * 40, 0)
    texture = rates + np.sqrt(rates) * 4 * ndimage.gaussian_filter(randn(256, 256, seed=1), 0.8)
    check = jax.jit(lambda finest: variance.is_line_exact(finest, variance.fit_variance_line(finest)))
    images = np.random.default_rng(0).poisson(rates), texture, rates + randn(256, 256, seed=2)
    assert [bool(check(measure_finest(np.float32(x / 40), rates < 0))) for x in images] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("side", [3, 4])
def test_constant_samples_equal_a_morphological_opening(side):
    is_zero = np.pad(ndimage.gaussian_filter(randn(36, 36), 1.5) > 0, 2)
    x = np.where(is_zero, 0, np.float32(randn(40, 40)))
    expected = ndimage.binary_opening(is_zero, np.ones((side, side)))
    np.testing.assert_array_equal(jax.jit(find_constant_samples, static_argnums=1)(x, side), expected)
