import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests.cases import randn
from tests.denoising.cases import make_signal

PARAMS = hmt.tree_params([1.0], [], [[3.0]])
SHORT, DOPPLER = make_signal("HeaviSine", 256), make_signal("Doppler")
RAMP, IMAGE = np.linspace(1, 10, 1024), randn(32, 32)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros(0), {}, "at least 2 samples"),
        (np.zeros(1), {}, "at least 2 samples"),
        (SHORT * np.nan, {}, "all NaN"),
        (np.r_[SHORT, np.inf], {}, "infinite"),
        (np.zeros((1000, 2)), {}, "2 channels"),
        (SHORT, {"sigma": 1j}, "sigma is complex"),
        (np.zeros((32, 32, 3)), {}, "channel_axis"),
        ([SHORT, SHORT[:9]], {"ndim": 1}, "ragged"),
        (SHORT, {"levels": 0}, "levels"),
        (SHORT, {"levels": 9}, "levels must be from 1 to 8"),
        (SHORT, {"sigma": -1}, "sigma must be zero or positive"),
        (SHORT, {"sigma": np.ones(255)}, "sigma has shape"),
        (SHORT, {"wavelet": "bior2.2"}, "not orthonormal"),
        (SHORT, {"states": 1}, "states"),
        (SHORT, {"model": "chain"}, "shift_invariant=False"),
        (SHORT, {"boundary": "zero"}, "boundary"),
        (SHORT, {"noise": "pink"}, "noise"),
        (SHORT[:12], {"noise": "varying"}, "a sigma for each sample"),
        (SHORT[:60] - 99, {"noise": "poisson"}, "needs counts"),
        (SHORT, {"prior": "photo"}, "prior"),
        (SHORT, {"channel_axis": 2}, "channel_axis"),
    ],
)
def test_invalid_input_raises(x, options, message):
    with pytest.raises(ValueError, match=message):
        hmt.denoise(x, **options)


@pytest.mark.parametrize("shape", [(8, 1024), (1024, 15), (8, 16, 256)])
def test_thin_shape_needs_ndim(shape):
    x = np.ones(shape)
    for call in (
        hmt.denoise,
        hmt.estimate_noise,
        lambda x: hmt.dwt(x, "haar"),
        lambda x: hmt.fit_features([x, x]),
    ):
        with pytest.raises(ValueError, match="like a recording"):
            call(x)


def test_two_sided_spectrum_raises():
    power = 1 / np.abs(np.fft.fft([1, -0.8], 64)) ** 2
    for spectrum in (power, np.fft.fftshift(power), np.outer(power, power)):
        with pytest.raises(ValueError, match=r"spectrum\[\.\.\., :33\]"):
            hmt.denoise(np.ones((64,) * spectrum.ndim), spectrum=spectrum)


def test_error_bars_need_known_samples():
    x = np.full(1024, np.nan)
    x[[100, 700]] = 1, 2
    with pytest.raises(ValueError, match="only 2 known samples"):
        hmt.signal_posterior(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "white", "sigma": RAMP}, "noise='varying'"),
        ({"noise": "varying", "sigma": RAMP[1:]}, "shape of x"),
        ({"noise": "varying", "sigma": 1.0}, "constant in space"),
        ({"noise": "varying", "sigma": -RAMP}, "zero or positive"),
        ({"noise": "varying", "shift_invariant": False}, "cannot be combined"),
        ({"noise": "poisson", "sigma": 1.0}, "takes no sigma"),
        ({"noise": "white", "spectrum": RAMP}, "only for coloured"),
        ({"spectrum": RAMP, "noise_sample": RAMP}, "one of"),
        ({"spectrum": np.ones((4, 4))}, "spectrum has shape"),
        ({"spectrum": -RAMP}, "zero or positive"),
        ({"spectrum": 0 * RAMP}, "zero throughout"),
        ({"noise_sample": randn(8)}, "at least 16"),
        ({"noise_sample": randn(3, 100)}, "noise_sample has shape"),
        ({"noise_sample": np.ones(100)}, "constant"),
    ],
)
def test_invalid_noise_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        hmt.denoise(DOPPLER, **options)


def test_estimating_a_spectrum_needs_enough_samples():
    with pytest.raises(ValueError, match="pass spectrum="):
        hmt.denoise(DOPPLER[:60], noise="coloured")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: hmt.denoise(make_signal("Doppler"), prior=hmt.load_prior("photographs")), "ndim=2"),
        (
            lambda key: hmt.denoise(IMAGE, prior=hmt.load_prior("photographs"), wavelet="haar"),
            "cannot be combined",
        ),
        (lambda key: hmt.load_prior("photos"), "photographs"),
        (lambda key: hmt.denoise(SHORT, 1, prior=PARAMS), "pass wavelet="),
        (lambda key: hmt.denoise(SHORT, 1, prior=PARAMS, wavelet="haar", levels=2), "come from the Params"),
        (lambda key: hmt.denoise(SHORT, prior=PARAMS, wavelet="haar", noise="coloured"), "need white noise"),
        (
            lambda key: hmt.denoise(SHORT, 1 + SHORT**2, prior=PARAMS, wavelet="haar", noise="varying"),
            "one sigma for each",
        ),
        (lambda key: hmt.train_prior(randn(4, 100), key, channel_axis=1), "not an axis"),
        (lambda key: hmt.train_prior(randn(4, 100), key, model="chain"), "independent"),
        (lambda key: hmt.train_prior([], key), "stack or a list"),
        (lambda key: hmt.train_prior(randn(100), key), "list of arrays"),
        (lambda key: hmt.train_prior(randn(4, 32, 32, 3), key), "channel_axis"),
        (lambda key: hmt.train_prior(randn(4, 100) * np.nan, key), "NaN"),
        (lambda key: hmt.train_prior(np.ones((4, 100)), key), "constant"),
        (lambda key: hmt.train_prior(randn(4, 100), key, sigma=(0, 1)), "positive"),
    ],
)
def test_invalid_prior_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(jax.random.key(0))
