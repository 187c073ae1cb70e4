"""The pages of a TIFF file, and their pixels as intensities."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from jaxtyping import Shaped
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TIFF, TiffFile, TiffPage

from jaxhmt.cli.formats.data import ReadOptions, require_size

type Pixels = Shaped[np.ndarray, "depth height width samples"]
type ByteRange = tuple[int, int]  # start and stop

INTENSITY_PHOTOMETRICS = ("MINISBLACK", "MINISWHITE", "RGB", "SEPARATED", "YCBCR", "PALETTE")


@dataclass(eq=False)
class Page:
    """One image of a file.

    Attributes:
        number: Counts the image file directories (IFDs) from 1, depth first.
        parent: The page that lists this one as a SubIFD.
        plane_index: Nonzero for an image that has no IFD, and is stored contiguously after that of `ifd`.
    """

    number: int
    ifd: TiffPage
    parent: Page | None = None
    plane_index: int = 0

    @cached_property
    def palette(self) -> Shaped[np.ndarray, "colors channels"] | None:
        """The 8-bit RGB or grey values, if the samples are indices with no order. A monotonic ramp, or
        the lookup table of a microscopy file, only displays intensities."""
        if self.ifd.photometric != PHOTOMETRIC.PALETTE or (colormap := self.ifd.colormap) is None:
            return None
        source, steps = self.ifd.parent, np.diff(colormap.astype(int))
        if source.is_imagej or source.is_ome or (steps >= 0).all() or (steps <= 0).all():
            return None
        colors = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
        return colors[:, :1] if (colors == colors[:, :1]).all() else colors

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the decoded `Pixels`."""
        sample_count = self.ifd.samplesperpixel if self.palette is None else self.palette.shape[1]
        return *self.ifd.shaped[1:4], sample_count

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.ifd.dtype if self.palette is None else np.uint8)

    @property
    def bit_depth(self) -> int:
        return self.ifd.bitspersample if self.palette is None else 8

    @property
    def photometric(self) -> int:
        """The interpretation of the decoded pixels. The JPEG decoder converts interleaved YCbCr to RGB."""
        if self.palette is not None:
            return PHOTOMETRIC.RGB if self.palette.shape[1] == 3 else PHOTOMETRIC.MINISBLACK
        is_ycbcr_jpeg = (self.ifd.photometric, self.ifd.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
        return PHOTOMETRIC.RGB if is_ycbcr_jpeg and self.ifd.shaped[4] == 3 else self.ifd.photometric

    @cached_property
    def pixel_type(self) -> str:
        """A description of the decoded pixels, equal for pages that can be stacked."""
        extra_names = [_get_name(EXTRASAMPLE, each) for each in self.ifd.extrasamples]
        interpretation = "+".join([_get_name(PHOTOMETRIC, self.photometric), *extra_names])
        return f"{self.shape[3]} x {self.bit_depth}-bit {self.dtype} {interpretation}"

    @property
    def unsupported_reason(self) -> str | None:
        """Why the pixels cannot be read as intensities, if so."""
        ifd, bit_depth = self.ifd, self.ifd.bitspersample
        if (photometric := _get_name(PHOTOMETRIC, ifd.photometric)) not in INTENSITY_PHOTOMETRICS:
            return f"the photometric interpretation {photometric}"
        if bit_depth == 1:
            return "bilevel (1-bit) pixels"
        is_packed = bit_depth in range(16) and ifd.predictor == 1
        if (
            ifd.dtype is None
            or ifd.dtype.kind not in "fiu"
            or not (is_packed or bit_depth in (8, 16, 32, 64))
        ):
            return f"{bit_depth}-bit {_get_name(SAMPLEFORMAT, ifd.sampleformat)} samples"
        if ifd.compression not in TIFF.DECOMPRESSORS or ifd.compression == COMPRESSION.OJPEG:
            return f"the compression {_get_name(COMPRESSION, ifd.compression)}"
        if self.photometric == PHOTOMETRIC.YCBCR and ifd.is_subsampled:
            return "subsampled YCbCr pixels outside an interleaved JPEG stream"
        if self.palette is not None and ifd.samplesperpixel > 1:
            return "extra samples beside a palette"
        return None

    @property
    def is_raw(self) -> bool:
        """Whether the pixels are stored as one array that needs no decoding."""
        return self.ifd.is_final and self.palette is None

    @property
    def byte_ranges(self) -> list[ByteRange]:
        """Where the pixels are stored: one range if `is_raw`, and otherwise one for each strip or tile."""
        if self.is_raw:
            start = self.ifd.dataoffsets[0] + self.plane_index * self.ifd.nbytes
            return [(start, start + self.ifd.nbytes)]
        segments = zip(self.ifd.dataoffsets, self.ifd.databytecounts, strict=False)
        return [(offset, offset + size) for offset, size in segments if offset and size]

    def validate_segments(self, options: ReadOptions, allow_sparse: bool) -> None:
        """Raise if a strip or tile is absent or ends past the file. GDAL omits those of only no-data."""
        ifd, expected_count = self.ifd, prod(self.ifd.chunked)
        require_size(ifd.chunks, options)
        segments = zip(ifd.dataoffsets, ifd.databytecounts, strict=False)
        count = sum(bool(offset and size) or (allow_sparse and not size) for offset, size in segments)
        if count < expected_count:
            noun = "tiles" if ifd.is_tiled else "strips"
            raise ValueError(f"it is damaged: page {self.number} has {count} of its {expected_count} {noun}")
        if any(stop > ifd.parent.filehandle.size for _, stop in self.byte_ranges):
            raise ValueError(f"it is truncated: page {self.number} ends past the end of the file")

    def decode_pixels(self, no_data_value: float | None) -> Pixels:
        if self.plane_index:
            dtype = self.dtype.newbyteorder(self.ifd.parent.byteorder)
            self.ifd.parent.filehandle.seek(self.byte_ranges[0][0])
            planes = self.ifd.parent.filehandle.read_array(dtype, self.ifd.size).reshape(self.ifd.shaped)
        else:
            self.ifd.nodata = no_data_value or 0  # fills the omitted tiles
            planes = self.ifd.asarray(squeeze=False)
        pixels = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
        return pixels if self.palette is None else self.palette[pixels[..., 0]]


def list_pages(source: TiffFile) -> list[Page]:
    """Every IFD of the main chain, each followed by its SubIFDs."""
    pages: list[Page] = []
    for ifd in source.pages:
        pages.append(parent := Page(len(pages) + 1, ifd.aspage()))
        for subifd in parent.ifd.pages or ():
            pages.append(Page(len(pages) + 1, subifd.aspage(), parent))
    return pages


def _get_name(enumeration: Any, value: int) -> str:
    return enumeration(value).name if value in enumeration else str(value)
