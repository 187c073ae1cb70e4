"""A copy of a TIFF file with other pixels.

IFDs and tag values keep their offsets, so every pointer in the metadata stays valid. Raw pixels are replaced
in place. Encoded segments (strips or tiles) fill the space of the old ones, and the rest are appended.
"""

import io
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, PLANARCONFIG, TiffFile

from jaxhmt.cli.formats.tiff_pages import ByteRange, Page, Pixels

type TagChanges = dict[str, Sequence[int]]  # by name; a tag with no values is removed

LOSSLESS_COMPRESSIONS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")
CODEC_TAGS = ("JPEGTables", "LercParameters")
YCBCR_TAGS = ("YCbCrCoefficients", "YCbCrSubSampling", "YCbCrPositioning", "ReferenceBlackWhite")
PALETTE_TAGS = ("ColorMap", "MinSampleValue", "MaxSampleValue", "SampleFormat")
INTEGER_TYPES = {2: DATATYPE.SHORT, 4: DATATYPE.LONG, 8: DATATYPE.LONG8}  # by size in bytes
MAX_STRIP_SIZE = 2**15  # bytes of pixels; short strips fit into the space of the old ones
# A cloud-optimized GeoTIFF declares its byte layout in this block, and puts 8 bytes between its tiles.
COG_HEADER, COG_PADDING_SIZE = b"GDAL_STRUCTURAL_METADATA_SIZE", 8


def find_write_obstacle(source: TiffFile, all_pages: Sequence[Page], pages: Sequence[Page]) -> str | None:
    """The reason why the pixels of `pages` cannot be replaced, if there is one."""
    if source.is_shaped and any(page.palette is not None for page in pages):
        return "its description states the shape of palette indices, which would become colours"
    bounds = np.ravel(sorted(each for page in pages for each in page.byte_ranges))
    tag_offsets = [tag.valueoffset for page in all_pages for tag in page.ifd.tags]
    if (np.diff(bounds) < 0).any() or (np.searchsorted(bounds, tag_offsets, "right") % 2).any():
        return "its strips or tiles overlap each other or its tags"
    return None


class Rewriter:
    """Holds the bytes of `source` other than the pixels of `pages`, so that it can replace that file."""

    def __init__(self, source: TiffFile, pages: Sequence[Page]) -> None:
        self.tiff, self.file_size = source.tiff, source.filehandle.size

        def read_block(start: int, stop: int) -> bytes:
            source.filehandle.seek(start)
            return source.filehandle.read(stop - start)

        encoded_ranges = [each for page in pages if not page.is_raw for each in page.byte_ranges]
        self.is_cloud_optimized = COG_HEADER in read_block(0, 64)
        self.free_ranges = _merge_ranges(encoded_ranges, COG_PADDING_SIZE if self.is_cloud_optimized else 1)
        ranges = sorted([*self.free_ranges, *(page.byte_ranges[0] for page in pages if page.is_raw)])
        neighbors = pairwise([(0, 0), *ranges, (self.file_size, self.file_size)])
        self.blocks = {start: read_block(start, stop) for (_, start), (stop, _) in neighbors if start < stop}
        self.blocks[0] = self.blocks[0].replace(COG_HEADER, bytes(len(COG_HEADER)))

    def write(self, file: BinaryIO, page_pixels: Mapping[Page, Pixels]) -> list[str]:
        """Write the copy to `file`, which must also be readable, and return any warnings."""
        for offset, content in self.blocks.items():
            _write_at(file, offset, content)
        allocator = Allocator(file, self.free_ranges, self.file_size, 256**self.tiff.offsetsize)
        warnings = ["the output is a GeoTIFF without the cloud-optimized layout"] * self.is_cloud_optimized
        for page, pixels in sorted(page_pixels.items(), key=lambda item: item[0].byte_ranges[:1]):
            if page.ifd.planarconfig == PLANARCONFIG.SEPARATE:
                pixels = np.moveaxis(pixels, -1, 0)
            if page.is_raw:
                stored = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(self.tiff.byteorder))
                _write_at(file, page.byte_ranges[0][0], stored.data)
                continue
            segments, changes = _encode_page(page, pixels)
            prefix = "Tile" if "TileOffsets" in page.ifd.tags else "Strip"
            changes[f"{prefix}Offsets"] = list(map(allocator.store, segments))
            changes[f"{prefix}ByteCounts"] = list(map(len, segments))
            self._update_tags(file, page, changes, allocator)
            warnings += _describe_changes(page, changes)
        return list(dict.fromkeys(warnings))

    def _update_tags(self, file: BinaryIO, page: Page, changes: TagChanges, allocator: Allocator) -> None:
        """Rewrite the IFD of `page` in place. Other entries are copied as bytes, whatever their type."""
        tiff, changed_codes = self.tiff, {tifffile.TIFF.TAGS[name] for name in changes}

        def get_code(entry: bytes) -> int:
            return struct.unpack_from(tiff.tagformat1, entry)[0]

        file.seek(page.ifd.offset)
        (tag_count,) = struct.unpack(tiff.tagnoformat, file.read(tiff.tagnosize))
        entries = [file.read(tiff.tagsize) for _ in range(tag_count)]
        next_pointer = file.read(tiff.offsetsize)
        entries = [entry for entry in entries if get_code(entry) not in changed_codes]
        for name, values in changes.items():
            if not values:
                continue
            size = 2 if max(values) < 2**16 and not name.endswith("Offsets") else tiff.offsetsize
            value = np.array(values, f"{tiff.byteorder}u{size}").tobytes()
            if len(value) > tiff.offsetsize:
                value = struct.pack(tiff.offsetformat, allocator.store(value, alignment=2))
            header = struct.pack(tiff.tagformat1, tifffile.TIFF.TAGS[name], INTEGER_TYPES[size])
            entries.append(header + struct.pack(tiff.tagformat2, len(values), value))
        if len(entries) > tag_count:
            raise ValueError(f"page {page.number} lacks a required tag; write .npy")
        table = [struct.pack(tiff.tagnoformat, len(entries)), *sorted(entries, key=get_code)]
        _write_at(file, page.ifd.offset, b"".join([*table, next_pointer]))


class Allocator:
    """Stores blocks consecutively in the free ranges of a file, and then after its end."""

    def __init__(self, file: BinaryIO, free_ranges: Sequence[ByteRange], file_size: int, limit: int) -> None:
        self.file, self.free_ranges = file, _merge_ranges([*free_ranges, (file_size, limit)], 0)[::-1]

    def store(self, content: bytes, alignment: int = 1) -> int:
        """Write `content`, and return its offset."""
        while self.free_ranges:
            start, stop = self.free_ranges.pop()
            if (start := start + -start % alignment) + len(content) <= stop:
                self.free_ranges.append((start + len(content), stop))
                _write_at(self.file, start, content)
                return start
        raise ValueError("the output exceeds the 4 GiB of a classic TIFF; write .npy")


def _encode_page(page: Page, pixels: Pixels) -> tuple[list[bytes], TagChanges]:
    """The segments that tifffile writes for the layout of `page`, and the tags that change with them."""
    ifd, buffer = page.ifd, io.BytesIO()
    is_lossless = COMPRESSION(ifd.compression).name in LOSSLESS_COMPRESSIONS
    compression = ifd.compression if is_lossless else COMPRESSION.ADOBE_DEFLATE
    if is_packed := page.bit_depth != 8 * pixels.itemsize:  # tifffile does not compress packed samples
        compression = COMPRESSION.NONE
    supports_predictor = pixels.dtype.kind == "f" or pixels.itemsize <= 4
    strip_height = ifd.rowsperstrip
    if compression != COMPRESSION.NONE and "RowsPerStrip" in ifd.tags:
        strip_height = min(strip_height, 1 + MAX_STRIP_SIZE * page.shape[1] // pixels.nbytes)
    tifffile.imwrite(
        buffer,
        pixels if page.shape[3] > 1 else pixels.reshape(page.shape[:3]),
        byteorder=ifd.parent.byteorder,
        bigtiff=True,
        photometric="minisblack",
        planarconfig=ifd.planarconfig if page.shape[3] > 1 else None,
        volumetric=True,
        tile=(ifd.tiledepth, ifd.tilelength, ifd.tilewidth) if ifd.is_tiled else None,
        rowsperstrip=strip_height,
        bitspersample=page.bit_depth if is_packed else None,
        compression=compression,
        predictor=ifd.predictor != 1 and compression != COMPRESSION.NONE and supports_predictor,
        metadata=None,
    )
    buffer.seek(0)
    with TiffFile(buffer) as encoded:
        new, content = encoded.pages.first, buffer.getvalue()
    changes: TagChanges = {"FillOrder": []} if ifd.fillorder != new.fillorder else {}
    if strip_height != ifd.rowsperstrip:
        changes["RowsPerStrip"] = [strip_height]
    if new.predictor != ifd.predictor:
        changes["Predictor"] = [new.predictor]
    if new.compression != ifd.compression:
        changes |= dict.fromkeys(CODEC_TAGS, ()) | {"Compression": [new.compression]}
        if page.photometric != PHOTOMETRIC.YCBCR:
            changes |= dict.fromkeys(YCBCR_TAGS, ())
    if page.photometric != ifd.photometric:
        changes |= dict.fromkeys(PALETTE_TAGS, ()) | {"PhotometricInterpretation": [page.photometric]}
        changes |= {"SamplesPerPixel": [page.shape[3]], "BitsPerSample": [page.bit_depth] * page.shape[3]}
    extents = zip(new.dataoffsets, new.databytecounts, strict=True)
    return [content[offset : offset + size] for offset, size in extents], changes


def _describe_changes(page: Page, changes: TagChanges) -> Iterator[str]:
    if page.palette is not None:
        yield "its palette was replaced by the colours that it indexes"
    for compression in changes.get("Compression", ()):
        replacement = "none" if compression == COMPRESSION.NONE else "lossless Deflate"
        yield f"its {COMPRESSION(page.ifd.compression).name} compression was replaced by {replacement}"


def _merge_ranges(ranges: Iterable[ByteRange], max_padding: int) -> list[ByteRange]:
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        is_adjacent = merged and start - merged[-1][1] <= max_padding
        merged.append((merged.pop()[0] if is_adjacent else start, stop))
    return merged


def _write_at(file: BinaryIO, offset: int, content: bytes | memoryview) -> None:
    file.seek(offset)
    file.write(content)
