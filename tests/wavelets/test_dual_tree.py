import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests.cases import assert_close, randn, x64


@x64
@pytest.mark.parametrize(("shape", "ndim"), [((3, 32), 1), ((2, 16, 24), 2)])
def test_transform_is_a_tight_frame_with_an_exact_inverse(shape, ndim):
    x = randn(*shape)
    coeffs = hmt.dtcwt(x, 3, ndim=ndim)
    assert_close(hmt.idtcwt(coeffs), x, 1e-8)
    assert_close(sum((abs(v) ** 2).sum() for v in jax.tree.leaves(coeffs)), 2**ndim * (x**2).sum(), 1e-8)


@pytest.mark.parametrize("width", [1, 128])
def test_band_energies_vary_under_a_tenth_with_shift(width):
    shifted = np.float32([np.roll(np.arange(256) < width, shift) for shift in range(256)])
    for level in hmt.dtcwt(shifted, 4, ndim=1).details:
        energies = (abs(np.asarray(level)) ** 2).sum((1, 2))
        assert np.ptp(energies) < 0.1 * energies.mean()


def test_wavelets_are_analytic_and_lie_above_their_children():
    for level in hmt.dtcwt(np.eye(256), 4, ndim=1).details[:-1]:
        wavelet, spacing = np.asarray(level)[:, 0, level.shape[-1] // 2], 256 // level.shape[-1]
        power = abs(np.fft.fft(wavelet)) ** 2
        assert min(power[:128].sum(), power[128:].sum()) < 1e-3 * power.sum()
        assert 0 < np.average(np.arange(256), weights=abs(wavelet) ** 2) - 128 < spacing


@pytest.mark.parametrize(("level", "frequency"), [(0, 1 / 12), (1, 1 / 6), (2, 1 / 3)])
def test_each_band_responds_to_its_documented_direction(level, frequency):
    angles, (rows, columns) = np.radians([75, 15, 45, -75, -15, -45])[:, None, None], np.indices((64, 64))
    phases = (rows * np.cos(angles) + columns * np.sin(angles)) / np.maximum(
        abs(np.cos(angles)), abs(np.sin(angles))
    )
    stripes = np.cos(2 * np.pi * frequency * phases) * np.outer(np.hanning(64), np.hanning(64))
    energies = (abs(np.asarray(hmt.dtcwt(stripes, 3, ndim=2).details[level])) ** 2).sum((2, 3))
    assert (np.diag(energies) > 0.7 * energies.sum(1)).all()


def test_a_fitted_tree_denoises_an_image():
    clean = 5.0 * (np.hypot(*np.indices((64, 64)) - 30) < 20)
    coeffs = hmt.dtcwt(clean + randn(64, 64), 3)
    params = hmt.fit(hmt.init(coeffs, noise_variance=1.0), coeffs, noise_variance=1.0, max_steps=10).params
    assert np.mean((hmt.idtcwt(hmt.shrink(params, coeffs, 1.0)) - clean) ** 2) < 0.25
    with pytest.raises(ValueError, match="too narrow"):
        hmt.sample_posterior(jax.random.key(0), params, coeffs, 1.0, sample_count=2)


def test_invalid_input_is_rejected():
    for call, message in [
        (lambda: hmt.dtcwt(np.ones((8, 8, 8))), "signals and images"),
        (lambda: hmt.dtcwt(np.ones(8, complex)), "x is complex"),
        (lambda: hmt.dtcwt(np.ones(12), 3), "not divisible"),
        (lambda: hmt.idtcwt(hmt.dwt(np.ones(8, complex), "haar", 1)), "as from dtcwt"),
        (lambda: hmt.idwt(hmt.dtcwt(np.ones(8), 1)), "use idtcwt"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
