"""PNG files. The color samples are replaced; alpha and the other chunks are copied."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from jaxhmt.cli.formats.data import (
    Data,
    ReadOptions,
    Samples,
    quantize_samples,
    require_ndim,
    require_size,
    squeeze_channel_axis,
)

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, RGBA = 0, 2, 3, 6  # color types in IHDR
# An uppercase fourth letter marks a chunk as unsafe to copy to an edited image, unless it is known to be
# independent of the samples, as these are.
INDEPENDENT_CHUNKS = (
    *(b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"mDCV", b"cLLI", b"sBIT", b"tRNS"),
    *(b"bKGD", b"sPLT", b"tIME", b"pCAL", b"sCAL", b"sTER", b"acTL", b"fcTL"),
)


class Chunk(NamedTuple):
    """A chunk's type and data. `crc` is the stored checksum, or None for a chunk that was not read."""

    name: bytes
    body: bytes | memoryview
    crc: int | None = None

    @property
    def is_critical(self) -> bool:
        return self.name[:1].isupper()

    def compute_crc(self) -> int:
        return zlib.crc32(self.body, zlib.crc32(self.name))


def read(path: Path, options: ReadOptions) -> Data:
    chunks, trailer, warnings = _read_chunks(path)
    width, height, bit_depth, color_type = struct.unpack_from(">IIBB", chunks[0].body)
    color_count = 3 if color_type & RGB else 1
    require_size((height, width, color_count), options)
    if any(chunk.name == b"fdAT" for chunk in chunks):
        raise ValueError("it is an animation (APNG); save its frames as a TIFF stack")

    colors, alpha = np.split(_decode_pixels(chunks, color_type), [color_count], -1)
    metadata = [chunk for chunk in chunks if chunk.name != b"IDAT"]
    image_index = [chunk.name for chunk in chunks].index(b"IDAT")
    before_image, after_image = metadata[1:image_index], metadata[image_index:]
    if color_type == PALETTE:
        bit_depth, color_type = 8, RGBA if alpha.size else RGB
        before_image = list(_convert_palette_chunks(before_image, has_alpha=bool(alpha.size)))
    # The decoder scales 1, 2 and 4 bits to the range of 8.
    step = np.iinfo(colors.dtype).max // (2**bit_depth - 1)
    color_key = _get_color_key(before_image, color_type, bit_depth)
    is_transparent = None if color_key is None else (colors == color_key * step).all(-1, keepdims=True)
    header = Chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bit_depth, color_type))

    def write(file: BinaryIO, values: Samples) -> list[str]:
        levels = np.atleast_3d(values if step == 1 else values / step)
        pixels, write_warnings = quantize_samples(levels, colors.dtype, bit_depth)
        if color_key is not None and is_transparent is not None:
            # An opaque pixel that rounds to the key moves by one level, so that it stays opaque.
            pixels[(pixels == color_key).all(-1), -1] = color_key[-1] ^ 1
            pixels = np.where(is_transparent, color_key, pixels).astype(colors.dtype)
        if alpha.size:
            pixels = np.concatenate([pixels, alpha], -1)
        image_data = encode_chunks(pixels if bit_depth >= 8 else _pack_rows(pixels, bit_depth))[1:-1]
        output = [header, *before_image, *image_data, *after_image]
        file.writelines(serialize_chunks(filter(_is_safe_to_copy, output)))
        file.write(trailer)
        dropped = dict.fromkeys(chunk.name.decode() for chunk in output if not _is_safe_to_copy(chunk))
        return write_warnings + [
            f"the {name} chunk depends on the original samples and was dropped" for name in dropped
        ]

    values, has_channels = squeeze_channel_axis(colors)
    no_data = None
    if is_transparent is not None and is_transparent.any():
        no_data = np.repeat(is_transparent, color_count, -1).reshape(values.shape)
    return Data(
        values,
        require_ndim(options, 2),
        has_channels,
        write,
        facts={"type": colors.dtype.name, "alpha": bool(alpha.size)},
        warnings=warnings,
        no_data=no_data,
        quantization_step=step,
    )


def write_plain(file: BinaryIO, values: Samples) -> list[str]:
    file.write(imagecodecs.png_encode(values))
    return []


def encode_chunks(pixels: Samples) -> list[Chunk]:
    """The IHDR, IDAT and IEND chunks for `pixels` of shape `(height, width, channels)`."""
    encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels))
    return [chunk for chunk in _split_chunks(memoryview(encoded))[0] if chunk.is_critical]


def serialize_chunks(chunks: Iterable[Chunk]) -> Iterator[bytes | memoryview]:
    """The PNG signature, then `chunks`."""
    yield SIGNATURE
    for chunk in chunks:
        yield struct.pack(">I4s", len(chunk.body), chunk.name)
        yield chunk.body
        yield struct.pack(">I", chunk.compute_crc())


def _split_chunks(encoded: memoryview) -> tuple[list[Chunk], bytes]:
    """The chunks up to IEND, and the bytes after it. Only IDAT bodies refer to `encoded`."""
    chunks, offset = [], len(SIGNATURE)
    while offset + 12 <= len(encoded):
        size, name = struct.unpack_from(">I4s", encoded, offset)
        if not name.isalpha():
            raise ValueError(f"it is corrupt: the chunk at byte {offset} has the invalid type {name}")
        body, offset = encoded[offset + 8 : offset + 8 + size], offset + 12 + size
        crc = int.from_bytes(encoded[offset - 4 : offset])
        chunks.append(Chunk(name, body if name == b"IDAT" else bytes(body), crc))
        if name == b"IEND":
            return chunks, bytes(encoded[offset:])
    raise ValueError(f"it is truncated: it ends after {len(encoded)} bytes, before the IEND chunk")


def _read_chunks(path: Path) -> tuple[list[Chunk], bytes, list[str]]:
    """The intact chunks of `path`, the bytes after IEND, and a warning for each corrupt ancillary chunk."""
    encoded = path.read_bytes()
    if not encoded.startswith(SIGNATURE):
        raise ValueError(f"it is not a PNG file: it starts with {encoded[:8]}, not the PNG signature")
    all_chunks, trailer = _split_chunks(memoryview(encoded))
    chunks, warnings = [], []
    for chunk in all_chunks:
        name = chunk.name.decode()
        if chunk.is_critical and name not in ("IHDR", "PLTE", "IDAT", "IEND"):
            raise ValueError(f"it has the nonstandard critical chunk {name}; export it as a standard PNG")
        if chunk.crc == chunk.compute_crc():
            chunks.append(chunk)
        elif chunk.is_critical:
            raise ValueError(f"it is corrupt: the {name} chunk has a CRC error")
        else:
            warnings.append(f"the {name} chunk has a CRC error and is ignored")
    if not any(chunk.name == b"IDAT" for chunk in chunks):
        raise ValueError("it is corrupt: it has no IDAT chunk")
    if chunks[0].name != b"IHDR" or len(chunks[0].body) != 13:
        raise ValueError("it is corrupt: the first chunk is not a 13-byte IHDR")
    return chunks, trailer, warnings


def _decode_pixels(chunks: list[Chunk], color_type: int) -> Samples:
    """`(height, width, channels)`. The decoder gets no metadata, so it neither inflates nor applies any."""
    required = [
        each for each in chunks if each.is_critical or (each.name == b"tRNS" and color_type == PALETTE)
    ]
    encoded = b"".join(serialize_chunks(required))
    try:
        return np.atleast_3d(imagecodecs.png_decode(encoded))
    except imagecodecs.PngError as error:
        raise ValueError(f"it is corrupt or truncated: {error}") from error


def _convert_palette_chunks(chunks: list[Chunk], has_alpha: bool) -> Iterator[Chunk]:
    """The chunks of a palette image, for its RGB or RGBA equivalent. PLTE becomes a suggested palette."""
    palette = next(chunk.body for chunk in chunks if chunk.name == b"PLTE")
    for chunk in chunks:
        if chunk.name == b"bKGD":
            offset = 3 * int.from_bytes(chunk.body)
            yield Chunk(b"bKGD", np.array(list(palette[offset : offset + 3]), ">u2").tobytes())
        elif chunk.name == b"sBIT" and has_alpha:
            yield Chunk(b"sBIT", bytes([*chunk.body, 8]))
        elif chunk.name != b"tRNS":
            yield chunk


def _get_color_key(chunks: list[Chunk], color_type: int, bit_depth: int) -> Samples | None:
    """The levels that tRNS declares transparent, one for each channel."""
    for chunk in chunks:
        if chunk.name == b"tRNS" and (color_type, len(chunk.body)) in ((GRAY, 2), (RGB, 6)):
            return np.frombuffer(chunk.body, ">u2") & (2**bit_depth - 1)
    return None


def _pack_rows(pixels: Samples, bit_depth: int) -> Samples:
    """Gray pixels of 1, 2 or 4 bits as bytes. PNG filters such rows exactly as it filters 8-bit gray."""
    bits = np.unpackbits(pixels, -1)[..., -bit_depth:]
    return np.packbits(bits.reshape(len(pixels), -1), -1)


def _is_safe_to_copy(chunk: Chunk) -> bool:
    return chunk.is_critical or chunk.name in INDEPENDENT_CHUNKS or chunk.name[3:].islower()
