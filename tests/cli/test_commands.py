"""The commands around the library. The manual's examples run the rest of them."""

import os
from pathlib import Path

import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases
from tests.cli.commands import NOISY, SIGNAL, replace_denoiser


def test_other_files_are_processed_after_an_error(run_command, denoise_calls):
    for suffix in ("wav", "png", "tif", "npy"):
        Path(f"bad.{suffix}").write_bytes(b"invalid content")
    exit_code, results, errors, *_ = run_command(
        "denoise bad.wav a.npy bad.png bad.tif bad.npy missing.csv b.doc b.csv out"
    )
    assert (exit_code, [result["input"] for result in results]) == (1, ["a.npy", "b.csv"])
    assert "No such file" in errors
    assert sorted(os.listdir("out")) == ["a.npy", "b.csv"]
    np.testing.assert_array_equal(np.load("out/a.npy"), NOISY / 2)
    assert results[0]["removed_rms"] == pytest.approx([np.sqrt(np.mean(NOISY**2)) / 2])


def test_each_channel_reports_its_own_change(run_command, denoise_calls):
    np.save("a.npy", [[6, np.nan, -6, 6, 6], [2, 2, 2, -2, np.nan]])
    (result,) = run_command("denoise a.npy c.npy --channel-axis 0").results
    assert (result["removed_rms"], result["gaps"]) == ([3, 1], 2)


def test_options_reach_the_library(run_command, denoise_calls):
    assert (
        run_command("denoise b.csv c.npy --sigma 2 --noise white --levels 3 --outliers remove").exit_code == 0
    )
    assert denoise_calls == [
        {"ndim": 1, "channel_axis": None, "sigma": 2, "noise": "white", "levels": 3, "outliers": "remove"}
    ]
    np.testing.assert_array_equal(np.load("c.npy"), NOISY / 2)


def test_existing_files_are_replaced_only_with_force(run_command, denoise_calls):
    os.mkdir("other")
    np.save("other/a.npy", SIGNAL)
    original = Path("b.csv").read_bytes()
    assert "--force" in run_command("denoise a.npy b.csv").errors
    assert "--force" in run_command("denoise b.csv b.csv").errors
    assert "need a directory" in run_command("denoise a.npy other/a.npy b.csv --force").errors
    assert "another result" in run_command("denoise a.npy other/a.npy out --force").errors
    assert "must end in .npz" in run_command("fit a.npy b.csv --force").errors
    assert "must end in one of .csv" in run_command("denoise b.csv b.wav").errors
    assert Path("b.csv").read_bytes() == original
    np.testing.assert_array_equal(np.load("out/a.npy"), NOISY / 2)
    assert run_command("denoise a.npy a.npy --force").exit_code == 0
    np.testing.assert_array_equal(np.load("a.npy"), NOISY / 2)


def test_a_failure_leaves_the_old_output_unchanged(run_command, denoise_calls, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left")

    original = Path("b.csv").read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_command("denoise a.npy b.csv --force")[:3] == (1, [], "No space left")
    replace_denoiser(monkeypatch, lambda x, **_: x * np.nan)
    assert "not finite" in run_command("denoise a.npy b.csv --force").errors
    assert (Path("b.csv").read_bytes(), sorted(os.listdir())) == (original, ["a.npy", "b.csv"])


def test_fit_and_sample_match_the_library(run_command):
    assert run_command("fit b.csv model.npz --wavelet haar --levels 2").results[0]["status"] == "converged"
    coeffs = hmt.dwt((NOISY - NOISY.mean())[None], "haar", 2, ndim=1)
    cases.assert_close(params := hmt.load("model.npz"), hmt.fit(hmt.init(coeffs), coeffs).params, 1e-5)
    assert (
        run_command("inspect model.npz").results[0]["emission.variances"]
        == params.emission.variances.tolist()
    )

    assert run_command("sample model.npz sampled.npy --like a.npy").exit_code == 0
    sampled = np.load("sampled.npy")  # Haar's scaling coefficients are the block means
    np.testing.assert_allclose(sampled.reshape(-1, 4).mean(1), NOISY.reshape(-1, 4).mean(1), atol=1e-5)
    assert np.std(sampled - NOISY) > 1
    assert "fit --task classifier" in run_command("classify model.npz a.npy").errors


def test_fit_and_sample_ignore_gaps_padding_and_no_data(run_command):
    np.save("a.npy", x := np.where(np.arange(1024) % 200, NOISY, -9999))
    np.save("short.npy", np.where(np.arange(301) == 77, np.nan, NOISY[:301] + 1e3))
    np.save("empty.npy", [np.full(1024, -9999), NOISY])
    options = "--ndim 1 --missing-value -9999"
    run_command(f"fit a.npy short.npy empty.npy model.npz --wavelet haar --levels 2 --states 1 {options}")
    np.testing.assert_allclose(hmt.load("model.npz").emission.variances, 1, atol=0.15)
    run_command(f"sample model.npz c.npy --like a.npy {options}")
    np.testing.assert_array_equal(np.load("c.npy") < -10, x == -9999)


def test_fit_refuses_unreadable_files_and_unused_options(run_command):
    assert "fit aborted: 1 of 2 inputs" in run_command("fit a.npy missing.npy model.npz").errors
    assert (
        "--states does not apply"
        in run_command("fit a.npy b.csv model.npz --task segmenter --states 3").errors
    )
    np.save("short.npy", NOISY[:99])
    assert "differ in size" in run_command("fit a.npy short.npy model.npz --task classifier").errors
    assert not Path("model.npz").exists()


def test_segment_appends_a_text_column(run_command, monkeypatch):
    os.mkdir("train")
    np.save("train/calm.npy", cases.randn(512))
    np.save("train/=storm.npy", 8 * cases.randn(1100, seed=1))
    fitted = run_command("fit train/calm.npy train/=storm.npy model.npz --task segmenter").results[0]
    assert (fitted["classes"], fitted["examples"]) == (["=storm", "calm"], [2, 1])
    x = cases.randn(1024, seed=2) * np.repeat([1, 8], 512)
    np.savetxt("b.csv", np.c_[np.arange(1024), x], "%g", ";", header="t;volts", comments="")
    assert run_command("segment model.npz b.csv labelled.csv --plot labels.svg").exit_code == 0
    lines, input_lines = (Path(name).read_text().splitlines() for name in ("labelled.csv", "b.csv"))
    assert [lines[row].removeprefix(input_lines[row]) for row in (0, 200, 800)] == [
        ";segment",
        ";calm",
        ";'=storm",
    ]
    replace_denoiser(monkeypatch, lambda values, **_: np.zeros_like(values))
    np.save("a.npy", np.where(np.arange(1024) == 200, -9999, x))
    assert "1 gaps and no-data" in run_command("segment model.npz a.npy c.npy --missing-value -9999").stderr
    assert np.load("c.npy")[[200, 800]].tolist() == ["calm", "=storm"]
    np.save("five.npy", cases.randn(64, 5))
    assert "5 channels" in run_command("segment model.npz five.npy labels.npy --channel-axis 1").errors


def test_prior_is_trained_on_the_files_and_passed_to_denoise(run_command, denoise_calls, monkeypatch):
    prior, training_calls = hmt.load(Path(__file__).parents[1] / "data" / "version_1" / "prior.npz"), []

    def train_prior(examples, key, *, steps, states, progress):
        training_calls.append((np.shape(examples), steps, states))
        return prior

    monkeypatch.setattr(hmt, "train_prior", train_prior)
    assert run_command("fit a.npy b.csv prior.npz --task prior --steps 7 --states 2").exit_code == 0
    assert training_calls == [((2, 1024), 7, 2)]
    assert run_command("denoise a.npy c.npy --prior prior.npz").exit_code == 0
    cases.assert_identical(denoise_calls[0]["prior"], prior)

    hmt.save("model.npz", cases.make_tree_params())
    assert "fit --task prior" in run_command("denoise a.npy d.npy --prior model.npz").errors
