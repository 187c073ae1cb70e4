"""NIfTI files keep their header and get new voxels, as checked by nibabel."""

import gzip

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxhmt.cli import formats
from jaxhmt.cli.formats.data import ReadOptions

AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
both_versions = pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
both_suffixes = pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.nii"


def create_voxels(shape, dtype="i2"):
    return np.random.default_rng(0).integers(100, size=shape).astype(dtype)


def save_image(path, voxels, image_type=nibabel.Nifti1Image, byte_order="<", **fields):
    header = image_type.header_class(endianness=byte_order)
    image = image_type(voxels, AFFINE, header, dtype=voxels.dtype)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"acquired on a phantom"))
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)


def load_voxels(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def read_bytes(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read_file(path, **options):
    return formats.read(path, ReadOptions(**{"max_samples": 10**6} | options))


def write_values(path, writer, values):
    return formats.write(path, writer, values, overwrite=True)


@both_versions
@both_suffixes
@pytest.mark.parametrize(("byte_order", "dtype"), [("<", "u1"), (">", "i2"), ("<", "f4")])
def test_only_the_voxels_change(path, image_type, suffix, byte_order, dtype):
    path, voxels = path.with_suffix(suffix), create_voxels((4, 5, 6), dtype)
    save_image(path, voxels, image_type, byte_order)
    original, data = read_bytes(path), read_file(path)
    assert_array_equal(data.values, voxels, strict=True)
    assert (data.ndim, data.quantization_step, data.no_data_value) == (3, dtype != "f4", None)
    assert write_values(path, data.write, data.values + 1.0) == []
    assert_array_equal(load_voxels(path), voxels + 1)
    assert read_bytes(path)[: -voxels.nbytes] == original[: -voxels.nbytes]


def test_scaling_is_kept_and_saturates(path):
    save_image(path, voxels := create_voxels((4, 5, 6)), scl_slope=-0.25, scl_inter=1000)
    data = read_file(path)
    assert_array_equal(data.values, 1000 - 0.25 * voxels)
    assert data.quantization_step == 0.25
    values = data.values + 0.3
    values[0, 0, 0] = 1e6
    assert "1 values were saturated" in write_values(path, data.write, values)[0]
    expected = data.values + 0.25
    expected[0, 0, 0] = 1000 + 0.25 * 2**15
    assert_allclose(load_voxels(path), expected)


@pytest.mark.parametrize(
    ("shape", "ndim", "expected_ndim", "permutation"),
    [
        ((4, 5, 6, 3), None, 3, (3, 0, 1, 2)),
        ((4, 5, 6, 1, 3), None, 3, (4, 3, 0, 1, 2)),
        ((4, 5), None, 2, (0, 1)),
        ((4, 1, 6), None, 2, (0, 1, 2)),
        ((4, 5, 1, 7), None, 2, (3, 0, 1, 2)),
        ((1, 1, 1, 7), None, 1, (0, 1, 2, 3)),
        ((9,), None, 1, (0,)),
        ((4, 5, 6, 3), 2, 2, (3, 2, 0, 1)),
        ((4, 5, 6, 3), 1, 1, (2, 1, 0, 3)),
    ],
)
def test_space_axes_come_last(path, shape, ndim, expected_ndim, permutation):
    save_image(path, voxels := create_voxels(shape))
    data = read_file(path, ndim=ndim)
    assert data.ndim == expected_ndim
    assert_array_equal(data.values, voxels.transpose(permutation).squeeze(), strict=True)
    write_values(path, data.write, data.values + 1.0)
    assert_array_equal(load_voxels(path), voxels + 1, strict=True)


@pytest.mark.parametrize(("shape", "ndim"), [((4, 5, 1), 3), ((4, 5, 6), 1)])
def test_ndim_without_matching_axes_is_refused(path, shape, ndim):
    save_image(path, create_voxels(shape))
    with pytest.raises(ValueError, match="--ndim must be"):
        read_file(path, ndim=ndim)


def test_nan_is_no_data(path):
    voxels = create_voxels((4, 5, 6), "f4")
    voxels[0] = np.nan
    save_image(path, voxels)
    data = read_file(path)
    assert np.isnan(data.no_data_value)
    write_values(path, data.write, data.values + 1)
    assert_array_equal(load_voxels(path), voxels + 1)


@pytest.mark.parametrize("dtype", ["c8", [(name, "u1") for name in "RGB"]])
def test_complex_or_rgb_voxels_are_refused(path, dtype):
    save_image(path, np.zeros((4, 5, 6), dtype))
    with pytest.raises(ValueError, match="convert them to real numbers"):
        read_file(path)


@both_versions
def test_label_map_has_the_geometry_of_its_source(path, image_type):
    save_image(path, voxels := create_voxels((4, 5, 6, 2)), image_type, ">", scl_slope=2, scl_inter=0)
    data = read_file(path)
    write_values(path, data.write_labels, (data.values > 100).astype("u1"))
    assert_array_equal(load_voxels(path), (voxels > 50).astype("u1"), strict=True)
    assert_allclose(nibabel.load(path).affine, AFFINE)
    assert nibabel.load(path).header.get_intent()[0] == "label"


@both_suffixes
@pytest.mark.parametrize("size", [100, -1])
def test_truncated_file_is_an_error(path, suffix, size):
    save_image(path := path.with_suffix(suffix), create_voxels((4, 5, 6)))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match="truncated"):
        read_file(path)


def test_stated_size_is_refused_before_decoding(path):
    save_image(path, create_voxels((40, 50, 60)))
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(ValueError, match=r"40 x 50 x 60 samples.*--max-samples"):
        read_file(path, max_samples=1000)


@pytest.mark.parametrize(("intent_code", "cause"), [(1002, "labels"), (3001, "CIFTI")])
def test_voxels_that_are_not_intensities_are_refused(path, intent_code, cause):
    save_image(path, create_voxels((4, 5, 6)), intent_code=intent_code)
    with pytest.raises(ValueError, match=cause):
        read_file(path)


def test_other_content_is_refused(path):
    path.write_bytes(nibabel.nifti1.Nifti1PairHeader().binaryblock)
    with pytest.raises(ValueError, match=r"\.hdr/\.img pair"):
        read_file(path)
    path.write_text("not a volume")
    with pytest.raises(ValueError, match="not a NIfTI file"):
        read_file(path)
