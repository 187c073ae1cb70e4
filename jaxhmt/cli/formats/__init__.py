"""Readers and writers by file suffix. Each format's library is imported only when a file needs it."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast
lazy import gzip

import numpy as np

from jaxhmt.cli.formats.data import Data, ReadOptions, Samples, Writer
from jaxhmt.cli.termination import open_output

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".asc", ".prn", ".dpt", ".xy"), "table"),
    ".npy": "npy",
    ".wav": "wav",
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti",
}
# A format refuses the options that only other formats list, so that none is silently ignored.
FORMAT_OPTIONS = {
    "table": ("rows", "columns", "axis", "label_column", "delimiter", "decimal", "header_rows", "encoding"),
    "npy": ("rows", "channel_axis"),
}
# The numbers of axes that a format can hold without the metadata of an input.
PLAIN_NDIMS = {"table": (1, 2), "png": (2,), "tiff": range(2, 65), "npy": range(1, 65)}


def get_suffix(path: Path) -> str:
    """The suffix of `path` in lower case; `.nii.gz` counts as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def get_stem(path: Path) -> str:
    """The name of `path` without `get_suffix(path)`."""
    return path.name[: len(path.name) - len(get_suffix(path))]


def get_format(path: Path) -> str:
    """The name of the module that reads `path`."""
    if get_suffix(path) not in FORMATS:
        raise ValueError(
            f"unsupported file type: the name {path.name} must end in one of {', '.join(FORMATS)}"
        )
    return FORMATS[get_suffix(path)]


def get_unsupported_options(format_name: str) -> list[str]:
    """The reading options that apply only to other formats."""
    return sorted(set().union(*FORMAT_OPTIONS.values()) - set(FORMAT_OPTIONS.get(format_name, ())))


def read(path: Path, options: ReadOptions) -> Data:
    """The samples of `path`. Raises `ValueError` or `OSError` if it cannot be read."""
    format_name, suffix = get_format(path), get_suffix(path)
    for option in get_unsupported_options(format_name):
        if getattr(options, option) is not getattr(ReadOptions, option):
            raise ValueError(f"--{option.replace('_', '-')} does not apply to a {suffix} file")
    reader: Callable[[Path, ReadOptions], Data] = _import_format(format_name).read
    try:
        data = reader(path, options)
    except ValueError, OSError, MemoryError, ModuleNotFoundError:
        raise
    except Exception as error:  # decoders raise many unrelated types on invalid bytes
        raise ValueError(f"it is damaged, or not a {suffix} file: {error}") from error
    if np.isinf(data.values).any():
        raise ValueError("it holds an infinite value; write NaN to mark a missing sample")
    if np.isnan(data.values).all():
        raise ValueError("it holds only gaps")
    return replace(data, facts={"shape": list(data.values.shape)} | data.facts)


def get_plain_writer(target: Path, ndim: int) -> Writer:
    """The writer of an array of `ndim` axes without metadata, if the format of `target` can hold one."""
    if ndim not in PLAIN_NDIMS.get(format_name := get_format(target), ()):
        raise ValueError(f"{target.name} cannot hold a result of {ndim} axes; write .npy")
    return _import_format(format_name).write_plain


def select_writer(
    target: Path, source: Path, data: Data, is_plain: bool = False, channel_axis: int | None = None
) -> Writer:
    """The writer of new samples: `data.write` if `target` has the format of `source`, else of a plain array.

    Args:
        is_plain: Write a plain array in any case.
        channel_axis: Where a plain `.npy` array has its channels; by default last.
    """
    if get_suffix(target) == ".tsv" != get_suffix(source):
        raise ValueError(f"{target.name} would not hold tabs: a table keeps its delimiter; write .csv")
    native_suffix = ".png" if get_format(source) == "jpeg" else get_suffix(source)
    if get_format(target) == FORMATS[native_suffix] and not is_plain:
        if isinstance(data.write, str):
            raise ValueError(
                f"it cannot be written back faithfully: {data.write}; write the samples alone to a .npy file,"
                " or use --format npy"
            )
        return data.write
    if get_format(target) not in ("npy", "table"):
        suffixes = ", ".join(dict.fromkeys((native_suffix, ".npy", ".csv")))
        raise ValueError(f"{target.name} must end in one of {suffixes}")
    writer = get_plain_writer(target, data.values.ndim)
    if channel_axis is None or get_format(target) != "npy":
        return writer
    return lambda file, values: writer(file, np.moveaxis(values, -1, channel_axis))


def write(path: Path, writer: Writer, values: Samples, overwrite: bool) -> list[str]:
    """Write `values` to `path` atomically, and return any warnings."""
    with open_output(path, overwrite) as file:
        if get_suffix(path) != ".nii.gz":
            return writer(file, values)
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed:
            return writer(cast(Any, compressed), values)


def _import_format(name: str) -> Any:
    return import_module(f"{__name__}.{name}")
