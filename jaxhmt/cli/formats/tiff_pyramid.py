"""The reduced-resolution pages of a TIFF file: pyramid levels and thumbnails."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC

from jaxhmt.cli.formats.tiff_pages import Page, Pixels


class PageRoles(NamedTuple):
    """The pages of a file, other than transparency masks.

    Attributes:
        full: The images at full resolution, all of one shape and type.
        reduced: Each page that can be recomputed, with the full page that it shows.
        previews: The other pages that are marked as reduced, such as an 8-bit thumbnail of a 16-bit image.
    """

    full: list[Page]
    reduced: dict[Page, Page]
    previews: list[Page]


def classify_pages(pages: Sequence[Page]) -> PageRoles:
    """A page is reduced only if the file says so, by NewSubfileType or a SubIFD; never by its size alone."""
    images = [
        page
        for page in pages
        if page.ifd.size and not page.ifd.is_mask and page.ifd.photometric != PHOTOMETRIC.MASK
    ]
    if not images:
        raise ValueError("it holds no image")
    max_size = max(prod(page.shape[:3]) for page in images)
    full, levels = list[Page](), defaultdict[tuple[int, ...], list[Page]](list)
    for page in images:
        is_marked = page.parent or page.ifd.is_reduced
        (levels[page.shape] if is_marked and prod(page.shape[:3]) < max_size else full).append(page)
    first = full[0]
    for page in full:
        if reason := page.unsupported_reason:
            raise ValueError(
                f"page {page.number} has {reason}, which is not supported; convert it to grey or RGB"
            )
        if (page.shape, page.pixel_type) != (first.shape, first.pixel_type):
            raise ValueError(
                f"its pages differ in size or type: {_describe_page(full[0])}, but {_describe_page(page)};"
                " save each as a file of its own"
            )
    roles, full_pages = PageRoles(full, {}, []), set(full)
    for level in levels.values():
        for index, page in enumerate(level):
            original = page.parent or (full[index] if len(level) == len(full) else None)
            if original and original in full_pages and _is_scaled_copy(page, original):
                roles.reduced[page] = original
            else:
                roles.previews.append(page)
    return roles


def _describe_page(page: Page) -> str:
    height, width = page.shape[1:3]
    return f"page {page.number} has {width} x {height} pixels of {page.pixel_type}"


def _is_scaled_copy(page: Page, original: Page) -> bool:
    """Whether `page` has the type of `original`, and its aspect ratio up to the rounding of each side."""
    if page.unsupported_reason or page.pixel_type != original.pixel_type:
        return False
    shape, full_shape = np.array(page.shape), np.array(original.shape)
    skew = abs(shape[1] * full_shape[2] - shape[2] * full_shape[1])
    return bool((shape <= full_shape).all() and skew <= full_shape[1:3].max())


def downsample_pixels(pixels: Pixels, shape: Sequence[int], no_data_value: float | None) -> Pixels:
    """The mean of the valid `pixels` under each pixel of `shape`; no-data where there is none."""
    is_valid = ~np.isnan(pixels) & (pixels != (np.nan if no_data_value is None else no_data_value))
    sums, counts = np.where(is_valid, pixels, 0), is_valid
    for axis in (2, 1, 0):
        starts = np.arange(shape[axis]) * pixels.shape[axis] // shape[axis]
        sums, counts = (np.add.reduceat(each, starts, axis, dtype=np.float64) for each in (sums, counts))
    means = np.full(sums.shape, np.nan if no_data_value is None else no_data_value)
    np.divide(sums, counts, out=means, where=counts > 0)
    return (means if pixels.dtype.kind == "f" else np.rint(means)).astype(pixels.dtype)
