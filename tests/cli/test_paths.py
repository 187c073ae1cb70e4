"""Directories as inputs, the names of outputs, and refusals before any computation."""

import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxhmt as hmt
from jaxhmt.cli import formats
from tests.cli.commands import NOISY, replace_denoiser


def test_a_directory_yields_its_supported_files_sorted(run_command, denoise_calls):
    Path("b.csv").rename("B.DAT")
    for name in ("._a.npy", "notes.pdf", "a.npy.plot.png"):
        Path(name).write_bytes(b"invalid content")
    skipped = ["._a.npy", "a.npy.plot.png", "notes.pdf"]
    for expected_skipped in (skipped, [*skipped, "output"]):
        outcome = run_command("denoise . output --force")
        assert [result["output"] for result in outcome.results] == ["output/B.DAT", "output/a.npy"]
        assert (outcome.exit_code, outcome.skipped) == (0, expected_skipped)
        assert "notes.pdf" in outcome.stderr
    np.testing.assert_array_equal(np.load("output/a.npy"), NOISY / 2)


def test_a_directory_needs_supported_files_and_another_output_directory(run_command, denoise_calls):
    os.mkdir("empty")
    assert "has no file that ends in" in run_command("denoise empty output").errors
    assert "both an input and the output" in run_command("denoise . ./ --format npy --force").errors
    assert "need a directory" in run_command("denoise . c.npy").errors
    assert not denoise_calls


def test_output_conflicts_are_reported_before_any_file_is_denoised(run_command, monkeypatch, capsys):
    os.mkdir("output")
    Path("output/b.csv").touch()
    stderr_at_call = []
    replace_denoiser(monkeypatch, lambda x, **_: stderr_at_call.append(capsys.readouterr().err) or x)
    assert run_command("denoise a.npy b.csv output").exit_code == 1
    assert "output/b.csv exists" in stderr_at_call[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("volume.npy volume.csv", "cannot hold a result of 3 axes"),
        ("a.npy b.csv/c.npy", "not a writable directory"),
        ("a.npy c.csv --format npy", "must end in .npy"),
        ("a.npy c.npy --plot c.gif", "must end in .png"),
        ("photo.jpg clean.jpg", "write clean.png"),
        ("photo.jpg photo.jpg", "write photo.png"),
    ],
)
def test_an_impossible_output_is_refused_before_denoising(run_command, denoise_calls, arguments, message):
    np.save("volume.npy", np.ones((8, 8, 8)))
    Image.new("L", (8, 8)).save("photo.jpg")
    assert message in run_command(f"denoise {arguments}").errors
    assert not denoise_calls


def test_a_jpeg_input_has_a_png_output(run_command, denoise_calls):
    Image.new("L", (8, 8), 100).save("photo.jpeg")
    assert run_command("denoise photo.jpeg output/").exit_code == 0
    with Image.open("output/photo.png") as image:
        assert (image.format, image.getextrema()) == ("PNG", (50, 50))


def test_a_read_only_layout_needs_npy_output(run_command, denoise_calls, monkeypatch):
    read = formats.read
    monkeypatch.setattr(formats, "read", lambda *arguments: replace(read(*arguments), write="the cause"))
    errors = run_command("denoise a.npy b.csv output").errors
    assert (errors.count("the cause"), errors.count("--format npy"), denoise_calls) == (2, 2, [])
    assert "the cause" in run_command("inspect b.csv").stderr
    assert run_command("denoise a.npy b.csv output --format npy").exit_code == 0
    assert sorted(os.listdir("output")) == ["a.npy", "b.npy"]


def test_inspect_distinguishes_unsupported_files_from_damaged_models(run_command):
    Path("notes.pdf").write_bytes(b"%PDF-1.7")
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
    np.savez("arrays.npz", x=NOISY)
    errors = run_command("inspect notes.pdf book.xlsx arrays.npz").errors
    assert (errors.count("unsupported file type"), errors.count("archive of arrays")) == (2, 1)
    assert "damaged" not in errors
    hmt.save("model.bin", hmt.tree_params([1.0], np.empty(0), [[1.0]]))
    assert run_command("inspect model.bin").results[0]["kind"] == "Params"
    Path("model.npz").write_bytes(Path("model.bin").read_bytes()[:200])
    assert "damaged" in run_command("inspect model.npz").errors
