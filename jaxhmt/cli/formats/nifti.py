"""NIfTI-1 and NIfTI-2 volumes. The header and its extensions are copied byte for byte."""

import gzip
import struct
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from jaxhmt.cli.formats.data import Data, ReadOptions, Samples, quantize_samples, require_ndim, require_size

GZIP_SIGNATURE = b"\x1f\x8b"
LABEL_INTENTS, CIFTI_INTENTS = (1002, 1003), range(3000, 3100)


def read(path: Path, options: ReadOptions) -> Data:
    with path.open("rb") as raw_file:
        is_compressed = raw_file.peek(2).startswith(GZIP_SIGNATURE)
        source: Any = gzip.GzipFile(fileobj=raw_file) if is_compressed else raw_file
        try:
            header = _parse_header(source.read(Nifti2Header.sizeof_hdr))
            shape, dtype = header.get_data_shape(), header.get_data_dtype()
            require_size(shape, options)
            source.seek(0)
            data_offset = max(header.get_data_offset(), header.single_vox_offset)
            prefix = _read_metadata(source, data_offset, options)
            stored = np.empty(shape[::-1], dtype)  # the first axis varies fastest
            byte_count = len(prefix) + source.readinto(stored.reshape(-1).view(np.uint8))
            suffix = _read_metadata(source, None, options)  # at the end, gzip verifies its checksum
        except EOFError:
            raise ValueError("it is truncated: its gzip stream ends early") from None
    if byte_count < (expected_count := data_offset + stored.nbytes):
        raise ValueError(
            f"it is truncated: its header states {expected_count} bytes, but it has {byte_count}"
        )

    slope, intercept = header.get_slope_inter()
    slope, intercept = slope or 1.0, intercept or 0.0
    is_scaled = (slope, intercept) != (1, 0)
    order, ndim = _select_axes(shape, options)
    voxels = stored.T.transpose(order)
    values = voxels.reshape([length for length in voxels.shape if length > 1] or [1])
    values = values.astype(float) * slope + intercept if is_scaled else values.astype(dtype.newbyteorder("="))

    def encode_voxels(new_values: Samples) -> bytes:
        return new_values.reshape(voxels.shape).transpose(*np.argsort(order)).tobytes("F")

    def write(file: BinaryIO, new_values: Samples) -> list[str]:
        if is_scaled:
            new_values = np.subtract(new_values, intercept, dtype=np.float64) / slope
        quantized, warnings = quantize_samples(new_values, dtype)
        file.writelines([prefix, encode_voxels(quantized), suffix])
        return warnings

    def write_labels(file: BinaryIO, labels: Samples) -> list[str]:
        label_header = _create_label_header(header, labels.dtype)
        encoded = encode_voxels(labels.astype(label_header.get_data_dtype()))
        file.writelines([label_header.binaryblock, bytes(4), encoded])
        return []

    is_float = dtype.kind == "f"
    facts: dict[str, Any] = {"type": header.get_value_label("datatype")}
    if is_scaled:
        facts |= {"slope": slope, "intercept": intercept}
    return Data(
        values,
        ndim,
        False,
        write,
        write_labels,
        facts=facts,
        no_data_value=np.nan if is_float and np.isnan(values).any() else None,
        quantization_step=0 if is_float else abs(slope),
    )


def _parse_header(content: bytes) -> Any:
    """The NIfTI-1 or NIfTI-2 header at the start of `content`, if it describes a grid of intensities."""
    for header_type in (Nifti1Header, Nifti2Header):
        size = header_type.sizeof_hdr
        for byte_order in "<>":
            if not content.startswith(struct.pack(f"{byte_order}i", size)):
                continue
            if len(content) < size:
                raise ValueError(f"it is truncated: its header has {len(content)} of {size} bytes")
            return _validate_header(header_type(content[:size], byte_order, check=False))
    raise ValueError("it is not a NIfTI file: it does not start with a header size of 348 or 540")


def _validate_header(header: Any) -> Any:
    if header["magic"] != header.single_magic:
        raise ValueError(
            "its header belongs to an Analyze or .hdr/.img pair; convert it to a single .nii file"
        )
    if not 1 <= header["dim"][0] <= 7 or min(header.get_data_shape()) < 0:
        raise ValueError(f"it is damaged: its header has the dimensions {header['dim'].tolist()}")
    if (intent := int(header["intent_code"])) in CIFTI_INTENTS:
        raise ValueError("it is a CIFTI file, whose samples do not lie on a grid")
    if intent in LABEL_INTENTS:
        raise ValueError(f"its voxels are labels (intent code {intent}), not intensities")
    if (dtype := header.get_data_dtype()).kind not in "fiu" or dtype.itemsize > 8:
        raise ValueError(f"its voxels are {header.get_value_label('datatype')}; convert them to real numbers")
    return header


def _read_metadata(source: BinaryIO, size: int | None, options: ReadOptions) -> bytes:
    """Up to `size` bytes, or all that remain; `max_samples` bounds what a small gzip file can expand to."""
    limit = max(options.max_samples, 2**20)
    content = source.read(limit + 1 if size is None else min(size, limit + 1))
    if len(content) > limit:
        raise ValueError(f"its metadata is over the limit of {limit} bytes; --max-samples raises it")
    return content


def _create_label_header(header: Any, dtype: np.dtype[Any]) -> Any:
    """`header` for a label map of the same geometry, without extensions."""
    label_header = header.copy()
    label_header.set_data_dtype(dtype)
    label_header.set_data_offset(header.single_vox_offset)
    label_header.set_slope_inter(1, 0)
    label_header.set_intent("label")
    label_header["cal_min"] = label_header["cal_max"] = 0
    return label_header


def _select_axes(shape: tuple[int, ...], options: ReadOptions) -> tuple[list[int], int]:
    """The header's axes ordered as `(*batch, *space)`, and the number of space axes."""
    spatial_axes = [axis for axis in range(min(3, len(shape))) if shape[axis] > 1]
    has_series = prod(shape[3:4]) > 1
    allowed = [ndim for ndim in (3, 2) if ndim <= len(spatial_axes)]
    ndim = require_ndim(options, *allowed, *[1] * (has_series or not allowed))
    space = [3] if ndim == 1 and has_series else spatial_axes[:ndim]
    return [axis for axis in reversed(range(len(shape))) if axis not in space] + space, ndim
