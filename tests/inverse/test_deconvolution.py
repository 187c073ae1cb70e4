"""Signals of 256 samples with a kernel of 9 or 10 taps share their programs."""

import jax
import numpy as np
import pytest
import pywt
from scipy import ndimage

import jaxhmt as hmt
from tests.cases import assert_close, randn
from tests.denoising.cases import compute_mse

STEPS = np.repeat([0.0, 9, 3, 7, -2, 4, 12, 5], 32) + np.linspace(0, 20, 256)
PSF = np.array([5, 1, 3, 0, 2, 6, 1, 1, 4]) / 23


def blur(x, psf=PSF, mode="wrap", sigma=0.05):
    return np.float32(ndimage.convolve(x, psf, mode=mode) + sigma * randn(*x.shape))


@pytest.mark.parametrize("psf", [PSF, 3 * np.append(PSF, 0.2), -PSF])
def test_kernel_is_centred_and_scaled_as_in_scipy(psf):
    assert compute_mse(hmt.deconvolve(blur(STEPS, psf), psf, 0.05, boundary="periodic"), STEPS) < 0.05**2


def test_unknown_borders_do_not_ring_and_sigma_is_estimated():
    y = blur(np.pad(STEPS, 8, "edge"))[8:-8]
    assert abs(hmt.deconvolve(y, PSF) - STEPS).max() < 0.4
    assert abs(hmt.deconvolve(y, PSF, boundary="periodic") - STEPS).max() > 2


def test_units_do_not_matter_and_digits_are_kept():
    y = blur(STEPS).astype(float)
    sharp = hmt.deconvolve(1e-9 * y + 5, PSF, 0.05e-9, boundary="periodic")
    assert sharp.dtype == np.float64
    assert_close((sharp - 5) / 1e-9, hmt.deconvolve(np.float32(y), PSF, 0.05, boundary="periodic"), 2e-3)
    assert_close(hmt.deconvolve(np.full(256, 3, "f4"), PSF, boundary="periodic"), np.full(256, 3), 1e-5)


def test_traced_members_match_plain_calls_and_fail_alone():
    rows = np.stack([blur(STEPS), blur(STEPS[::-1]), blur(STEPS), blur(STEPS)])
    rows[1, 40:250:9], rows[2, 7], sigmas = np.nan, np.inf, np.float32([0.05, 0.05, 0.05, -1])
    sharp = jax.vmap(lambda y, sigma: hmt.deconvolve(y, PSF, sigma, boundary="periodic"))(rows, sigmas)
    assert_close(sharp[0], hmt.deconvolve(rows[:1], PSF, 0.05, ndim=1, boundary="periodic")[0], 2e-3)
    assert compute_mse(sharp[1], STEPS[::-1]) < 0.05**2
    assert np.isnan(sharp[2:]).all()


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_gradient_matches_finite_differences():
    def compute_loss(y, psf, sigma):
        return ((hmt.deconvolve(y, psf, sigma, boundary="periodic") - STEPS) ** 2).mean()

    point, evaluate = (
        (blur(STEPS, sigma=0.3).astype(float), PSF, 0.3),
        jax.jit(jax.value_and_grad(compute_loss, (0, 1, 2))),
    )
    for index, gradient in enumerate(evaluate(*point)[1]):
        step = 1e-7 * randn(*np.shape(gradient), seed=index)
        high, low = (
            evaluate(*point[:index], point[index] + s, *point[index + 1 :])[0] for s in (step, -step)
        )
        assert_close(np.vdot(gradient, step), (high - low) / 2, 1e-3, atol=0)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("kind", ["colour", "complex", "volume"])
def test_result_beats_the_best_wiener_filter(kind):
    image = pywt.data.camera()[100:164, 200:264].astype(float)
    x, options = {
        "colour": (np.stack([image, 200 - 0.5 * image, 0.01 * image]), {"channel_axis": 0}),
        "complex": (STEPS * np.exp(1j * np.linspace(0, 2 * np.pi, 256)), {}),
        "volume": (100.0 * (np.linalg.norm(np.indices((24, 24, 24)) - 11, axis=0) < 8), {}),
    }[kind]
    ndim = x.ndim - len(options)
    space, psf = range(-ndim, 0), np.abs(randn(*(5,) * ndim)) / (0.8 * 5**ndim)
    noise = randn(*x.shape) + 1j * randn(*x.shape, seed=1) if kind == "complex" else randn(*x.shape)
    sigma = 0.02 * x.std(tuple(space), keepdims=True)
    y = ndimage.convolve(x, psf, mode="wrap", axes=space) + sigma * noise
    impulse = np.eye(1, np.prod(x.shape[-ndim:])).reshape(x.shape[-ndim:])
    response = np.fft.fftn(ndimage.convolve(impulse, psf, mode="wrap"))

    def compute_error(estimate):
        return np.mean(abs((np.asarray(estimate) - x) / sigma) ** 2)

    wiener_errors = [
        compute_error(
            np.fft.ifftn(
                np.fft.fftn(y, axes=space) * response.conj() / (abs(response) ** 2 + penalty), axes=space
            )
        )
        for penalty in np.geomspace(1e-5, 0.1, 9)
    ]
    sharp = hmt.deconvolve(y, psf, sigma.squeeze(), boundary="periodic", **options)
    assert compute_error(sharp) < 0.5 * min(wiener_errors)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"psf": np.ones((3, 3))}, "psf has shape .* 1 space axes"),
        ({"psf": np.ones(257)}, "does not fit"),
        ({"psf": []}, "does not fit"),
        ({"psf": [1, -1]}, "sums to zero"),
        ({"psf": [1, np.nan]}, "psf must be finite"),
        ({"psf": [1j]}, "psf is complex"),
        ({"y": np.append(STEPS, np.inf)}, "y must be finite"),
        ({"sigma": -1}, "sigma must be zero or positive"),
        ({"sigma": np.ones(256)}, "sigma has shape"),
        ({"boundary": "reflect"}, "boundary must be one of"),
        ({"prior": "signals"}, "prior must be"),
        ({"prior": hmt.load_prior("photographs")}, "ndim=2"),
    ],
)
def test_invalid_input_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        hmt.deconvolve(**{"y": STEPS, "psf": PSF, "sigma": 1} | changes)
