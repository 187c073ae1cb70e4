import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests.cases import assert_close, randn


def draw_complex_noise(*shape):
    return randn(*shape) + 1j * randn(*shape, seed=1)


@pytest.mark.usefixtures("stub_estimator")
@pytest.mark.parametrize(
    ("shape", "channel_axis", "sigma"), [((2, 64), None, [1, 2]), ((64, 3), -1, [1, 2, 3])]
)
def test_parts_are_channels_and_a_nan_in_either_is_a_gap(shape, channel_axis, sigma):
    x = np.complex64(draw_complex_noise(*shape))
    x[1, 1] = complex(np.nan, 1e6)
    result = hmt.signal_posterior(x, sigma, ndim=1, channel_axis=channel_axis)
    assert (result.mean.dtype, result.std.dtype, result.std.shape) == (np.complex64, np.float32, shape)
    assert_close(result.sigma, np.array(sigma), 1e-6)
    assert abs(result.mean[1, 1]) < 3
    smooth = (np.roll(x, 1, shape.index(64)) + x + np.roll(x, -1, shape.index(64))) / 3
    inside = np.s_[:, 8:-1] if channel_axis is None else np.s_[8:-1]
    assert_close(result.mean[inside], smooth[inside], 1e-4)


def test_noise_levels_are_those_of_one_part():
    x = 3 * draw_complex_noise(2, 2048)
    assert_close(hmt.estimate_noise(x, ndim=1), np.full(2, 3), 0.06)
    assert_close(hmt.estimate_noise_model(x[0], kind="noise_only").sigma, np.full(2, 3), 0.06)


@pytest.mark.parametrize("is_complex", [True, False])
def test_joint_denoising_beats_denoising_each_channel(is_complex):
    rng, time = np.random.default_rng(0), np.arange(1024)
    amplitudes = 8 * draw_complex_noise(8, 12, 1)
    lines = (amplitudes / (1 + 1j * (time - rng.uniform(0, 1024, (8, 12, 1))) / 3)).sum(1)
    clean = np.stack([lines.real, lines.imag], 1) if is_complex else np.repeat(3 * randn(8, 2, 32), 32, -1)
    noisy = np.float32(clean + randn(*clean.shape, seed=2))
    apart, joint = hmt.denoise(noisy, 1.0, ndim=1), hmt.denoise(noisy, 1.0, ndim=1, channel_axis=1)
    assert np.mean((joint - clean) ** 2) < 0.95 * np.mean((apart - clean) ** 2)
    if is_complex:
        result = hmt.denoise(noisy[:, 0] + 1j * noisy[:, 1], 1.0, ndim=1)
        assert_close(np.stack([result.real, result.imag], 1), joint, 1e-5)


@pytest.mark.usefixtures("stub_estimator")
def test_traced_input_equals_concrete_input():
    x = np.complex64(draw_complex_noise(64))
    assert_close(jax.jit(hmt.denoise)(x, 1.0), hmt.denoise(x, 1.0), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"noise": "poisson"}, "counts"), ({"noise_sample": randn(64)}, "must be complex")],
)
def test_real_descriptions_of_complex_noise_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        hmt.denoise(draw_complex_noise(64), **options)
