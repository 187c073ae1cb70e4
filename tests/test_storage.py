import io
import os
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from jaxhmt import storage
from tests import cases, stored_models

VERSION_1 = Path(__file__).parent / "data" / "version_1"


@pytest.fixture
def model_path(tmp_path):
    hmt.save(tmp_path / "model", cases.make_tree_params())
    return tmp_path / "model"


def test_file_of_format_version_1_loads():
    expected = hmt.tree_params([0.25, 0.75], [[[1, 0], [0.5, 0.5]]], [[1, 16], [0.5, 4]], [[0, 1], [-2, 3]])
    cases.assert_identical(hmt.load(VERSION_1 / "tree.npz"), expected)


@pytest.mark.parametrize("name", stored_models.MODELS)
def test_released_model_gives_released_output(name):
    model = hmt.load(VERSION_1 / f"{name}.npz")
    with np.load(VERSION_1 / "expected.npz") as arrays:
        x, expected = arrays[f"{name}.input"], arrays[f"{name}.output"]
    np.testing.assert_allclose(stored_models.MODELS[name].query(model, x), expected, rtol=1e-3, atol=1e-3)
    assert hmt.load_notes(VERSION_1 / f"{name}.npz") == {"name": name}


def test_prior_of_format_version_2_gives_its_output():
    directory = VERSION_1.with_name("version_2")
    with np.load(directory / "expected.npz") as arrays:
        x, expected = arrays["prior.input"], arrays["prior.output"]
    result = hmt.denoise(x, 1.0, channel_axis=0, prior=hmt.load(directory / "prior.npz"))
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)


def test_released_noise_model_keeps_each_field():
    noise = hmt.load(VERSION_1 / "noise_model.npz")
    names = ("sigma", "gain", "reference", "spectrum", "profile", "mixing", "uncertainty")
    assert [np.ravel(getattr(noise, name))[0] for name in names] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("options", "features"), [({"scaling": "parent", "tying": "none"}, 2), ({"emission": "student_t"}, None)]
)
def test_every_part_loads_bit_for_bit_with_x64_off(tmp_path, options, features, dtype):
    params = cases.make_params(cases.make_pyramid(features=features, dtype=dtype), **options)
    params = replace(params, transitions=np.asfortranarray(params.transitions))
    hmt.save(str(tmp_path / "model"), params)
    cases.assert_identical(hmt.load(tmp_path / "model"), params)
    assert os.listdir(tmp_path) == ["model"]


def test_truncated_or_corrupted_file_is_rejected(model_path):
    original = model_path.read_bytes()
    flipped = (
        original[:offset] + bytes([original[offset] ^ 1 << offset % 8]) + original[offset + 1 :]
        for offset in range(len(original))
    )
    for content in (
        *flipped,
        *(original[:length] for length in range(0, len(original), 23)),
        original + b"\0",
    ):
        model_path.write_bytes(content)
        with pytest.raises(hmt.ModelFileError, match=r"damaged|more than the limit"):
            hmt.load(model_path)


def test_newer_file_is_rejected(model_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", storage.VERSION + 1)
        hmt.save(model_path, cases.make_tree_params())
    with pytest.raises(hmt.ModelFileError, match=r"newer.*upgrade"):
        hmt.load(model_path)


def test_other_archives_and_pickles_are_rejected(tmp_path):
    for arrays in ({"weights": np.ones(3)}, {"metadata": np.array([{"version": 1}])}):
        np.savez(tmp_path / "other.npz", **arrays)
        with pytest.raises(hmt.ModelFileError, match="not a jaxhmt model"):
            hmt.load(tmp_path / "other.npz")


def test_file_that_exceeds_max_bytes_is_rejected(model_path):
    with pytest.raises(hmt.ModelFileError, match="max_bytes=100"):
        hmt.load(model_path, max_bytes=100)

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    for content, limit in ((header.getvalue(), storage.MAX_BYTES), (bytes(10**6), 10**5)):
        with zipfile.ZipFile(model_path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("metadata.npy", content)
        with pytest.raises(hmt.ModelFileError, match="more than the limit"):
            hmt.load(model_path, max_bytes=limit)


def test_failed_save_preserves_the_existing_file(model_path, monkeypatch):
    class Unregistered(NamedTuple):
        scales: np.ndarray

    def raise_disk_full(descriptor):
        raise OSError("no space left")

    old, new = model_path.read_bytes(), cases.make_tree_params(seed=1)
    with pytest.raises(ValueError, match="Unregistered is not a registered type"):
        hmt.save(model_path, replace(new, emission=Unregistered(np.ones((3, 2)))))
    with pytest.raises(ValueError, match="must be one of"):
        hmt.save(model_path, {"params": new})
    with pytest.raises(ValueError, match="traced"):
        jax.jit(lambda params: hmt.save(model_path, params))(new)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        hmt.save(model_path, new)
    assert model_path.read_bytes() == old
    assert list(model_path.parent.iterdir()) == [model_path]


def test_numpy_scalars_as_options(tmp_path):
    labels = [np.arange(2), np.arange(4) % 2, 0]
    params = hmt.init(cases.make_pyramid(), model=np.str_("tree"), tying=labels, classes=np.int64(2))
    hmt.save(tmp_path / "model.npz", params)
    assert hash(hmt.load(tmp_path / "model.npz").structure) == hash(params.structure)


def test_notes_and_overwriting(model_path):
    assert hmt.load_notes(model_path) == {}
    model_path.chmod(0o600)
    hmt.save(model_path, cases.make_tree_params(), notes={"wavelet": "db2"})
    with pytest.raises(FileExistsError):
        hmt.save(model_path, cases.make_tree_params(), overwrite=False)
    assert hmt.load_notes(model_path) == {"wavelet": "db2"}
    assert model_path.stat().st_mode & 0o777 == 0o600
    assert list(model_path.parent.iterdir()) == [model_path]


def test_bfloat16_round_trips_and_float8_is_rejected(model_path):
    params = jax.tree.map(lambda leaf: leaf.astype(jax.numpy.bfloat16), cases.make_tree_params())
    hmt.save(model_path, params)
    with pytest.raises(ValueError, match="cannot hold float8"):
        hmt.save(model_path, jax.tree.map(lambda leaf: leaf.astype(jax.numpy.float8_e4m3fn), params))
    cases.assert_identical(hmt.load(model_path), params)


def test_renamed_class_keeps_its_tag(model_path, request):
    request.addfinalizer(lambda: setattr(hmt.Params, "__name__", "Params"))
    hmt.Params.__name__ = "Renamed"
    assert isinstance(hmt.load(VERSION_1 / "tree.npz").emission, hmt.Gaussian)

    class Rayleigh(NamedTuple):
        scales: np.ndarray

    hmt.register_emission(Rayleigh, log_density=lambda emission, w: w, tag="rayleigh-1")
    hmt.save(model_path, replace(cases.make_tree_params(), emission=Rayleigh(np.ones((3, 2)))))
    assert re.findall(rb'"type": "([^"]+)"', model_path.read_bytes()) == [
        b"Params",
        b"rayleigh-1",
        b"Structure",
    ]
    assert isinstance(hmt.load(model_path).emission, Rayleigh)
