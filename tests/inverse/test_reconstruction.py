from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmt as hmt
from jaxhmt.inverse.operators import measure_gain, trace_operator
from tests.cases import assert_close, randn
from tests.denoising.cases import compute_mse

STEPS = np.float32(np.repeat([0.0, 9, 3, 7, -2, 4, 12, 5], 32))
MATRIX = np.float32(randn(96, 256))
ARGUMENT = jax.ShapeDtypeStruct((16, 16), np.float32)


def keep_coarse_levels(x):
    coeffs = hmt.dwt(x, "bior2.2", 2)
    return hmt.idwt(replace(coeffs, details=[coeffs.details[0], 0 * coeffs.details[1]]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.fft.fft2(x * np.exp(1j * randn(16, 16)))[::2].imag,
        lambda x: jax.image.resize(x, (5, 7), "cubic"),
        lambda x: jax.scipy.ndimage.map_coordinates(x, list(8 + 3 * randn(2, 9, 20)), 1).sum(1),
        lambda x: jax.lax.fori_loop(0, 3, lambda _, v: v + jnp.roll(v, 1) / 2, x),
        keep_coarse_levels,
    ],
    ids=["fourier", "resize", "projections", "loop", "wavelets"],
)
def test_adjoint_passes_the_dot_product_test(function):
    operator, x = trace_operator(function, ARGUMENT), np.float32(randn(16, 16))
    y = np.float32(randn(*function(x).shape, seed=1))
    assert_close(np.vdot(function(x), y), np.vdot(x, operator.apply_adjoint(y)), 1e-4)


def test_operators_share_their_code_only_if_it_is_equal():
    def trace(mask, factor):
        return trace_operator(
            lambda x: jax.jit(lambda v: v * np.full((16, 16), factor, "f4"))(mask * x), ARGUMENT
        )

    first, second = jnp.ones((16, 16)), jnp.eye(16)
    assert trace(first, 2).code == trace(second, 2).code
    apply = jax.jit(lambda operator: operator.apply(first))
    for mask, factor in ((first, 2), (second, 2), (second, 3)):
        assert_close(apply(trace(mask, factor)), factor * mask)


def test_arrays_in_a_jitted_function_are_not_taken_from_an_earlier_one():
    for factor in (1, 100):
        mask = factor * jnp.eye(16)
        operator = trace_operator(jax.jit(lambda x, mask=mask: mask * x), ARGUMENT)
        assert_close(measure_gain(operator, np.ones((16, 16), "f4")), factor, 1e-5)


def test_a_function_with_a_custom_adjoint_is_accepted():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, y: (2 * y,))
    assert_close(measure_gain(trace_operator(double, ARGUMENT), np.ones((16, 16), "f4")), 2, 1e-5)


def test_gain_of_a_mask_is_its_value():
    operator = trace_operator(lambda x: 1e-25 * jnp.eye(16) * x, ARGUMENT)
    assert_close(measure_gain(operator, np.ones((16, 16), "f4")), 1e-25, 1e-5, atol=0)


@pytest.mark.parametrize(("sigma", "max_error"), [(0, 1e-3), (1, 0.01)])
@pytest.mark.parametrize("is_given", [True, False])
def test_steps_are_recovered_from_random_projections(sigma, max_error, is_given):
    y = MATRIX @ STEPS + sigma * randn(96, seed=1)
    x = hmt.reconstruct(y, lambda x: MATRIX @ x, 256, sigma if is_given else None)
    assert x.dtype == np.float32
    assert compute_mse(x, STEPS) < max_error


@pytest.mark.parametrize("sigma", [0.1, 3])
def test_estimated_noise_does_not_collapse_when_everything_is_measured(sigma):
    y = STEPS + sigma * randn(256)
    assert compute_mse(hmt.reconstruct(y, lambda x: x, 256), STEPS) < 0.25 * sigma**2


def test_units_do_not_matter_and_missing_measurements_are_ignored():
    y = MATRIX @ STEPS
    y[::9] = np.nan
    for unit, gain in ((1e20, 1e-10), (1e-20, 1e5)):
        matrix = np.float32(gain) * MATRIX
        x = hmt.reconstruct(np.float32(unit * gain) * y, lambda x, matrix=matrix: matrix @ x, 256, 0)
        assert compute_mse(x / unit, STEPS) < 1e-3
    assert not hmt.reconstruct(np.zeros(96), lambda x: MATRIX @ x, 256, 0).any()


@pytest.mark.slow
def test_complex_signals_are_recovered_from_fourier_samples_under_vmap():
    truth = STEPS * np.exp(1j * np.linspace(0, 2, 256))
    masks = (np.random.default_rng(0).random((3, 256)) < 0.3) | (abs(np.fft.fftfreq(256)) < 0.03)

    def reconstruct(y, mask, sigma):
        return hmt.reconstruct(y, lambda x: mask * jnp.fft.fft(x), 256, sigma, dtype=np.complex64)

    x = jax.vmap(reconstruct)(masks * np.fft.fft(truth), masks, np.float32([0, 0, np.nan]))
    assert np.mean(abs(x[:2] - truth[None]) ** 2) < 0.01
    assert np.isnan(x[2]).all()


@pytest.mark.slow
def test_gradient_matches_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def evaluate(y):
        return ((hmt.reconstruct(y, lambda x: x[::2], 256, 0.5) - STEPS) ** 2).mean()

    with jax.enable_x64():
        y, step = STEPS[::2] + 0.5 * randn(128), 1e-7 * randn(128, seed=1)
        expected = (evaluate(y + step)[0] - evaluate(y - step)[0]) / 2
        assert_close(np.vdot(evaluate(y)[1], step), expected, 1e-3, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"forward": jnp.abs}, "not linear"),
        ({"forward": lambda x: x + 1}, "not linear"),
        ({"forward": lambda x: x.clip(-255, 255)}, "not linear"),
        ({"forward": lambda x: x * x}, "not linear"),
        ({"forward": jnp.sort}, "not linear"),
        ({"forward": jnp.round}, "not linear"),
        ({"forward": lambda x: 0 * x}, "forward is zero"),
        ({"forward": lambda x: x[1:]}, r"forward returns float32\[255\], but y is float32\[256\]"),
        ({"forward": jnp.fft.fft}, "forward returns complex64"),
        ({"forward": np.fft.fft}, "jax.numpy"),
        ({"forward": np.eye(256)}, "must be a function"),
        ({"y": STEPS + np.inf}, "infinite"),
        ({"sigma": -1}, "zero or positive"),
        ({"sigma": np.ones(256)}, "one number"),
        ({"shape": (16.0, 16)}, "each size in shape"),
        ({"dtype": np.int32}, "dtype must be"),
    ],
)
def test_invalid_input_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        hmt.reconstruct(**{"y": STEPS, "forward": lambda x: x, "shape": (256,), "sigma": 0} | changes)
