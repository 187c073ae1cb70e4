from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import jaxhmt as hmt
from tests.cases import assert_close, randn
from tests.cli.commands import NOISY, SIGNAL, save_table


@pytest.fixture
def kernels(monkeypatch):
    """Replaces `deconvolve`, which would compile, by the identity; the list of its kernels."""
    calls = []
    monkeypatch.setattr(hmt, "deconvolve", lambda y, psf, *_, **__: calls.append(psf) or np.nan_to_num(y))
    return calls


def test_a_table_is_sharpened_and_keeps_its_axis_and_no_data(run_command):
    blurred = ndimage.gaussian_filter(SIGNAL, 2)[128:384] + 0.02 * randn(256)
    blurred[40] = -9999
    save_table("c.csv", "t,volts", np.arange(256), blurred)
    outcome = run_command("deconvolve c.csv out.csv --gaussian 2 --missing-value -9999 --plot out.png")
    time, sharp = np.loadtxt("out.csv", delimiter=",", skiprows=1).T
    assert (time == np.arange(256)).all()
    assert sharp[40] == -9999
    assert abs(sharp - SIGNAL[128:384])[41:].max() < 0.3 * abs(blurred - SIGNAL[128:384])[41:].max()
    assert_close(outcome.results[0]["sigma"], 0.02, 0.25, atol=0)
    assert Path("out.png").exists()


def test_kernels_equal_scipys_gaussian_and_the_normalized_file(run_command, kernels):
    Image.fromarray(np.uint8(100 + 9 * randn(40, 40))).save("image.png")
    Image.fromarray(np.uint8([[0, 255, 0], [51, 0, 0]])).convert("RGB").save("psf.png")
    assert run_command("deconvolve image.png first.png --sigma 1 --gaussian 1.5,0").exit_code == 0
    assert run_command("deconvolve image.png second.png --sigma 1 --psf psf.png").exit_code == 0
    assert_close(kernels[0], ndimage.gaussian_filter(np.eye(13)[:, 6:7], (1.5, 0), mode="constant"))
    assert_close(kernels[1], np.array([[0, 5, 0], [1, 0, 0]]) / 6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.npy out.npy --gaussian 1,2", "2 widths"),
        ("a.npy out.npy --gaussian 1e9", "spans more than"),
        ("a.npy out.npy --psf two.npy", "2 different kernels"),
        ("a.npy out.npy --psf zero.npy", "sums to zero"),
        ("a.npy zero.npy --psf zero.npy --force", "zero.npy"),
        ("restart.csv out.csv --gaussian 1", "--axis none"),
    ],
)
def test_invalid_use_is_rejected_and_writes_nothing(run_command, line, message):
    np.save("two.npy", np.eye(2, 5))
    np.save("zero.npy", np.zeros(5))
    save_table("restart.csv", "time,volts", np.arange(1024) % 512, NOISY)
    outcome = run_command(f"deconvolve {line} --sigma 1")
    assert outcome.exit_code == 1
    assert message in outcome.errors
    assert not list(Path().glob("out*"))
    assert np.load("zero.npy").shape == (5,)
