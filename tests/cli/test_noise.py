"""The noise that `denoise` reports, and the noise that it takes from a range, a recording or a model."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import jaxhmt as hmt
from jaxhmt.cli.formats.data import Axis, Data
from jaxhmt.cli.main import main
from jaxhmt.cli.noise_summary import summarize_noise
from jaxhmt.cli.ranges import select_range
from tests import cases
from tests.cli.commands import NOISY, SIGNAL, save_table

STEREO = cases.randn(1024, 2, seed=3) * [0.01, 0.04]


def test_the_library_reports_and_reuses_the_noise(run_command):
    (result,) = run_command("denoise a.npy c.npy").results
    assert result["noise"][0]["sigma"] == pytest.approx([1], abs=0.2)
    (fitted,) = run_command("fit a.npy noise.npz --task noise").results
    assert run_command("inspect noise.npz").results[0]["noise"] == fitted["noise"]
    run_command("denoise a.npy d.npy --noise-file noise.npz")
    np.testing.assert_allclose(np.load("d.npy"), np.load("c.npy"), atol=1e-3)
    assert np.std(np.load("d.npy") - SIGNAL) < 0.5


def test_a_signal_too_sparse_for_error_bars_is_denoised(run_command):
    np.save("a.npy", np.where(np.arange(1024) % 128, np.nan, NOISY))
    (result,) = run_command("denoise a.npy c.npy --sigma 2 --wavelet haar --states 2").results
    assert (result["gaps"], result["noise"][0]["sigma"]) == (1016, pytest.approx([2]))


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((64,), "", "1 signal; shape 64; type float64; removed_rms 0.5\n  noise: sigma 1; white\n"),
        ((300, 64), "--rows", "300 signals; "),
        ((2, 8, 8, 3), "--ndim 2 --channel-axis 3", "2 images of 3 channels; "),
        ((8, 8, 8), "", "1 volume; "),
    ],
)
def test_the_summary_names_what_was_read(run_command, denoise_calls, capsys, shape, options, expected):
    np.save("a.npy", np.ones(shape))
    assert main(["denoise", "a.npy", "c.npy", *options.split()]) == 0
    assert (text := capsys.readouterr().out).startswith(f"a.npy -> c.npy: {expected}")
    assert len(text) < 200


def test_the_summary_lists_the_first_segments(run_command, denoise_calls, capsys):
    save_table("b.csv", "t,volts", np.arange(1024) + np.arange(1024) // 128 * 1000, NOISY)
    main(["denoise", "b.csv", "c.csv"])
    assert capsys.readouterr().out.splitlines()[4:] == [
        "  noise in samples 385 to 512: sigma 1; white",
        "  and 4 more, with sigma 1 to 1",
    ]
    assert run_command("denoise b.csv d.csv").results[0]["noise"][7]["samples"] == [897, 1024]


def test_the_numbers_are_medians_over_the_examples():
    sigma = np.array([[1.0, 4], [2, 5], [9, 6]])
    power = np.broadcast_to(1 + np.cos(2 * np.pi * np.fft.rfftfreq(16)), (3, 2, 9))
    profile, mixing = np.broadcast_to([0.5, 2], (3, 2, 2)), np.array([[1, 0], [0.6, 0.8]])
    summary = summarize_noise(hmt.NoiseModel(sigma, 2.0, 1.0, power, profile, mixing), has_channels=True)
    assert summary | {"description": ""} == {
        "description": "",
        "sigma": [2, 5],
        "sigma_range": [1, 9],
        "gain": [2, 2],
        "offset": [2, 23],
        "neighbour_correlation": pytest.approx([0.5]),
        "profile_range": [0.5, 2],
        "correlation_range": pytest.approx([0.6, 0.6]),
    }


TIMES = np.datetime64("2026-03-01T00:00") + np.arange(8).astype("m8[h]")


@pytest.mark.parametrize(
    ("attributes", "text", "expected"),
    [
        ({}, "2:4", [[2, 3]]),
        ({}, "6:", [[6, 7]]),
        ({"facts": {"rate": 4}}, ":0.75", [[0, 1, 2]]),
        ({"axis": Axis("t", np.arange(-4.0, 4))}, "-3:-1", [[1, 2]]),
        ({"axis": Axis("t", np.arange(80.0, 0, -10))}, "70:50", [[1, 2]]),
        ({"axis": Axis("t", np.arange(8.0) % 4, [4])}, "2:", [[2, 3], [6, 7]]),
        ({"axis": Axis("t", TIMES)}, "2026-03-01T03:00+02:00/2026-03-01T03:00", [[1, 2]]),
    ],
)
def test_a_range_is_in_the_units_of_the_file(attributes, text, expected):
    parts, _ = select_range(Data(np.arange(8), 1, False, "", **attributes), text)
    assert [part.tolist() for part in parts] == expected


def test_a_range_gives_the_noise_of_each_example_and_channel(run_command, denoise_calls):
    x = cases.randn(2, 40, 48, 2) * np.reshape([1, 2, 3, 4], (2, 1, 1, 2)) + 50
    x[:, 20:] *= 9
    np.save("a.npy", x)
    (result,) = run_command("denoise a.npy c.npy --ndim 2 --channel-axis 3 --noise-range :20,8:40").results
    np.testing.assert_allclose(denoise_calls[0]["noise"].sigma, x[:, :20, 8:40].std((1, 2)), 1e-4)
    assert result["noise_range"] == {"range": ":20,8:40", "unit": "pixels", "shape": [20, 32]}


def test_segments_share_the_noise_of_a_range(run_command, denoise_calls, capsys):
    noise = cases.randn(1024)
    save_table("b.csv", "t,volts", np.arange(1024) % 512, noise + np.repeat([0, 20], 512))
    main(["denoise", "b.csv", "c.csv", "--noise-range", "0:256"])
    (line,) = capsys.readouterr().out.splitlines()[1:]
    assert line.startswith("  noise from 0:256 in t (512 samples): sigma ")
    expected = noise.reshape(2, 512)[:, :256].std()
    np.testing.assert_allclose([call["noise"].sigma for call in denoise_calls], [[expected]] * 2, 0.01)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("a.npy --noise-range 0:2000", "STOP <= 1024, in samples"),
        ("a.npy --noise-range 0:0.5", "must be integers"),
        ("a.npy --noise-range 0:x", "'x' is not a finite number"),
        ("a.npy --noise-range 0:32,0:32", "expected START:STOP,"),
        ("a.npy --noise-range 0:15", "--noise-range 0:15: it has 15 samples"),
        ("b.csv --noise-range 2000:", "the axis t runs from 0.0 to 1023.0"),
        ("silent.npy --noise-range :100", "is constant"),
        ("silent.npy --noise-range :200 --missing-value 0", "is 50% gaps"),
        ("a.npy --noise-range :99 --sigma 1", "--noise-range cannot be combined with --sigma"),
        ("a.npy --noise-file b.csv --noise white", "--noise-file cannot be combined with --noise"),
        ("a.npy --noise-file b.csv --noise-range :99", "--noise-file cannot be combined with --noise-range"),
        ("a.npy --noise poisson --sigma 1", "--sigma cannot be combined with --noise poisson"),
        ("a.npy --noise-file missing.wav", "missing.wav: No such file"),
        ("a.npy --noise-file stereo.wav", "number of channels is 2, but the input's is 1"),
        ("a.npy --noise-file image.npy", "number of space axes is 2, but the input's is 1"),
        ("stereo.wav --noise-file fast.wav", "sampling rate is 16000, but the input's is 8000"),
        ("a.npy --noise-file three.npz", "has shape (3,), but must broadcast to ()"),
        ("image.npy --noise-file coloured.npz", "number of space axes is 1, but the input's is 2"),
        ("a.npy --noise-file tree.npz", "fit --task noise"),
        ("a.npy --noise-file c.npy --force", "c.npy is one of the inputs"),
    ],
)
def test_unusable_noise_is_refused(run_command, denoise_calls, arguments, expected):
    np.save("silent.npy", np.where(np.arange(1024) < 100, 0, NOISY))
    np.save("image.npy", NOISY.reshape(32, 32))
    soundfile.write("stereo.wav", STEREO, 8000)
    soundfile.write("fast.wav", STEREO, 16000)
    hmt.save("three.npz", hmt.NoiseModel(np.ones(3)))
    hmt.save("coloured.npz", hmt.NoiseModel(np.array(1.0), spectrum=np.arange(9.0)))
    hmt.save("tree.npz", cases.make_tree_params())
    if "--force" in arguments:
        np.save("c.npy", NOISY)
    assert expected in run_command(f"denoise {arguments.replace(' ', ' c.npy ', 1)}").errors
    assert not denoise_calls


def test_a_recording_may_have_another_format(run_command, denoise_calls):
    soundfile.write("take.wav", 3 * STEREO, 8000)
    save_table("b.csv", "t,left,right", np.arange(1024), *STEREO.T)
    np.save("noise.npy", np.where(np.arange(1024)[:, None] == 7, 100, STEREO))  # with a far outlier
    for arguments in ("take.wav c.wav", "b.csv c.csv --columns left,right"):
        (result,) = run_command(f"denoise {arguments} --noise-file noise.npy").results
        assert result["noise"][0]["sigma"] == pytest.approx(STEREO.std(0), 0.01)
        assert result["noise_file"] == "noise.npy"


def test_recorded_examples_are_matched_or_pooled(run_command, denoise_calls):
    np.save("noise.npy", noise := cases.randn(2, 1024) * [[1], [7]] + [[0], [100]])
    np.save("two.npy", [NOISY] * 2)
    np.save("three.npy", [NOISY] * 3)
    matched, pooled = run_command("denoise two.npy three.npy out --rows --noise-file noise.npy").results
    np.testing.assert_allclose(denoise_calls[0]["noise"].sigma, noise.std(1), 1e-4)
    np.testing.assert_allclose(denoise_calls[1]["noise"].sigma, [np.sqrt(noise.var(1).mean())] * 3, 1e-4)
    assert not matched["warnings"]
    assert "share one model" in pooled["warnings"][0]


def test_a_saved_model_follows_segments_and_empty_channels(run_command, denoise_calls):
    profile, mixing = np.linspace([1, 2], [3, 4], 1024).T, np.array([[1, 0], [0.6, 0.8]])
    hmt.save("noise.npz", hmt.NoiseModel(np.array([1.0, 5]), profile=profile, mixing=mixing))
    left = np.where(np.arange(1024) < 512, NOISY, np.nan)
    save_table("b.csv", "t,left,right", np.r_[:512, 5000:5512], left, NOISY)
    (result,) = run_command("denoise b.csv c.csv --noise-file noise.npz").results
    both, right = (call["noise"] for call in denoise_calls)
    np.testing.assert_allclose(both.profile, [profile[:, :512]], 1e-6)
    np.testing.assert_allclose(
        right.sigma * right.profile[0], [np.hypot(*[[3], [4]] * profile[:, 512:])], 1e-6
    )
    assert (right.mixing, result["noise"][1]["channels"]) == (None, [2])

    soundfile.write("short.wav", STEREO[:100], 8000)
    assert "for another shape" in run_command("denoise short.wav c.wav --noise-file noise.npz").stderr
    assert denoise_calls[-1]["noise"].profile is None


def test_fit_saves_the_noise_of_a_recording_or_a_range(run_command, denoise_calls):
    soundfile.write("room.wav", STEREO, 1000, "FLOAT")
    assert run_command("fit room.wav all.npz --task noise --noise-only --plot noise.svg").exit_code == 0
    run_command("fit room.wav part.npz --task noise --noise-range 0:0.1")
    np.testing.assert_allclose(hmt.load("all.npz").sigma, STEREO.std(0), 1e-4)
    np.testing.assert_allclose(hmt.load("part.npz").sigma, STEREO[:100].std(0), 1e-4)
    assert "Frequency, Hz" in Path("noise.svg").read_text()

    soundfile.write("take.wav", STEREO, 2000)
    assert "sampling rate is 1000" in run_command("denoise take.wav c.wav --noise-file all.npz").errors
    assert "one input file, not 2" in run_command("fit a.npy b.csv m.npz --task noise").errors
    assert "--noise-only does not apply" in run_command("fit a.npy m.npz --noise-only").errors
    assert (
        "cannot be combined" in run_command("fit a.npy m.npz --task noise --noise-only --noise white").errors
    )
