"""What `denoise` does around the library: no-data values, outliers, segments and rounding."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import pywt

from jaxhmt.cli import figures, formats, no_data
from jaxhmt.cli.formats.data import Axis, Data
from tests import cases
from tests.cli.commands import NOISY, replace_denoiser, save_table


@pytest.fixture
def library_inputs(monkeypatch):
    """Replaces `denoise` by each signal's mean; the list of the arrays that it received."""
    arrays = []

    def compute_mean(x, ndim, channel_axis, **_):
        arrays.append(x.copy())
        axes = tuple(axis - (channel_axis is not None) for axis in range(-ndim, 0))
        return np.broadcast_to(np.nanmean(x, axes, keepdims=True), x.shape)

    replace_denoiser(monkeypatch, compute_mean)
    return arrays


def override_data(monkeypatch, **attributes):
    read = formats.read
    monkeypatch.setattr(formats, "read", lambda *arguments: replace(read(*arguments), **attributes))


@pytest.mark.parametrize("options", ["", "--format npy"])
@pytest.mark.parametrize(
    ("dtype", "value"), [("i2", "-9999"), ("f4", "-999.9"), ("f4", "-1e30"), ("f8", "nan")]
)
def test_missing_values_are_masked_and_written_back(run_command, library_inputs, dtype, value, options):
    np.save("a.npy", x := np.array([1, float(value), 3, 77, 5], dtype))
    (result,) = run_command(
        f"denoise a.npy c.npy --missing-value {value} --missing-value 77 {options}"
    ).results
    np.testing.assert_array_equal(library_inputs[0], [1, np.nan, 3, np.nan, 5])
    np.testing.assert_array_equal(np.load("c.npy"), [3, x[1], 3, 77, 3])
    assert (result["no_data"], result["gaps"]) == (2, 0)
    assert result["removed_rms"] == pytest.approx([np.sqrt(8 / 3)])


def test_declared_no_data_is_kept_and_gaps_are_filled(run_command, library_inputs, monkeypatch):
    np.save("a.npy", [1, np.nan, 3, -5, np.nan])
    override_data(monkeypatch, no_data=np.arange(5) == 4, no_data_value=-5)
    assert run_command("denoise a.npy c.npy").results[0]["gaps"] == 1
    np.testing.assert_array_equal(np.load("c.npy"), [2, 2, 2, -5, np.nan])
    (result,) = run_command("inspect a.npy").results
    assert (result["range"], result["gaps"], result["no_data"]) == ([1, 3], 1, 2)


@pytest.mark.parametrize(
    ("dtype", "values", "missing_values", "estimate", "expected"),
    [
        ("u1", [0, 1, 2, 9], [0], [7, -3, 0.4, 8], [0, 1, 1, 8]),
        ("u1", [255, 254, 9, 9], [255, 254], [7, 7, 300, 254], [255, 254, 253, 253]),
        ("i2", [-4, 4, 4, 4], [0], [-0.5, 0.3, 0.5, -3], [-1, 1, 1, -3]),
    ],
)
def test_no_estimate_is_stored_as_no_data(
    run_command, monkeypatch, dtype, values, missing_values, estimate, expected
):
    np.save("a.npy", np.array(values, dtype))
    replace_denoiser(monkeypatch, lambda x, **_: jnp.array(estimate, float))
    run_command("denoise a.npy c.npy" + "".join(f" --missing-value {value}" for value in missing_values))
    np.testing.assert_array_equal(np.load("c.npy"), np.array(expected, dtype), strict=True)


def test_channels_without_data_do_not_reach_the_library(run_command, library_inputs):
    x = cases.randn(3, 5, 6, 2)
    x[0, ..., 1], x[2] = -9999, -9999
    np.save("a.npy", x)
    assert run_command("denoise a.npy c.npy --ndim 2 --channel-axis 3 --missing-value -9999").exit_code == 0
    assert [array.shape for array in library_inputs] == [(1, 5, 6, 1), (1, 5, 6, 2)]
    np.testing.assert_allclose(
        np.load("c.npy"), np.broadcast_to(x.mean((1, 2), keepdims=True), x.shape), 1e-5
    )
    np.save("a.npy", x[2])
    assert "only no-data" in run_command("denoise a.npy d.npy --ndim 1 --missing-value -9999").errors


def test_a_channel_of_only_gaps_is_reported(run_command, library_inputs):
    np.save("a.npy", [[1, np.nan], [3, np.nan]])
    assert "only gaps" in run_command("denoise a.npy c.npy --channel-axis 1").stderr
    np.testing.assert_array_equal(np.load("c.npy"), [[2, np.nan], [2, np.nan]])


def test_an_example_of_many_gaps_is_not_imputed(run_command, library_inputs):
    x = cases.randn(3, 100)
    x[1, :5] = np.nan
    assert np.isfinite(no_data.impute_missing(Data(x, 1, False, "")).values).all()
    x[1, :6] = np.nan
    np.save("a.npy", x)
    assert "example 2 is 6% gaps" in run_command("fit a.npy b.csv model.npz --rows --task classifier").errors


@pytest.mark.parametrize("sentinels", [[-9999], [-9999, 9999], [-1e30, -9999, -999]])
def test_undeclared_sentinels_do_not_affect_other_samples(run_command, library_inputs, sentinels):
    x = NOISY.copy()
    x[::100] = np.resize(sentinels, 11)
    save_table("b.csv", "t,volts,large", np.arange(1024), x, 1e5 * NOISY)
    (result,) = run_command("denoise b.csv c.npy").results
    is_sentinel = np.arange(1024) % 100 == 0
    np.testing.assert_array_equal(np.isnan(library_inputs[0]), np.c_[is_sentinel, np.zeros(1024)])
    np.testing.assert_array_equal(np.load("c.npy")[::100, 0], x[::100])
    assert result["outliers"] == 11
    assert "--missing-value" in result["warnings"][0]
    assert "--outliers remove" in result["warnings"][0]


def test_removed_outliers_are_estimated_and_no_data_is_kept(run_command, library_inputs):
    x = NOISY.copy()
    x[[5, 6, 7]] = 1e4, -77, np.nan
    np.save("a.npy", x)
    (result,) = run_command("denoise a.npy c.npy --outliers remove --missing-value -77").results
    mean = np.delete(x, [5, 6, 7]).mean()
    np.testing.assert_allclose(np.load("c.npy")[5:8], [mean, -77, mean], 1e-5)
    assert (result["outliers"], result["no_data"], result["gaps"]) == (1, 1, 1)
    assert "replaced by estimates" in result["warnings"][0]


def test_an_outlier_without_an_estimate_is_kept(run_command, library_inputs, monkeypatch):
    np.save("a.npy", np.where(np.isin(np.arange(1024), [2, 500]), 1e4, NOISY))
    override_data(monkeypatch, axis=Axis("t", np.arange(1024.0), [5]))
    run_command("denoise a.npy c.npy --outliers remove")
    assert np.flatnonzero(~(np.load("c.npy") < 20)).tolist() == [2]


@pytest.mark.parametrize(
    "values",
    [
        pywt.data.ecg(),
        1000 / (1 + (np.arange(1024) - 500.0) ** 2) + cases.randn(1024),
        255 * (NOISY > 5).astype("u1"),
        np.random.default_rng(0).poisson(0.05, 1024),
        np.array([1, 1.1, 1.05, 9]),
    ],
    ids=["ecg", "narrow_peak", "binary_mask", "sparse_counts", "short"],
)
def test_ordinary_spikes_are_not_outliers(values):
    assert no_data.mark_outliers(Data(values, 1, False, "")).no_data is None


def test_segments_are_denoised_separately(run_command, library_inputs, monkeypatch):
    override_data(monkeypatch, axis=Axis("t", np.arange(1024.0), [300, 305]))
    (result,) = run_command("denoise a.npy c.npy").results
    expected = np.r_[np.full(300, NOISY[:300].mean()), NOISY[300:305], np.full(719, NOISY[305:].mean())]
    np.testing.assert_allclose(np.load("c.npy"), expected, 1e-5)
    assert result["segments"] == 3
    assert "samples 301 to 305 are unchanged" in result["warnings"][0]


def test_the_axis_option_controls_the_segments(run_command, library_inputs):
    save_table("b.csv", "t,volts", np.r_[:512, 5000:5512], NOISY)
    run_command("denoise b.csv c.npy --axis t")
    run_command("denoise b.csv d.npy --axis none --columns volts")
    assert [array.size for array in library_inputs] == [512, 512, 1024]


def test_the_plot_uses_the_axis_and_is_interrupted_at_breaks():
    times = np.datetime64("2026-03-01T00:00") + np.array([0, 1, 60, 61], "m8[m]")
    data = Data(values := np.arange(4.0), 1, False, "", axis=Axis("timestamp", times, [2]))
    for figure in (
        figures.draw_estimate(data, values, values),
        figures.draw_comparison(data, values, ""),
        figures.draw_segmentation(data, np.array(list("aabb"))),
    ):
        ax = figure.axes[-1]
        assert ax.get_xlabel() == "timestamp"
        np.testing.assert_array_equal(ax.lines[-1].get_xdata(), times[[0, 1, 2, 2, 3]])
        np.testing.assert_array_equal(ax.lines[-1].get_ydata(), [0, 1, np.nan, 2, 3])


def test_rounding_that_undoes_the_gain_is_reported(run_command, monkeypatch):
    clean = np.linspace(0, 20, 1024)[:, None]
    replace_denoiser(monkeypatch, lambda x, **_: clean)
    for noise_std, warning_count in ((5, 0), (0.4, 1)):
        np.save("a.npy", np.rint(clean.T + noise_std * cases.randn(1, 1024)).astype("i2"))
        (result,) = run_command("denoise a.npy c.npy --channel-axis 0 --force").results
        assert len(result["warnings"]) == warning_count
    assert result["rounding_rms"] == pytest.approx([np.sqrt(np.mean((np.load("c.npy") - clean.T) ** 2))])
    assert "--format npy" in result["warnings"][0]
    assert run_command("denoise a.npy d.npy --channel-axis 0 --format npy").stderr == ""
    np.testing.assert_array_equal(np.load("d.npy"), clean.T, strict=True)
