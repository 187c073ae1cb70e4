"""The axes of a TIFF stack, from its OME-XML or from the metadata that tifffile understands."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple
lazy from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile

from jaxhmt.cli.formats.data import ReadOptions, require_size
from jaxhmt.cli.formats.tiff_pages import Page

SERIES_KINDS = ("shaped", "imagej", "stk", "fluoview", "scanimage", "sis")


class Stack(NamedTuple):
    """Pages in the order in which their pixels fill `shape`.

    Attributes:
        axes: One of tifffile's letters for each axis of `shape`, which has no axis for a pixel's samples.
        has_plane_order: False if OME-XML does not say which of the pages are the slices of one volume.
    """

    pages: Sequence[Page]
    shape: tuple[int, ...]
    axes: str
    has_plane_order: bool = True


def arrange_pages(source: TiffFile, pages: Sequence[Page], options: ReadOptions) -> Stack:
    """The stack of `pages`, which have one shape. Raises if the metadata states more pages."""
    page_shape = pages[0].shape
    unlabelled = Stack(pages, (len(pages), *page_shape[:3]), "IZYX")
    if source.is_ome:
        return _arrange_ome_pages(source, pages) or unlabelled._replace(has_plane_order=False)
    stated_count = (source.imagej_metadata or {}).get("images", 1)
    kind = next((kind for kind in SERIES_KINDS if getattr(source, f"is_{kind}")), None)
    all_series = source.series(kind=kind) if kind else []
    series = [each for each in all_series if each.keyframe.shaped[1:4] == page_shape[:3]]
    shape, axes = (), ""
    if len({(each.shape, each.axes) for each in series}) == 1:
        shape, axes = (len(series), *series[0].shape), "I" + series[0].axes
        # A description that outlived a crop does not state a number of pages.
        if kind in ("shaped", "imagej", "stk") and page_shape[1:3] in pairwise(shape):
            stated_count = prod(shape) // pages[0].ifd.size
    if stated_count > len(pages):
        require_size((stated_count, *page_shape), options)
        pages = _list_implicit_pages(pages, stated_count)
        unlabelled = Stack(pages, (len(pages), *page_shape[:3]), "IZYX")
    if prod(shape) != len(pages) * pages[0].ifd.size:
        return unlabelled
    if page_shape[3] == 1 and axes.count("Y") == axes.count("X") == 1:
        return Stack(pages, shape, axes)
    for index in range(1, len(shape)):
        if prod(shape[:index]) == len(pages) and not {"X", "Y"} & set(axes[:index]):
            return Stack(pages, (*shape[:index], *page_shape[:3]), axes[:index] + "ZYX")
    return unlabelled


def _list_implicit_pages(pages: Sequence[Page], count: int) -> list[Page]:
    """ImageJ, MetaMorph and tifffile can store `count` contiguous images behind a single IFD."""
    first = pages[0]
    if len(pages) == 1 and first.is_raw:
        start = first.ifd.dataoffsets[0]
        if not start <= first.ifd.offset < start + count * first.ifd.nbytes:
            return [replace(first, plane_index=index) for index in range(count)]
    raise ValueError(f"it is truncated: its description states {count} images, but it has {len(pages)}")


def _arrange_ome_pages(source: TiffFile, pages: Sequence[Page]) -> Stack | None:
    """The stack, if the pages fill a grid of positions, times, channels and slices."""
    try:
        coordinates = _read_ome_coordinates(source, len(source.pages))
    except ElementTree.ParseError, KeyError:
        return None
    if sorted(coordinates) != list(range(len(pages))) or len(pages) != len(source.pages):
        return None
    shape = tuple(len(set(column)) for column in zip(*coordinates.values(), strict=True))
    if not prod(shape) == len(set(coordinates.values())) == len(pages):
        return None
    ordered_pages = [pages[index] for index in sorted(coordinates, key=coordinates.__getitem__)]
    has_plane_order = "ModuloAlongZ" not in (source.ome_metadata or "")
    return Stack(ordered_pages, (*shape, *pages[0].shape[:3]), "ITCZZYX", has_plane_order)


def _find_own_uuid(root: ElementTree.Element, file_name: str) -> str | None:
    """The UUID of the file that holds `root`. Micro-Manager states none, and the file may be renamed."""
    uuids = {
        each.get("FileName"): (each.text or "").strip() for each in root.iterfind(".//{*}TiffData/{*}UUID")
    }
    return root.get("UUID") or (uuids.popitem()[1] if len(uuids) == 1 else uuids.get(file_name))


def _read_ome_coordinates(source: TiffFile, ifd_count: int) -> dict[int, tuple[int, ...]]:
    """The (image, T, C, Z) of each IFD of this file. Planes in other files of the set are not included."""
    root, coordinates = ElementTree.fromstring(source.ome_metadata or ""), {}
    own_uuid = _find_own_uuid(root, source.filename)
    for image_index, pixels in enumerate(root.iterfind("{*}Image/{*}Pixels")):
        axes = pixels.attrib["DimensionOrder"][:1:-1]
        sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
        sizes["C"] = max(1, sizes["C"] // source.pages.first.samplesperpixel)
        shape = tuple(sizes.values())
        for planes in pixels.iterfind("{*}TiffData"):
            uuid = planes.findtext("{*}UUID")
            if uuid is not None and uuid.strip() != own_uuid:
                continue
            first_ifd = int(planes.get("IFD", 0))
            first_coordinates = [int(planes.get(f"First{axis}", 0)) for axis in axes]
            if (np.array(first_coordinates) >= shape).any():  # a crop left this entry behind
                continue
            first_plane = int(np.ravel_multi_index(first_coordinates, shape))
            default_count = 1 if "IFD" in planes.attrib else min(ifd_count, prod(shape) - first_plane)
            count = int(planes.get("PlaneCount", planes.get("NumPlanes", 0))) or default_count
            if first_ifd + count > ifd_count:
                raise ValueError(
                    f"it is truncated: its OME-XML states {first_ifd + count} pages, but it has {ifd_count}"
                )
            for index in range(min(count, prod(shape) - first_plane)):
                plane = np.unravel_index(first_plane + index, shape)
                coordinates[first_ifd + index] = (image_index, *(plane[axes.index(axis)] for axis in "TCZ"))
    return coordinates
