"""JPEG input. The output is a PNG with the JPEG's metadata, since JPEG compression would add noise."""

import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from jaxhmt.cli.formats import png
from jaxhmt.cli.formats.data import Data, ReadOptions, Samples, quantize_samples, require_ndim, require_size

# Any marker but those with no length field: a stuffed zero, TEM, a restart, SOI or a fill byte.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
EOI, APP0, APP1, APP2, COM = 0xD9, 0xE0, 0xE1, 0xE2, 0xFE
EXIF_PREFIX, XMP_PREFIX = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
SCAN_PADDING = bytes(range(254, 0, -1))  # no marker, and unlike the zero bits that libjpeg pads with
UNITS_PER_METER = {0: 1, 1: 1 / 0.0254, 2: 100}  # by JFIF unit: aspect ratio only, inch, centimeter

type Segment = tuple[int, bytes]  # a marker and its data


def read(path: Path, options: ReadOptions) -> Data:
    segments, encoded = _split_segments(path.read_bytes())
    try:
        info = imagecodecs.jpeg_info(encoded)
        require_size(info["shape"], options)
        pixels = _decode_pixels(encoded, is_arithmetic=info["arithmetic"])
    except imagecodecs.Jpeg8Error as error:
        raise ValueError(f"it is corrupt, or an unsupported kind of JPEG: {error}") from error
    metadata = list(_convert_metadata(segments, info["iccprofile"]))
    max_level = 2 ** info["bitspersample"] - 1
    scale = np.iinfo(pixels.dtype).max / max_level  # a PNG uses the full range of 8 or 16 bits

    def write(file: BinaryIO, values: Samples) -> list[str]:
        output, warnings = quantize_samples(values if scale == 1 else values * scale, pixels.dtype)
        header, *image_data = png.encode_chunks(output)
        file.writelines(png.serialize_chunks([header, *metadata, *image_data]))
        return warnings

    is_cmyk = info["num_components"] == 4
    has_more_images = any(marker == APP2 and body.startswith(b"MPF\0") for marker, body in segments)
    return Data(
        max_level - pixels if is_cmyk else pixels,  # JPEG stores ink amounts inverted
        require_ndim(options, 2),
        pixels.ndim == 3,
        "it is a CMYK image, which a PNG cannot store" if is_cmyk else write,
        facts={"type": pixels.dtype.name},
        warnings=["it is a multi-picture file; only the primary image is read"] if has_more_images else [],
        quantization_step=1 / scale,
    )


def _split_segments(encoded: bytes) -> tuple[list[Segment], bytes]:
    """The marker segments of the first image, and its bytes up to but excluding the EOI marker."""
    if not encoded.startswith(b"\xff\xd8"):
        raise ValueError(f"it is not a JPEG file: it starts with {encoded[:8]}, not the SOI marker")
    segments, offset = [], 2
    while match := MARKER.search(encoded, offset):
        marker, start = match[0][1], match.end()
        if marker == EOI:
            return segments, encoded[: match.start()]
        offset = start + int.from_bytes(encoded[start : start + 2])
        segments.append((marker, encoded[start + 2 : offset]))
    raise ValueError(f"it is truncated: it ends after {len(encoded)} bytes, before the EOI marker")


def _decode_pixels(encoded: bytes, is_arithmetic: bool) -> Samples:
    """Decode a JPEG that lacks only its EOI marker."""
    pixels = imagecodecs.jpeg8_decode(encoded + b"\xff\xd9")
    # libjpeg pads an incomplete scan with gray and raises no error. Bytes appended to a Huffman-coded scan
    # change the pixels only if it is incomplete. An arithmetic coder may omit its trailing zeros.
    if not is_arithmetic:
        extended = encoded.rstrip(b"\xff") + SCAN_PADDING + b"\xff\xd9"
        if not np.array_equal(pixels, imagecodecs.jpeg8_decode(extended)):
            raise ValueError("it is truncated or corrupt: its scan data ends before the last pixel")
    return pixels


def _convert_metadata(segments: list[Segment], icc_profile: bytes | None) -> Iterator[png.Chunk]:
    """The ICC profile, EXIF, XMP, resolution and comments as PNG chunks."""

    def find_segment(marker: int, prefix: bytes) -> bytes:
        bodies = (body for code, body in segments if code == marker and body.startswith(prefix))
        return next(bodies, b"").removeprefix(prefix)

    if icc_profile:
        yield png.Chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile))
    if exif := find_segment(APP1, EXIF_PREFIX):
        yield png.Chunk(b"eXIf", exif)
    if xmp := find_segment(APP1, XMP_PREFIX):
        yield png.Chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp.rstrip(b"\0"))
    if len(jfif := find_segment(APP0, b"JFIF\0")) >= 7:
        unit, *densities = struct.unpack_from(">2xBHH", jfif)
        if unit in UNITS_PER_METER and all(densities):
            x_density, y_density = (round(density * UNITS_PER_METER[unit]) for density in densities)
            yield png.Chunk(b"pHYs", struct.pack(">II?", x_density, y_density, unit))
    for marker, body in segments:
        if marker == COM:
            yield png.Chunk(b"tEXt", b"Comment\0" + body.replace(b"\0", b""))
