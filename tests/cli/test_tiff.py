"""TIFF files keep their container and get new samples, as checked by tifffile, Pillow and libtiff."""

import re
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, TiffImagePlugin

from jaxhmt.cli import formats
from jaxhmt.cli.formats import tiff
from jaxhmt.cli.formats.data import ReadOptions

GREY, RGB = {"photometric": "minisblack"}, {"photometric": "rgb"}
SEGMENT_TAGS = {273, 278, 279, 324, 325}
both_writers = pytest.mark.parametrize("compression", [None, "zlib"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def create_pixels(shape, dtype="u1", high=100):
    return np.random.default_rng(0).integers(1, high, shape).astype(dtype)


def read_file(path, **options):
    return formats.read(path, ReadOptions(**{"max_samples": 10**6} | options))


def replace_samples(path, transform=lambda values: values + 1, **options):
    """Overwrite `path` with `transform` of its samples. Returns the data as read, and the warnings."""
    data = read_file(path, **options)
    return data, formats.write(path, data.write, transform(data.values.astype(float)), overwrite=True)


def read_tags(path):
    with tifffile.TiffFile(path) as file:
        return [[tag.astuple() for tag in page.tags if tag.code not in SEGMENT_TAGS] for page in file.pages]


def read_pages(path):
    """The main chain of pages, decoded by libtiff."""
    return np.stack(
        [imagecodecs.tiff_decode(path.read_bytes(), index=i) for i in range(len(read_tags(path)))]
    )


def overwrite_tag(path, code, transform, page_index=0):
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[page_index].tags[code]
        tag.overwrite(transform(tag.value))


def write_ome(path, pages, planes, uuid="urn:uuid:0", sizes='SizeZ="3" SizeC="2"'):
    """`planes` has the IFD, Z, C and file UUID of each plane."""
    entries = "".join(
        f'<TiffData IFD="{ifd}" FirstZ="{z}" FirstC="{c}">'
        f'<UUID FileName="{owner[-1]}.tif">{owner}</UUID></TiffData>'
        for ifd, z, c, owner in planes
    )
    description = (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">'
        f'<Image><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="9" SizeY="6" SizeT="1" {sizes}>'
        f"{entries}</Pixels></Image></OME>"
    )
    tifffile.imwrite(path, pages, description=description, metadata=None, **GREY)


@pytest.mark.parametrize(
    ("byteorder", "layout"),
    [
        ("<", {"rowsperstrip": 7}),
        (">", {"tile": (16, 32)}),
        (">", {"planarconfig": "separate", "rowsperstrip": 7}),
        ("<", {"planarconfig": "separate", "tile": (16, 16), "bigtiff": True}),
    ],
)
@pytest.mark.parametrize(
    ("dtype", "compression", "predictor"),
    [
        ("u2", None, None),
        ("u2", "lzw", 2),
        ("u1", "packbits", None),
        ("i4", "zstd", 2),
        ("f4", "zlib", 3),
        ("f8", "zstd", None),
    ],
)
def test_encoding_and_tags_are_kept(path, byteorder, layout, dtype, compression, predictor):
    pixels = create_pixels((2, 3, 20, 35) if "planarconfig" in layout else (2, 20, 35, 3), dtype)
    encoding = {"byteorder": byteorder, "compression": compression, "predictor": predictor}
    tifffile.imwrite(path, pixels, description="µm".encode(), resolution=(3, 4), **encoding, **layout, **RGB)
    tags = read_tags(path)
    data, warnings = replace_samples(path)
    assert_array_equal(data.values, np.moveaxis(pixels, 1, -1) if "planarconfig" in layout else pixels)
    assert (data.quantization_step, warnings) == (dtype[0] != "f", [])
    assert_array_equal(read_pages(path), pixels + 1, strict=True)
    assert read_tags(path) == tags


def test_uncompressed_output_differs_only_in_its_samples(path):
    tifffile.imwrite(path, pixels := create_pixels((5, 6, 9)), imagej=True, metadata={"Info": "text"})
    original = path.read_bytes()
    replace_samples(path)
    assert path.read_bytes() == original.replace(pixels.tobytes(), (pixels + 1).tobytes())


@both_writers
@pytest.mark.parametrize(
    ("shape", "options", "permutation"),
    [
        ((5, 2, 6, 9), {"imagej": True, "metadata": {"axes": "ZCYX"}}, (1, 0, 2, 3)),
        ((5, 2, 6, 9), {"ome": True, "metadata": {"axes": "TCYX"}}, (1, 0, 2, 3)),
        ((5, 2, 6, 9), {"ome": True, "metadata": {"axes": "ZTYX"}}, (1, 0, 2, 3)),
        ((5, 2, 6, 9), {"metadata": {"axes": "ZTYX"}, **GREY}, (1, 0, 2, 3)),
        ((5, 6, 9, 2), {"metadata": {"axes": "ZYXC"}, "planarconfig": None, **GREY}, (3, 0, 1, 2)),
        ((2, 5, 6, 9, 3), RGB, (0, 1, 2, 3, 4)),
        ((5, 20, 20), {"volumetric": True, "tile": (2, 16, 16), **GREY}, (0, 1, 2)),
    ],
)
def test_volume_axes_exclude_channels(path, compression, shape, options, permutation):
    tifffile.imwrite(path, pixels := create_pixels(shape), compression=compression, **options)
    tags = read_tags(path)
    data, _ = replace_samples(path, ndim=3)
    assert_array_equal(data.values, pixels.transpose(permutation))
    assert_array_equal(tifffile.imread(path), pixels + 1, strict=True)
    assert read_tags(path) == tags


def test_channels_alone_are_not_a_volume(path):
    tifffile.imwrite(path, create_pixels((5, 6, 9)), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(ValueError, match="--ndim must be 2"):
        read_file(path, ndim=3)


def test_appended_pages_with_different_codecs_form_one_stack(path):
    pixels = create_pixels((3, 6, 9), "u2")
    for page, compression in zip(pixels, [None, "lzw", "zlib"], strict=True):
        tifffile.imwrite(path, page, append=True, compression=compression)
    assert_array_equal(replace_samples(path, ndim=3)[0].values, pixels)
    assert_array_equal(read_pages(path), pixels + 1)


@pytest.mark.parametrize("options", [{"imagej": True}, GREY])
def test_stack_behind_one_directory_is_read_whole(path, options):
    tifffile.imwrite(path, pixels := create_pixels((5, 6, 9)), truncate=True, **options)
    assert_array_equal(replace_samples(path)[0].values, pixels)
    assert_array_equal(tifffile.imread(path), pixels + 1)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ValueError, match="truncated"):
        read_file(path)


def test_ome_ifd_map_orders_the_planes(path):
    pages = create_pixels((6, 6, 9))
    write_ome(path, pages, [(ifd, ifd // 2, ifd % 2, "urn:uuid:0") for ifd in range(6)])
    tags = read_tags(path)
    data, _ = replace_samples(path, ndim=3)
    assert_array_equal(data.values, [pages[0::2], pages[1::2]])
    assert_array_equal(read_pages(path), pages + 1)
    assert read_tags(path) == tags


def test_each_file_of_an_ome_set_holds_only_its_own_planes(tmp_path):
    volumes = create_pixels((2, 3, 6, 9))
    planes = [(z, z, c, f"urn:uuid:{c}") for c in range(2) for z in range(3)]
    for channel, volume in enumerate(volumes):
        write_ome(tmp_path / f"{channel}.tif", volume, planes, f"urn:uuid:{channel}")
    for channel, volume in enumerate(volumes):
        assert_array_equal(replace_samples(tmp_path / f"{channel}.tif", ndim=3)[0].values, volume)
    assert_array_equal(tifffile.imread(tmp_path / "0.tif"), volumes + 1)


def test_renamed_ome_file_without_its_own_uuid_is_arranged(path):
    pages = create_pixels((6, 6, 9))
    write_ome(path, pages, [(ifd, ifd // 2, ifd % 2, "urn:uuid:0") for ifd in range(6)])
    overwrite_tag(path, 270, lambda text: text.replace(' UUID="urn:uuid:0"', ""))
    assert_array_equal(read_file(path, ndim=3).values, [pages[0::2], pages[1::2]])


def test_ome_positions_are_a_batch(path):
    positions = create_pixels((2, 5, 2, 6, 9))
    with tifffile.TiffWriter(path, ome=True) as writer:
        for position in positions:
            writer.write(position, metadata={"axes": "ZCYX"})
    tags = read_tags(path)
    assert_array_equal(replace_samples(path, ndim=3)[0].values, np.moveaxis(positions, 2, 0))
    assert_array_equal([tifffile.imread(path, series=index) for index in range(2)], positions + 1)
    assert read_tags(path) == tags


def test_incomplete_ome_grid_is_not_a_volume(path):
    write_ome(path, pages := create_pixels((5, 6, 9)), [(i, i // 2, i % 2, "urn:uuid:0") for i in range(5)])
    assert_array_equal(read_file(path).values, pages)
    with pytest.raises(ValueError, match="does not arrange its pages as volumes"):
        read_file(path, ndim=3)


@pytest.mark.parametrize("second", [create_pixels((32, 32)), create_pixels((64, 64), "u2")])
def test_pages_of_different_sizes_or_types_are_refused(path, second):
    Image.fromarray(create_pixels((64, 64))).save(
        path, save_all=True, append_images=[Image.fromarray(second)]
    )
    with pytest.raises(ValueError, match=r"differ in size or type.*page 2"):
        read_file(path)


@both_writers
@pytest.mark.parametrize("subifds", [None, 2])
def test_pyramid_levels_are_recomputed(path, compression, subifds):
    pixels, options = create_pixels((2, 32, 48), "f4"), {"compression": compression, "tile": (16, 16), **GREY}
    with tifffile.TiffWriter(path) as writer:
        writer.write(pixels, subifds=subifds, **options)
        for step in (2, 4):
            writer.write(pixels[:, ::step, ::step], subfiletype=1, **options)
    data, warnings = replace_samples(path)
    assert (data.facts["reduced_pages"], warnings) == (4, [])
    for level, step in enumerate((1, 2, 4)):
        expected = (pixels + 1).reshape(2, 32 // step, step, 48 // step, step).mean((2, 4))
        assert_array_equal(tifffile.imread(path, level=level), expected)


@both_writers
def test_masks_and_previews_of_another_type_are_kept(path, compression):
    pixels, preview, mask = create_pixels((32, 48), "u2"), create_pixels((8, 12, 3)), np.zeros((32, 48), bool)
    with tifffile.TiffWriter(path) as writer:
        writer.write(preview, subfiletype=1, metadata=None)
        writer.write(pixels, compression=compression, metadata=None)
        writer.write(mask, subfiletype=4, photometric="mask", metadata=None)
    (warning,) = replace_samples(path)[1]
    assert "preview pages (from page 1) were left unchanged" in warning
    for index, expected in enumerate([preview, pixels + 1, mask]):
        assert_array_equal(tifffile.imread(path, key=index), expected)


@pytest.mark.parametrize("writer", ["tifffile", "pillow", "rgb"])
def test_jpeg_is_replaced_by_lossless_rgb(path, writer):
    if writer == "tifffile":
        tifffile.imwrite(path, create_pixels((32, 32, 3)), compression="jpeg")
    elif writer == "rgb":  # with a YCbCr tag that does not apply
        options = {"compressionargs": {"outcolorspace": "rgb"}, "extratags": [(531, "H", 1, 1)]}
        tifffile.imwrite(path, create_pixels((32, 32, 3)), compression="jpeg", **options)
    else:  # with shared tables
        Image.fromarray(create_pixels((32, 32, 3))).convert("YCbCr").save(path, compression="jpeg")
    decoded = tifffile.imread(path)
    assert replace_samples(path)[1] == ["its JPEG compression was replaced by lossless Deflate"]
    assert_array_equal(tifffile.imread(path), decoded + 1)
    with Image.open(path) as image:
        assert_array_equal(image, decoded + 1)
        assert not {347, 530, 531, 532} & set(image.tag_v2)


@pytest.mark.parametrize("mode", ["RGB", "P"])  # replaced in place, and with changed tags
def test_rational_tags_and_exif_are_kept(path, mode):
    rational = TiffImagePlugin.IFDRational
    exif = {286: rational(3, 2), 318: (rational(3127, 10000), rational(329, 1000))}
    exif[0x8769] = {0x829A: rational(1, 250), 0x927C: b"maker note"}
    Image.fromarray(create_pixels((6, 9, 3))).convert(mode).save(path, tiffinfo=exif)
    note_offset = path.read_bytes().index(b"maker note")
    replace_samples(path)
    assert path.read_bytes().index(b"maker note") == note_offset
    with Image.open(path) as image:
        assert (image.tag_v2[286], image.tag_v2[318]) == (exif[286], exif[318])
        assert image.getexif().get_ifd(0x8769) == exif[0x8769]


@pytest.mark.parametrize("high", [2, 110])
def test_compressed_output_reuses_the_space_of_the_old_segments(path, high):
    options = {"compression": "zlib", "metadata": None, **GREY}
    tifffile.imwrite(path, create_pixels((3, 512, 512)), **options)
    with tifffile.TiffFile(path) as file:
        old_segment = path.read_bytes()[file.pages[1].dataoffsets[0] :][100:200]
    new_pixels, original_size = create_pixels((3, 512, 512), high=high), path.stat().st_size
    replace_samples(path, lambda _: new_pixels.astype(float))
    assert_array_equal(read_pages(path), new_pixels)
    assert old_segment not in path.read_bytes()
    assert path.stat().st_size < 1.2 * original_size


def test_bytes_that_a_private_tag_may_point_to_keep_their_offsets(path):
    options = {"compression": "zlib", "extratags": [(65100, "I", 1, 0)], "append": True, "metadata": None}
    for page in create_pixels((4, 128, 128)):
        tifffile.imwrite(path, page, **options)
        path.write_bytes(path.read_bytes() + b"vendor block")
    original, new_pixels = path.read_bytes(), create_pixels((4, 128, 128), high=110)
    replace_samples(path, lambda _: new_pixels.astype(float))
    assert_array_equal(read_pages(path), new_pixels)
    offsets = [
        [match.start() for match in re.finditer(b"vendor block", each)]
        for each in (original, path.read_bytes())
    ]
    assert offsets[0] == offsets[1]


@both_writers
def test_cloud_optimized_layout_is_not_claimed_by_the_output(path, compression):
    with tifffile.TiffWriter(path) as writer:
        writer.filehandle.write(b"GDAL_STRUCTURAL_METADATA_SIZE=000026 bytes\nLAYOUT=IFDS_BEFORE_DATA\n  \n")
        writer.write(pixels := create_pixels((32, 32)), compression=compression, tile=(16, 16))
    assert "cloud-optimized" in replace_samples(path)[1][0]
    assert b"GDAL_STRUCTURAL_METADATA" not in path.read_bytes()
    assert_array_equal(read_pages(path)[0], pixels + 1)


def test_segments_that_overlap_are_read_only(path):
    tifffile.imwrite(path, create_pixels((6, 9)), compression="zlib", rowsperstrip=3)
    for code in (273, 279):
        overwrite_tag(path, code, lambda values: (values[0], values[0]))
    with pytest.raises(ValueError, match=r"overlap.*\.npy"):
        formats.select_writer(path, path, read_file(path))


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("i2", "-9999", -9999),
        ("f4", "-9999.9", float(np.float32(-9999.9))),
        ("f4", "-3.4028234663852886e+38", float(np.finfo("f4").min)),
        ("f4", "-3.40282e+38", float(np.finfo("f4").min)),
        ("f4", "nan", np.nan),
        ("u1", "-9999", None),
    ],
)
def test_no_data_value_is_read_as_the_type_stores_it(path, dtype, text, expected):
    pixels = create_pixels((6, 9), dtype)
    pixels[:2] = 0 if expected is None else expected
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, text)])
    data, warnings = replace_samples(path, lambda values: values)
    np.testing.assert_equal((data.no_data_value, warnings), (expected, []))
    assert_array_equal(read_pages(path)[0], pixels)


def test_sparse_tiles_are_no_data_and_overviews_exclude_them(path):
    tile = np.full((16, 16), 8, "i2")
    tile[0, 0] = -9999
    options = {"tile": (16, 16), "metadata": None, "extratags": [(42113, "s", 0, "-9999")]}
    with tifffile.TiffWriter(path) as writer:
        writer.write(iter([tile, None]), shape=(16, 32), dtype="i2", **options)
        writer.write(np.zeros((8, 16), "i2"), subfiletype=1, **options)
    data, _ = replace_samples(path, lambda values: values)
    assert_array_equal(data.values, np.hstack([tile, np.full_like(tile, -9999)]))
    assert_array_equal(tifffile.imread(path, key=0), data.values)
    assert_array_equal(tifffile.imread(path, key=1), np.tile(np.repeat([8, -9999], 8), (8, 1)))


@pytest.mark.parametrize(("bit_depth", "dtype", "pillow_scale"), [(4, "u1", 17), (12, "u2", 1)])
def test_packed_bit_depth_is_kept_and_saturates(path, bit_depth, dtype, pillow_scale):
    pixels = create_pixels((6, 9), dtype, 2**bit_depth - 1)
    pixels[0, 0] = 2**bit_depth - 1
    tifffile.imwrite(path, pixels, bitspersample=bit_depth, rowsperstrip=4)
    data, (warning,) = replace_samples(path)
    assert data.facts["bits"] == bit_depth
    assert warning.startswith("1 values were saturated")
    with Image.open(path) as image:
        assert_array_equal(image, np.minimum(pixels + 1, 2**bit_depth - 1) * pillow_scale)


@pytest.mark.parametrize(
    ("options", "is_color"),
    [
        ({"extrasamples": [2], "metadata": {"axes": "YXC"}, **RGB}, [1, 1, 1, 0]),
        ({"extrasamples": [2, 0], **RGB}, [1, 1, 1, 0, 1]),
        ({"extrasamples": [0, 2], "planarconfig": "contig", **GREY}, [1, 1, 0]),
    ],
)
def test_alpha_is_kept_at_any_index(path, options, is_color):
    tifffile.imwrite(path, pixels := create_pixels((6, 9, len(is_color))), **options)
    assert_array_equal(replace_samples(path)[0].values, pixels[..., np.flatnonzero(is_color)])
    assert_array_equal(read_pages(path)[0], pixels + np.reshape(is_color, (1, 1, -1)))


def test_premultiplied_colours_do_not_exceed_alpha(path):
    tifffile.imwrite(path, np.array([[[0, 0, 0, 0], [1, 5, 9, 9]]], "u1"), extrasamples=[1], **RGB)
    replace_samples(path)
    assert tifffile.imread(path).tolist() == [[[0, 0, 0, 0], [2, 6, 9, 9]]]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_unordered_palette_is_replaced_by_its_colours(path, mode):
    image = Image.fromarray(create_pixels((6, 9), high=5))
    image.putpalette(
        (create_pixels((5, 3)) if mode == "RGB" else np.repeat([9, 90, 3, 70, 5], 3)).ravel().tolist()
    )
    image.save(path)
    assert "palette was replaced" in replace_samples(path)[1][0]
    with Image.open(path) as result:
        assert_array_equal(result, np.asarray(image.convert(mode)) + 1, strict=True)


def test_lookup_table_of_intensities_is_kept(path):
    colormap = create_pixels((3, 256), "u2", 60000)
    tifffile.imwrite(path, pixels := create_pixels((6, 9)), imagej=True, colormap=colormap)
    tags = read_tags(path)
    replace_samples(path)
    assert_array_equal(tifffile.imread(path), pixels + 1)
    assert read_tags(path) == tags


def test_palette_with_a_stated_shape_is_read_only(path):
    tifffile.imwrite(path, create_pixels((6, 9)), colormap=create_pixels((3, 256), "u2", 60000))
    with pytest.raises(ValueError, match=r"palette indices.*\.npy"):
        formats.select_writer(path, path, read_file(path))


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.ones((6, 9), bool), {}, "bilevel"),
        (np.ones((6, 9), "c8"), {}, "COMPLEXIEEEFP"),
        (np.ones((6, 9, 3), "u1"), {"photometric": "cielab"}, "CIELAB"),
        (np.zeros((2000, 2000), "u1"), {"compression": "zlib"}, r"over the limit.*--max-samples"),
    ],
)
def test_unsupported_pixels_are_refused_with_the_cause(path, pixels, options, cause):
    tifffile.imwrite(path, pixels, **options)
    with pytest.raises(ValueError, match=cause):
        read_file(path)


@both_writers
@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.8])
def test_truncated_file_is_an_error(path, compression, fraction):
    tifffile.imwrite(path, create_pixels((5, 32, 32)), compression=compression, metadata=None)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        read_file(path)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("code", "transform", "cause"),
    [
        (273, lambda offsets: offsets[:2], "incorrect StripOffsets count"),
        (279, lambda sizes: (0, *sizes[1:]), "page 2 has 2 of its 3 strips"),
        (279, lambda sizes: (sizes[0] // 2, *sizes[1:]), "truncated strip"),
    ],
)
def test_missing_or_short_strip_is_an_error(path, compression, code, transform, cause):
    options = {"compression": compression, "rowsperstrip": 2, "metadata": None, "append": True}
    for page in create_pixels((2, 6, 90)):
        tifffile.imwrite(path, page, **options)
    overwrite_tag(path, code, transform, page_index=1)
    with pytest.raises(ValueError, match=cause):
        read_file(path)


def test_fewer_pages_than_the_metadata_states_is_an_error(path):
    pages = create_pixels((5, 6, 9))
    write_ome(path, pages, [(ifd, ifd // 2, ifd % 2, "urn:uuid:0") for ifd in range(6)])
    with pytest.raises(ValueError, match="states 6 pages, but it has 5"):
        read_file(path)
    tifffile.imwrite(path, pages, description="ImageJ=1.54\nimages=9\nslices=9\n", metadata=None)
    with pytest.raises(ValueError, match="states 9 images, but it has 5"):
        read_file(path)


def test_cycle_of_pages_is_an_error(path):
    tifffile.imwrite(path, create_pixels((6, 9)))
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="circular"):
        read_file(path)


def test_plain_output_is_a_grey_stack(path):
    formats.write(path, tiff.write_plain, labels := create_pixels((3, 6, 9)), overwrite=False)
    assert_array_equal(read_pages(path), labels, strict=True)
