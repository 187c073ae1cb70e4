"""JPEG files are read as Pillow reads them, and written as PNG files with their metadata."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from jaxhmt.cli import formats
from jaxhmt.cli.formats.data import ReadOptions

PIXELS = np.random.default_rng(0).integers(256, size=(40, 56, 3)).astype("u1")


def encode_jpeg(mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def read_jpeg(directory, content, name="photo.jpg"):
    (directory / name).write_bytes(content)
    return formats.read(directory / name, ReadOptions(10**6))


def write_png(data, values):
    buffer = io.BytesIO()
    assert data.write(buffer, values) == []
    return buffer


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_samples_match_pillow_and_are_written_losslessly(tmp_path, mode, options):
    content = encode_jpeg(mode, **options)
    data, expected = read_jpeg(tmp_path, content, "photo.JPEG"), np.array(Image.open(io.BytesIO(content)))
    assert (data.ndim, data.has_channels, data.quantization_step, data.warnings) == (2, mode == "RGB", 1, [])
    np.testing.assert_array_equal(data.values, expected, strict=True)
    output = Image.open(write_png(data, 254.6 - data.values), formats=["PNG"])
    np.testing.assert_array_equal(output, 255 - expected, strict=True)


def test_metadata_is_copied_to_the_png(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    # The padding makes the profile span two segments.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(70000)
    metadata = {"icc_profile": profile, "xmp": b"<x:xmpmeta/>"}
    data = read_jpeg(tmp_path, encode_jpeg(exif=exif, dpi=(300, 150), comment="Slide 7", **metadata))
    output = Image.open(write_png(data, data.values))
    assert (output.size, output.getexif()[ExifTags.Base.Orientation]) == ((56, 40), 6)
    assert {key: output.info[key] for key in metadata} == metadata
    assert output.info["dpi"] == pytest.approx((300, 150), abs=0.02)
    assert output.info["Comment"] == "Slide 7"


def test_cmyk_is_read_as_ink_amounts_and_cannot_be_written_back(tmp_path):
    data = read_jpeg(tmp_path, content := encode_jpeg("CMYK"))
    np.testing.assert_array_equal(data.values, Image.open(io.BytesIO(content)))
    assert "CMYK" in data.write


def test_12_bit_samples_are_scaled_to_a_16_bit_png(tmp_path):
    levels = np.array([[0, 819, 4095]], "u2")
    data = read_jpeg(tmp_path, imagecodecs.jpeg8_encode(levels, lossless=True, bitspersample=12))
    np.testing.assert_array_equal(data.values, levels)
    np.testing.assert_array_equal(Image.open(write_png(data, data.values)), [[0, 13107, 65535]])


def test_multi_picture_file_gives_its_primary_image_and_a_warning(tmp_path):
    image = Image.fromarray(PIXELS)
    image.save(buffer := io.BytesIO(), "MPO", save_all=True, append_images=[image.rotate(180)])
    data = read_jpeg(tmp_path, buffer.getvalue())
    np.testing.assert_array_equal(data.values, Image.open(buffer))
    assert "primary image" in data.warnings[0]


@pytest.mark.parametrize("suffix", [b"\xff\xd9trailer", b"\xff\xff\xff\xd9", b"\0\0\0\xff\xd9"])
def test_padding_around_the_eoi_marker_is_accepted(tmp_path, suffix):
    data = read_jpeg(tmp_path, encode_jpeg()[:-2] + suffix)
    np.testing.assert_array_equal(data.values, Image.open(io.BytesIO(encode_jpeg())))


@pytest.mark.parametrize("suffix", [b"", b"\xff\xd9"], ids=["without EOI", "with EOI"])
@pytest.mark.parametrize("missing_size", [20, 200])
@pytest.mark.parametrize("is_progressive", [False, True])
def test_truncated_file_is_refused(tmp_path, is_progressive, missing_size, suffix):
    # An embedded thumbnail has an EOI marker of its own.
    content = encode_jpeg(progressive=is_progressive, comment=encode_jpeg())
    with pytest.raises(ValueError, match="truncated"):
        read_jpeg(tmp_path, content[:-missing_size] + suffix)


@pytest.mark.parametrize(
    ("content", "message"), [(b"GIF89a", "not a JPEG"), (b"\xff\xd8\xff\xd9", "corrupt, or an unsupported")]
)
def test_invalid_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_jpeg(tmp_path, content)


def test_stated_size_is_refused_before_decoding(tmp_path):
    content = encode_jpeg().replace(struct.pack(">BHH", 8, 40, 56), struct.pack(">BHH", 8, 60000, 60000))
    with pytest.raises(ValueError, match=r"60000 x 60000 x 3.*over the limit.*--max-samples"):
        read_jpeg(tmp_path, content)
