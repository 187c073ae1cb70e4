"""PNG files keep their chunks, and independent readers get the new samples."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from jaxhmt.cli import formats
from jaxhmt.cli.formats import png
from jaxhmt.cli.formats.data import ReadOptions

PIXELS = np.random.default_rng(0).integers(100, size=(6, 9, 3)).astype("u1")
# The first row, first column, row stride and column stride of each interlace pass.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def pack_png(levels, bit_depth=8, color_type=2, before=(), after=(), is_interlaced=False, shape=None):
    """A PNG of `levels`, with the `(name, body)` chunks `before` and `after` its IDAT."""
    passes = [levels[y::dy, x::dx] for y, x, dy, dx in ADAM7] if is_interlaced else [levels]
    scanlines = b"".join(
        b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(bit_depth)[::-1] & 1).tobytes()
        for rows in passes
        for row in rows
    )
    height, width = shape or levels.shape[:2]
    header = struct.pack(">IIBBxx?", width, height, bit_depth, color_type, is_interlaced)
    chunks = [(b"IHDR", header), *before, (b"IDAT", zlib.compress(scanlines)), *after, (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4) for name, body in chunks
    )


def list_chunks(path):
    """The `(name, body)` chunks of `path`, with the body of IDAT omitted."""
    stream, chunks = io.BytesIO(path.read_bytes()[8:]), []
    while size := stream.read(4):
        name, body, crc = stream.read(4), stream.read(int.from_bytes(size)), stream.read(4)
        assert zlib.crc32(name + body).to_bytes(4) == crc
        chunks.append((name, b"" if name == b"IDAT" else body))
    return chunks


def read_png(path):
    return formats.read(path, ReadOptions(10**6))


def add_in_place(path, offset):
    """Add `offset` to the samples of `path`, and return the warnings of writing."""
    data = read_png(path)
    return formats.write(path, data.write, data.values.astype("f4") + offset, overwrite=True)


def read_with_pillow(path, mode):
    with Image.open(path) as image:
        return np.array(image.convert(mode))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.png"


@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize("bit_depth", [8, 16])
@pytest.mark.parametrize(("color_type", "channel_count"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_bit_depth_and_alpha_are_preserved(path, color_type, channel_count, bit_depth, is_interlaced):
    pixels = np.random.default_rng(0).integers(2**bit_depth - 1, size=(6, 9, channel_count))
    pixels = pixels.astype(f"u{bit_depth // 8}")
    path.write_bytes(pack_png(pixels, bit_depth, color_type, is_interlaced=is_interlaced))
    data = read_png(path)
    assert (data.has_channels, data.quantization_step) == (channel_count > 2, 1)
    assert add_in_place(path, 0.6) == []
    pixels[..., : 3 if channel_count > 2 else 1] += 1
    np.testing.assert_array_equal(imagecodecs.png_decode(path.read_bytes()), pixels.squeeze(), strict=True)


@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize(("bit_depth", "step"), [(1, 255), (2, 85), (4, 17)])
def test_sub_byte_gray_is_read_at_full_range_and_keeps_its_depth(path, bit_depth, step, is_interlaced):
    levels = PIXELS[..., 0].astype(int) % 2**bit_depth
    path.write_bytes(pack_png(levels, bit_depth, 0, is_interlaced=is_interlaced))
    data = read_png(path)
    np.testing.assert_array_equal(data.values, levels * step)
    assert data.quantization_step == step
    assert "saturated" in add_in_place(path, 0.6 * step)[0]
    np.testing.assert_array_equal(read_with_pillow(path, "L"), np.minimum((levels + 1) * step, 255))
    assert list_chunks(path)[0][1][8] == bit_depth


def test_metadata_chunks_are_copied_in_order(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    before = [
        (b"gAMA", struct.pack(">I", 55556)),
        (b"cHRM", struct.pack(">8I", 34570, 35850, 63000, 34000, 28000, 59500, 15500, 7000)),
        (b"iCCP", b"Profile\0\0" + zlib.compress(profile)),
        (b"sBIT", b"\x07\x07\x07"),
        (b"tRNS", struct.pack(">3H", 200, 200, 200)),
        (b"pHYs", struct.pack(">IIB", 3780, 1890, 1)),
        (b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0")),
        (b"tEXt", b"Title\0Caf\xe9"),
    ]
    after = [(b"zTXt", b"Author\0\0" + zlib.compress(b"Ann")), (b"prVt", b"private")]
    path.write_bytes(pack_png(PIXELS, before=before, after=after))
    expected = list_chunks(path)
    assert add_in_place(path, 1) == []
    assert list_chunks(path) == expected
    with Image.open(path) as image:
        assert (image.info["gamma"], image.getexif()[ExifTags.Base.Orientation]) == (0.55556, 6)
        np.testing.assert_array_equal(image, PIXELS + 1)


def test_chunk_that_is_unsafe_to_copy_is_dropped_with_a_warning(path):
    path.write_bytes(pack_png(PIXELS, before=[(b"iDOT", bytes(28))]))
    assert "iDOT" in add_in_place(path, 1)[0]
    assert [name for name, _ in list_chunks(path)] == [b"IHDR", b"IDAT", b"IEND"]


def test_ancillary_chunk_with_a_crc_error_is_ignored_with_a_warning(path):
    path.write_bytes(pack_png(PIXELS, before=[(b"tEXt", b"Title\0abc")]).replace(b"abc", b"abd"))
    assert "tEXt chunk has a CRC error" in read_png(path).warnings[0]
    add_in_place(path, 1)
    np.testing.assert_array_equal(read_with_pillow(path, "RGB"), PIXELS + 1)


def test_bytes_after_iend_are_copied(path):
    path.write_bytes(pack_png(PIXELS) + b"trailer")
    add_in_place(path, 1)
    assert path.read_bytes().endswith(b"IEND\xaeB`\x82trailer")


@pytest.mark.parametrize("bit_depth", [2, 8])
@pytest.mark.parametrize("transparency", [[], [(b"tRNS", b"\x00\x80")]])
def test_palette_becomes_rgb_or_rgba(path, bit_depth, transparency):
    palette = PIXELS[0, :4]
    before = [(b"sBIT", b"\7\7\7"), (b"PLTE", palette.tobytes()), *transparency, (b"bKGD", b"\2")]
    path.write_bytes(pack_png(PIXELS[..., 0] % 4, bit_depth, 3, before))
    expected = read_with_pillow(path, "RGBA")
    expected[..., :3] += 1
    add_in_place(path, 1)
    np.testing.assert_array_equal(read_with_pillow(path, "RGBA"), expected)
    chunks = dict(list_chunks(path))
    assert chunks[b"bKGD"] == struct.pack(">3H", *palette[2])
    assert chunks[b"sBIT"] == (b"\7\7\7\x08" if transparency else b"\7\7\7")
    assert b"tRNS" not in chunks


@pytest.mark.parametrize(("bit_depth", "color_type"), [(2, 0), (8, 0), (16, 0), (8, 2), (16, 2)])
def test_color_key_marks_no_data_and_transparency_is_unchanged(path, bit_depth, color_type):
    color_count = 3 if color_type else 1
    levels = np.repeat(np.array([[[0], [1], [2]]]), color_count, -1)
    path.write_bytes(pack_png(levels, bit_depth, color_type, [(b"tRNS", b"\0\1" * color_count)]))
    data = read_png(path)
    np.testing.assert_array_equal(np.atleast_3d(data.no_data), levels == 1)
    add_in_place(path, data.quantization_step)  # the first pixel would become the key
    pixels = imagecodecs.png_decode(path.read_bytes())
    assert (pixels[0, :, -1] > 0).tolist() == [True, False, True]
    assert np.abs(pixels[0, 0, :-1] / data.quantization_step - 1).sum() == 1


def test_animation_is_refused(path):
    image = Image.fromarray(PIXELS)
    image.save(path, save_all=True, append_images=[image.rotate(180)])
    with pytest.raises(ValueError, match="animation"):
        read_png(path)


def test_file_truncated_at_any_byte_is_refused(path):
    content = pack_png(PIXELS[:2, :2])
    for size in range(8, len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            read_png(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"GIF89a" + bytes(50), "not a PNG"),
        (pack_png(PIXELS, shape=(7, 9)), "truncated: Not enough image data"),
        (pack_png(PIXELS, shape=(10**5, 10**5)), "over the limit.*--max-samples"),
        (pack_png(PIXELS, before=[(b"CgBI", bytes(4))]), "critical chunk CgBI"),
        (pack_png(PIXELS, before=[(b"a\0\0\0", b"")]), "invalid type"),
        (pack_png(PIXELS)[:-16] + bytes(4) + pack_png(PIXELS)[-12:], "IDAT chunk has a CRC error"),
        (pack_png(PIXELS)[:29] + bytes(4) + pack_png(PIXELS)[33:], "IHDR chunk has a CRC error"),
        (pack_png(PIXELS)[:8] + pack_png(PIXELS)[33:], "not a 13-byte IHDR"),
        (pack_png(PIXELS)[:33] + pack_png(PIXELS)[-12:], "no IDAT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_refused_with_its_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_png(path)


def test_write_plain_stores_one_image(path):
    formats.write(path, png.write_plain, PIXELS[..., 0], overwrite=False)
    np.testing.assert_array_equal(read_with_pillow(path, "L"), PIXELS[..., 0])
