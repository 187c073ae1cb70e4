import jax
import numpy as np
import pytest
import pywt

from jaxhmt.noise.impulses import find_impulses

SIGNAL, IMAGE, VOLUME = SHAPES = [(8192,), (192, 192), (32, 32, 32)]
find_compiled = jax.jit(find_impulses)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def find_on_host(x):
    return np.asarray(find_compiled(np.asarray(x, np.float32)))


def make_clusters(shape, width=1):
    """A mask of cubes of side `width` on a regular grid."""
    return ((np.indices(shape) - 6) % {1: 128, 2: 16, 3: 10}[len(shape)] < width).all(0)


def make_peaks(shape, fwhm, offset):
    """Gaussian peaks of height 1, centred `offset` after the samples of `make_clusters`."""
    period = {1: 128, 2: 16, 3: 10}[len(shape)]
    distances = (np.indices(shape) - 6 - offset + period / 2) % period - period / 2
    return 2 ** (-4 * (distances**2).sum(0) / fwhm**2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("shape", "width"), [(SIGNAL, 1), (SIGNAL, 2), (SIGNAL, 3), (IMAGE, 1), (IMAGE, 2), (VOLUME, 2)]
)
def test_clusters_are_found(rng, shape, width, sign):
    expected = make_clusters(shape, width)
    found = find_on_host(rng.normal(size=shape) + sign * 20 * expected)
    assert found[expected].mean() > 0.95
    assert found[~expected].sum() <= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_most_impulses_of_seven_standard_deviations_are_found(rng, shape):
    expected = make_clusters(shape)
    assert find_on_host(rng.normal(size=shape) + 7 * expected)[expected].mean() > 0.7


def test_an_impulse_on_the_flank_of_a_peak_is_found(rng):
    expected = make_clusters(SIGNAL)
    x = 50 * make_peaks(SIGNAL, 20, 8) + rng.normal(size=SIGNAL) + 10 * expected
    assert find_on_host(x)[expected].mean() > 0.9


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0.01, 0.3])
@pytest.mark.parametrize("sigma", [0, 10])
def test_salt_and_pepper_is_found(rng, shape, density, sigma):
    x = np.round(128 + 60 * np.sin(np.indices(shape).sum(0) / 30) + sigma * rng.normal(size=shape))
    expected = rng.random(shape) < density
    found = find_on_host(np.where(expected, rng.choice([0, 255], shape), x))
    assert found[expected].mean() > 0.98
    assert found[~expected].mean() < 1e-3


@pytest.mark.parametrize("shape", SHAPES)
def test_noise_is_not_flagged(rng, shape):
    white, indices = rng.normal(size=shape), np.indices(shape)
    cases = {
        "white": white,
        "brown": white.cumsum(0),
        "blue": white - np.roll(white, 1, 0),
        "clipped": white.clip(-1, 1),
        "quantized": np.round(0.2 * white),
        "steps": white + 30 * ((indices // 12).sum(0) % 2),
        "bright region": rng.poisson(np.where(indices[0] < shape[0] // 2, 2, 1000)),
    } | {f"Poisson {rate}": rng.poisson(rate, shape) for rate in (0.02, 0.5, 3)}
    for name, x in cases.items():
        assert find_on_host(x).sum() <= 3, name


@pytest.mark.parametrize(("shape", "fwhm"), [(SIGNAL, 4), (IMAGE, 2.4), (VOLUME, 2.4)])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_smooth_peaks_are_not_flagged(rng, shape, fwhm, offset):
    assert find_on_host(100 * make_peaks(shape, fwhm, offset) + rng.normal(size=shape)).sum() <= 2


@pytest.mark.parametrize("slope", [0, 0.4, 1])
def test_thin_lines_are_not_flagged(rng, slope):
    rows, columns = np.indices(IMAGE)
    is_line = (rows - np.round(slope * columns)) % 32 == 5
    assert find_on_host(50 * is_line + rng.normal(size=IMAGE))[is_line].sum() <= 2


def test_an_ecg_is_not_flagged(rng):
    assert not find_on_host(np.tile(pywt.data.ecg(), 8) + rng.normal(size=SIGNAL)).any()


def test_a_clipped_region_is_not_salt(rng):
    x = np.where(rng.random(IMAGE) < 0.05, 255, 100 + 5 * rng.normal(size=IMAGE))
    x[40:80, 40:80] = 255
    found = find_on_host(x)
    assert not found[40:80, 40:80].any()
    assert found[100:][x[100:] == 255].all()


@pytest.mark.parametrize("shape", SHAPES)
def test_missing_samples_neither_hide_nor_cause_detections(rng, shape):
    expected = make_clusters(shape)
    missing = (rng.random(shape) < 0.1) & ~expected
    found = find_on_host(np.where(missing, np.nan, 100 + rng.normal(size=shape) + 30 * expected))
    assert not found[missing].any()
    assert found[expected].mean() > 0.95
    assert found[~expected].sum() <= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_the_borders_are_not_periodic(rng, shape):
    x = rng.normal(size=shape) + np.indices(shape)[0] / 4
    x.flat[[0, -1]] += [60, -60]
    found = find_on_host(x)
    assert found.flat[[0, -1]].all()
    assert found.sum() <= 4


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("value", [0, 3, np.nan])
def test_constant_or_missing_data_have_no_impulses(shape, value):
    assert not find_on_host(np.full(shape, value)).any()


@pytest.mark.parametrize("scale", [1e-20, -1, 1e20])
def test_the_result_is_invariant_to_scale_and_offset(rng, scale):
    x = rng.normal(size=IMAGE) + 20 * make_clusters(IMAGE)
    np.testing.assert_array_equal(find_on_host(scale * (x + 1000)), find_on_host(x))


@pytest.mark.usefixtures("x64")
def test_float64_rows_are_independent_under_vmap(rng):
    expected = np.eye(2, 64, 20, bool)
    x = (rng.normal(size=expected.shape) + 30 * expected) * [[1e-20], [1]] + [[0], [1e12]]
    np.testing.assert_array_equal(jax.jit(jax.vmap(find_impulses))(x), expected)


@pytest.mark.parametrize("shape", [(2,), (2, 2, 2)])
def test_two_samples_per_axis_have_no_impulses(rng, shape):
    np.testing.assert_array_equal(find_on_host(rng.normal(size=shape)), np.zeros(shape, bool), strict=True)
