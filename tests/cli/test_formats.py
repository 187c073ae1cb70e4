"""NPY files, and what all formats share."""

import gzip

import numpy as np
import pytest

from jaxhmt.cli import formats
from jaxhmt.cli.formats.data import ReadOptions, quantize_samples


def read_file(path, **options):
    return formats.read(path, ReadOptions(**{"max_samples": 10**6} | options))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "u8"])
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_integers_are_rounded_and_saturated(dtype, source):
    values, (warning,) = quantize_samples(np.array([-1e30, 0.4, 1.6, 1e30], source), dtype)
    assert values.tolist() == [np.iinfo(dtype).min, 0, 2, np.iinfo(dtype).max]
    assert warning.startswith("2 values")


def test_npy_keeps_its_type_and_axes(tmp_path):
    np.save(path := tmp_path / "x.npy", x := np.arange(100, dtype=">i2").reshape(2, 50))
    with pytest.raises(ValueError, match=r"ambiguous.*--channel-axis"):
        read_file(path)
    assert read_file(path, rows=True).axes == {"ndim": 1, "channel_axis": None}
    data = read_file(path, channel_axis=0)
    assert (data.values.shape, data.quantization_step) == ((50, 2), 1)
    formats.write(path, data.write, data.values + 0.6, overwrite=True)
    np.testing.assert_array_equal(np.load(path), (x + 1).astype(">i2"), strict=True)


@pytest.mark.parametrize("shape", [(8, 1024), (480, 15), (8, 64, 256)])
def test_npy_with_a_thin_shape_needs_ndim(tmp_path, shape):
    np.save(path := tmp_path / "x.npy", np.ones(shape))
    with pytest.raises(ValueError, match=r"ambiguous.*--ndim"):
        read_file(path)
    assert read_file(path, ndim=2).ndim == 2


@pytest.mark.parametrize(
    "content", [np.array([{}]), np.ones(9, complex), np.array(["a"]), np.ones(0), 1.0, [1, np.inf], [np.nan]]
)
def test_npy_without_real_finite_samples_is_refused(tmp_path, content):
    np.save(tmp_path / "x.npy", content)
    with pytest.raises(ValueError, match=r"objects|real numbers|no samples|infinite|only gaps"):
        read_file(tmp_path / "x.npy")


def test_the_sample_limit_is_checked_against_the_header(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(10**6 + 1, "u1"))
    with pytest.raises(ValueError, match=r"over the limit.*--max-samples"):
        read_file(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.png", {"rows": True}),
        ("x.nii.gz", {"channel_axis": 0}),
        ("x.npy", {"header_rows": 0}),
        ("x.wav", {"axis": "none"}),
    ],
)
def test_an_option_of_another_format_is_refused(tmp_path, name, options):
    with pytest.raises(ValueError, match=f"does not apply to a {name[1:]} file"):
        read_file(tmp_path / name, **options)


def test_only_a_nii_gz_output_is_compressed(tmp_path):
    def write_bytes(file, values):
        file.write(values.tobytes())
        return []

    for name in ("x.nii", "x.NII.GZ"):
        formats.write(tmp_path / name, write_bytes, np.arange(3, dtype="u1"), overwrite=False)
    assert (
        gzip.decompress((tmp_path / "x.NII.GZ").read_bytes())
        == (tmp_path / "x.nii").read_bytes()
        == b"\0\1\2"
    )
