"""TIFF images and stacks. The output is a copy of the input with other samples in its strips or tiles."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isclose
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, TiffFile

from jaxhmt.cli.formats.data import (
    Data,
    ReadOptions,
    Samples,
    quantize_samples,
    require_ndim,
    require_size,
    squeeze_channel_axis,
)
from jaxhmt.cli.formats.tiff_axes import Stack, arrange_pages
from jaxhmt.cli.formats.tiff_pages import Page, list_pages
from jaxhmt.cli.formats.tiff_pyramid import PageRoles, classify_pages, downsample_pixels
from jaxhmt.cli.formats.tiff_writing import Rewriter, find_write_obstacle

PHOTOSHOP_LAYERS_TAG, NO_DATA_TAG = 37724, 42113
AXIS_RANKS = {"C": -1, "Z": 1, "Y": 2, "X": 3}  # channels never lie between the slices of a volume
# Without these, tifffile would infer the pages of some vendors' files instead of reading their IFDs.
GENERIC_FLAGS: dict[str, Any] = {"is_lsm": False, "is_ndpi": False, "is_scanimage": False}


def read(path: Path, options: ReadOptions) -> Data:
    with _capture_tifffile_errors() as errors, TiffFile(path, **GENERIC_FLAGS) as source:
        all_pages = list_pages(source)
        _require_no_errors(errors)
        roles = classify_pages(all_pages)
        first = roles.full[0]
        require_size([each for each in (len(roles.full), *first.shape) if each != 1], options)
        no_data_value = _read_no_data_value(roles.full)
        with TiffFile(path) as metadata_source:  # separate, since `series` changes how pages are loaded
            stack = arrange_pages(metadata_source, roles.full, options)
        ndim, pages = _select_ndim(stack, options), [*stack.pages, *roles.reduced]
        for page in pages:
            page.validate_segments(options, allow_sparse=no_data_value is not None)
        errors.clear()  # those of `arrange_pages` concern metadata that is only copied
        stored = np.empty((len(stack.pages), *first.shape), first.dtype)
        for index, page in enumerate(stack.pages):
            stored[index] = page.decode_pixels(no_data_value)
        _require_no_errors(errors)
        rewriter = find_write_obstacle(source, all_pages, pages) or Rewriter(source, pages)

    extra_samples = first.ifd.extrasamples
    is_color = np.ones(stored.shape[-1], bool)
    is_color[len(is_color) - len(extra_samples) :] = np.equal(extra_samples, EXTRASAMPLE.UNSPECIFIED)
    has_alpha = not is_color.all()
    colors = stored[..., is_color] if has_alpha else stored
    order = sorted(range(len(stack.axes)), key=lambda index: AXIS_RANKS.get(stack.axes[index], 0))
    transposed = colors.reshape(*stack.shape, -1).transpose(*order, -1)
    shape = [stack.shape[index] for index in order if stack.shape[index] > 1 or stack.axes[index] in "YX"]
    values, has_channels = squeeze_channel_axis(transposed.reshape(*shape, -1))

    def write(file: BinaryIO, new_values: Samples) -> list[str]:
        assert not isinstance(rewriter, str)
        pixels, warnings = quantize_samples(new_values, stored.dtype, first.bit_depth)
        pixels = pixels.reshape(transposed.shape).transpose(*np.argsort(order), -1).reshape(colors.shape)
        if has_alpha:
            pixels = _restore_alpha(pixels, stored, is_color, extra_samples)
        page_pixels = dict(zip(stack.pages, pixels, strict=True))
        for page, original in roles.reduced.items():
            page_pixels[page] = downsample_pixels(page_pixels[original], page.shape, no_data_value)
        return rewriter.write(file, page_pixels) + _list_unchanged_copies(roles) + warnings

    facts = {"type": stored.dtype.name, "alpha": has_alpha}
    if first.bit_depth != 8 * stored.itemsize:
        facts["bits"] = first.bit_depth
    if roles.reduced:
        facts["reduced_pages"] = len(roles.reduced)
    return Data(
        values,
        ndim,
        has_channels,
        rewriter if isinstance(rewriter, str) else write,
        facts=facts,
        no_data_value=no_data_value,
        quantization_step=int(stored.dtype.kind != "f"),
    )


def write_plain(file: BinaryIO, values: Samples) -> list[str]:
    tifffile.imwrite(file, values, photometric="minisblack", compression="zlib")
    return []


@contextmanager
def _capture_tifffile_errors() -> Iterator[list[str]]:
    """Silence tifffile's log and collect its errors: it logs a short segment, and pads it with zeros."""
    errors: list[str] = []

    def capture_record(record: logging.LogRecord) -> bool:
        # The specification tells readers to skip a tag of unknown type.
        if record.levelno >= logging.ERROR and "invalid data type" not in record.getMessage():
            errors.append(record.getMessage().partition("> ")[2])
        return False

    tifffile.logger().addFilter(capture_record)
    try:
        yield errors
    except tifffile.TiffFileError as error:
        raise ValueError(f"it is truncated, damaged or not a TIFF file: {error}") from error
    finally:
        tifffile.logger().removeFilter(capture_record)


def _require_no_errors(errors: Sequence[str]) -> None:
    if errors:
        raise ValueError(f"it is truncated or damaged: {errors[0]}")


def _read_no_data_value(pages: Sequence[Page]) -> float | None:
    """GDAL's no-data value as the pages' type stores it; None if there is none that the type can hold."""
    texts = {page.ifd.tags.valueof(NO_DATA_TAG) for page in pages} - {None, ""}
    if len(texts) > 1:
        raise ValueError(f"its pages declare different no-data values: {', '.join(sorted(texts))}")
    if not texts:
        return None
    if pages[0].palette is not None:
        raise ValueError("it has a palette and a no-data value, so its pixels are classes, not intensities")
    text, dtype = texts.pop(), pages[0].dtype
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"its no-data value {text!r} is not a number") from None
    if dtype.kind != "f":
        return value if value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None
    limit = float(np.finfo(dtype).max)
    if isclose(abs(value), limit, rel_tol=1e-5):  # the type's limit, printed with too few digits
        return limit if value > 0 else -limit
    return None if limit < abs(value) < np.inf else float(dtype.type(value))


def _select_ndim(stack: Stack, options: ReadOptions) -> int:
    if options.ndim == 3 and not stack.has_plane_order:
        raise ValueError("--ndim must be 2 for this file: its OME-XML does not arrange its pages as volumes")
    axes = {axis for axis, length in zip(stack.axes, stack.shape, strict=True) if length > 1}
    return require_ndim(options, *((2, 3) if axes - set("CYX") else (2,)))


def _restore_alpha(
    colors: Samples, stored: Samples, is_color: Samples, extra_samples: Sequence[int]
) -> Samples:
    """`stored` with `colors` as its samples at `is_color`. Premultiplied colours do not grow past alpha."""
    pixels, base_count = stored.copy(), len(is_color) - len(extra_samples)
    pixels[..., is_color] = colors
    if EXTRASAMPLE.ASSOCALPHA in extra_samples and stored.dtype.kind == "u":
        alpha = stored[..., base_count + extra_samples.index(EXTRASAMPLE.ASSOCALPHA), None]
        limits = np.maximum(stored[..., :base_count], alpha)
        np.minimum(pixels[..., :base_count], limits, out=pixels[..., :base_count])
    return pixels


def _list_unchanged_copies(roles: PageRoles) -> list[str]:
    """A warning for each kind of image in the file that still has the old samples."""
    warnings = []
    if roles.previews:
        warnings.append(
            f"its preview pages (from page {roles.previews[0].number}) were left unchanged:"
            " they are not scaled copies of one page of the same type"
        )
    if PHOTOSHOP_LAYERS_TAG in roles.full[0].ifd.tags:
        warnings.append("its Photoshop layers were left unchanged; only the flattened image is new")
    return warnings
