"""The artists of each plot, read back from the axes."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxhmt as hmt
from jaxhmt import plot
from tests import cases

PARAMS = hmt.tree_params([0.25, 0.75], [[[0.9, 0.1], [0.3, 0.7]]], [[1, 16], [0.5, 4]], [[0, 0], [-1, 2]])
COEFFS = cases.make_pyramid((40,), 2)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_tiling_draws_each_level_at_its_extent(ax):
    assert plot.tiling(PARAMS, COEFFS, observation=2, ax=ax) is ax
    for level, (image, states) in enumerate(
        zip(ax.images, hmt.posterior(PARAMS, COEFFS).states, strict=True)
    ):
        np.testing.assert_allclose(image.get_array(), states[2, ..., 1])
        assert list(image.get_extent()) == [0, 160, level - 0.5, level + 0.5]

    coeffs = cases.make_pyramid((2, 4), 2, batch=(), bands=3)
    nested = plot.tiling(PARAMS, coeffs, state=0, ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_allclose(nested[4:, :8], hmt.posterior(PARAMS, coeffs).states[1][1, ..., 0])


def test_the_mixture_is_the_models_density(ax):
    *components, mixture = plot.mixture(PARAMS, COEFFS, ax=ax).lines
    w = mixture.get_xdata()[:, None]
    variances, weights = np.array([0.5, 4]), np.array([0.45, 0.55])
    expected = weights * np.exp(-((w - [-1, 2]) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    np.testing.assert_allclose(
        np.transpose([component.get_ydata() for component in components]), expected, atol=1e-6
    )
    np.testing.assert_allclose(mixture.get_ydata(), expected.sum(1), atol=1e-6)


def test_transitions_run_from_parent_to_child(ax):
    plot.transitions(PARAMS, ax=ax)
    annotations = {
        tick.get_text(): text.get_text() for tick, text in zip(ax.get_yticklabels(), ax.texts, strict=True)
    }
    assert annotations["1 \N{RIGHTWARDS ARROW} 0"] == "0.30"
    with pytest.raises(ValueError, match="tying='scale'"):
        plot.transitions(replace(PARAMS, structure=PARAMS.structure._replace(tying="none")), ax=ax)


def test_convergence_omits_the_padding(ax):
    result = hmt.FitResult(PARAMS, np.array([-9, -5, -4, -4, -4]), np.array(3), np.array(0))
    assert plot.convergence(result, ax=ax).lines[0].get_ydata().tolist() == [-9, -5, -4]


def test_a_long_estimate_keeps_its_peaks_and_band(ax):
    mean = np.where(np.arange(10**6) == 123457, 5.0, 0)
    line = plot.estimate(mean, np.full(10**6, 0.5), ax=ax).lines[0].get_ydata()
    assert (len(line), line.max()) == (2 * plot.MAX_POINTS, 5)
    assert ax.dataLim.intervaly.tolist() == [-1, 6]


@pytest.mark.parametrize("shape", [(12,), (3, 4)])
def test_segmentation_names_its_colours(ax, shape):
    labels = np.array(["_b", "$a^$"]).repeat(6).reshape(shape)
    plot.segmentation(cases.randn(*shape), labels, ax=ax).figure.draw_without_rendering()
    names = np.array([text.get_text() for text in ax.get_legend().get_texts()])
    np.testing.assert_array_equal(names[ax.images[-1].get_array()].reshape(shape), labels)


def test_white_noise_is_constant_in_every_part():
    model = hmt.NoiseModel(np.array([[1.0, 2], [3, 4]]))
    for part, expected in (("spectrum", 9), ("gain", 3), ("profile", 3)):
        ax = plot.noise(model, part=part, index=2, label="$a^$", ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)


def test_the_noise_spectrum_has_the_variance_as_its_mean(ax):
    power = 1 + np.cos(2 * np.pi * np.fft.rfftfreq(16)) / 2
    x, y = plot.noise(hmt.NoiseModel(2.0, spectrum=7 * power), rate=160, ax=ax).lines[0].get_data()
    np.testing.assert_allclose((x, y), (10 * np.arange(1, 9), 4 * power[1:]))
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")

    image_power = np.outer(1 + np.cos(2 * np.pi * np.fft.fftfreq(16)) / 2, np.ones(5))
    rows, columns = plot.noise(hmt.NoiseModel(2.0, spectrum=image_power), ax=Figure().subplots()).lines
    np.testing.assert_allclose(rows.get_ydata(), 4 * power)
    np.testing.assert_allclose(columns.get_ydata(), np.full(5, 4))


def test_the_noise_level_follows_the_signal(ax):
    model = hmt.NoiseModel(np.array([1.0, 3]), gain=2.0, reference=10.0)
    x, y = plot.noise(model, part="gain", index=-1, signal_range=(0, 50), ax=ax).lines[0].get_data()
    np.testing.assert_allclose(y, np.sqrt(np.maximum(9 + 2 * (x - 10), 0)))
    assert (x[0], x[-1]) == (0, 50)


def test_the_noise_profile_mixes_the_components(ax):
    profile, mixing = np.array([[1.0, 1, 2], [1, 3, 2]]), np.array([[1, 0], [0.6, 0.8]])
    model = hmt.NoiseModel(np.array([1.0, 5]), profile=profile, mixing=mixing)
    line = plot.noise(model, part="profile", index=1, ax=ax).lines[0]
    np.testing.assert_allclose(line.get_ydata(), np.hypot(3 * profile[0], 4 * profile[1]))

    volume = hmt.NoiseModel(2.0, profile=np.arange(24.0).reshape(3, 2, 4))
    image = plot.noise(volume, part="profile", ax=Figure().subplots()).images[0]
    np.testing.assert_allclose(image.get_array(), 2 * volume.profile[1])


def test_noise_checks_its_arguments(ax):
    with pytest.raises(ValueError, match="part must be one of"):
        plot.noise(hmt.NoiseModel(1.0), part="colour", ax=ax)
    with pytest.raises(ValueError, match="index=2 is out of range for a model of 2"):
        plot.noise(hmt.NoiseModel(np.ones(2)), index=2, ax=ax)
    with pytest.raises(ValueError, match="needs the axes"):
        plot.noise(hmt.NoiseModel(np.ones(2), spectrum=np.ones(9)), ax=ax)
    with pytest.raises(TypeError, match="must be a NoiseModel"):
        plot.noise(PARAMS, ax=ax)


def test_a_long_estimate_is_interrupted_at_nan(ax):
    mean = np.where(np.arange(10**5) == 12345, np.nan, 1)
    x, y = plot.estimate(mean, mean, ax=ax).lines[0].get_data()
    assert set(x[np.isnan(y)]) == {12345}


def test_segmentation_follows_the_time_axis(ax):
    plot.segmentation(np.ones(4), ["b", "b", "a", "a"], time=[10, 11, 50, 51], ax=ax)
    (mesh,) = ax.collections
    assert mesh.get_coordinates()[0, :, 0].tolist() == [10, 50, 51]
    assert mesh.get_array().tolist() == [[1, 0]]
