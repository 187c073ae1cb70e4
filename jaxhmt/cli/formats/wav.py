"""WAV files, in units of full scale. libsndfile converts the samples; the bytes around them are copied."""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from jaxhmt.cli.formats.data import (
    Data,
    ReadOptions,
    Samples,
    quantize_samples,
    require_ndim,
    require_size,
    squeeze_channel_axis,
)

BYTE_ORDERS = {b"RIFF": "<", b"RIFX": ">", b"RF64": "<"}
# The bytes of a sample, for the libsndfile subtypes that store each sample separately.
WIDTHS = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8, "ALAW": 1, "ULAW": 1}
EXTENSIBLE_FORMAT_TAG = 0xFFFE
# The data sizes that ffmpeg, sox, arecord, GStreamer and LAME write to a pipe, where they cannot seek back.
PLACEHOLDER_SIZES = (0xFFFFFFFF, 0x7FFFF000, 0x80000000, 0x7FFF0000, 0x7FFFFFFF)
# Peak levels, waveform overviews, checksums and signatures of the original samples.
DERIVED_CHUNKS = (b"PEAK", b"levl", b"ovwf", b"MD5 ", b"C2PA")


class Container(NamedTuple):
    """The bytes before and after the samples of a file, how those are stored, and any warnings."""

    header: bytes
    footer: bytes
    endian: str
    bit_depth: int
    warnings: list[str]


def read(path: Path, options: ReadOptions) -> Data:
    ndim = require_ndim(options, 1)
    try:
        # Not a file object: soundfile's callbacks discard exceptions, which would end the read early.
        with soundfile.SoundFile(path) as source:
            require_size((source.frames, source.channels), options)
            dtype = "float64" if source.subtype in ("PCM_32", "DOUBLE") else "float32"
            frames = source.read(source.frames, dtype, always_2d=True)
            container = _read_container(path, source)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is not a WAV file with a supported coding: {error.error_string}") from error
    if len(frames) < source.frames and not source.subtype.startswith("MPEG"):  # whose count is an estimate
        raise ValueError(f"it is truncated: it has {len(frames)} of its {source.frames} frames")

    subtype = source.subtype if source.subtype in WIDTHS else "PCM_16"
    is_float = subtype in ("FLOAT", "DOUBLE")
    bit_depth = container.bit_depth if container else 8 * WIDTHS[subtype]
    bit_depth = 16 if subtype in ("ALAW", "ULAW") else bit_depth  # libsndfile compands 16-bit samples
    step = 0 if is_float else 2.0 ** (1 - bit_depth)
    if step and bit_depth < 8 * WIDTHS[subtype] and np.fmod(frames, step).any():
        raise ValueError(f"its samples use more than the {bit_depth} bits that it states; export it again")

    def write(file: BinaryIO, values: Samples) -> list[str]:
        if is_float:
            stored, warnings = quantize_samples(values, dtype)
        else:  # libsndfile would round floats down, and takes the most significant bits of integers
            stored, warnings = quantize_samples(
                values / step, np.int16 if bit_depth <= 16 else np.int32, bit_depth
            )
            stored <<= 8 * stored.itemsize - bit_depth
        if not container:
            file.write(_encode_frames(stored, source.samplerate, subtype, "FILE", "WAV"))
            coding = f"{source.format} {source.subtype}"
            return [*warnings, f"its {coding} samples were written as a {subtype} WAV file without metadata"]
        encoded = _encode_frames(stored, source.samplerate, subtype, container.endian, "RAW")
        file.writelines([container.header, encoded, container.footer])
        return warnings

    values, has_channels = squeeze_channel_axis(frames)
    facts = {"rate": source.samplerate, "type": source.subtype}
    read_warnings = container.warnings if container else []
    return Data(
        values, ndim, has_channels, write, facts=facts, warnings=read_warnings, quantization_step=step
    )


def _read_container(path: Path, source: soundfile.SoundFile) -> Container | None:
    """None unless it is an uncompressed WAV. Detects truncation, at which libsndfile only stops reading."""
    content = bytearray(path.read_bytes())
    if (byte_order := BYTE_ORDERS.get(bytes(content[:4]))) is None:
        _require_stated_length(content, source)
        return None
    chunks = dict(_iterate_chunks(content, byte_order))
    if b"fmt " not in chunks or b"data" not in chunks:
        raise ValueError("it is damaged: a chunk before its samples states a wrong size")
    fmt, data = content[chunks[b"fmt "]], chunks[b"data"]
    format_tag, frame_size, bit_depth = struct.unpack_from(f"{byte_order}H10xHH", fmt)
    size, available_size = data.stop - data.start, len(content) - data.start
    # sox rounds its placeholder down to whole frames.
    if size > available_size and not any(0 <= limit - size < frame_size for limit in PLACEHOLDER_SIZES):
        raise ValueError(f"it is truncated: it has {available_size} of its {size} bytes of samples")
    if source.subtype not in WIDTHS:
        return None
    width = WIDTHS[source.subtype]
    is_complete = source.frames == min(size, available_size) // (width * source.channels)
    if not is_complete or frame_size != width * source.channels:
        raise ValueError(f"its header does not match {source.subtype} samples; export it again")
    if format_tag == EXTENSIBLE_FORMAT_TAG:
        bit_depth = struct.unpack_from(f"{byte_order}H", fmt, 18)[0] or bit_depth
    for name in chunks.keys() & DERIVED_CHUNKS:
        content[chunks[name].start - 8 : chunks[name].start - 4] = b"JUNK"
    header, footer = content[: data.start], content[data.start + source.frames * frame_size :]
    endian = "LITTLE" if byte_order == "<" else "BIG"
    trailer_size = len(content) - max(chunk.stop for chunk in chunks.values())
    warnings = [f"its last {trailer_size} bytes are in no chunk, and are not read"] * (trailer_size > 1)
    return Container(bytes(header), bytes(footer), endian, min(bit_depth, 8 * width), warnings)


def _iterate_chunks(content: bytearray, byte_order: str) -> Iterator[tuple[bytes, slice]]:
    """The name of each chunk and the stated extent of its body."""
    offset, data_size = 12, None
    while offset + 8 <= len(content):
        name, size = struct.unpack_from(f"{byte_order}4sI", content, offset)
        if name == b"ds64":  # RF64 has its sizes here
            (data_size,) = struct.unpack_from("<Q", content, offset + 16)
        if name == b"data":
            size = data_size or size
        elif not name[:1].isalnum() or offset + 8 + size > len(content):
            return
        yield name, slice(offset + 8, offset + 8 + size)
        offset += 8 + size + size % 2


def _require_stated_length(content: bytearray, source: soundfile.SoundFile) -> None:
    """Raise if a file of another format, such as AIFF or NIST SPHERE, is shorter than its header states."""
    sizes = re.findall(r": (\d+) \(should be (\d+)\)", source.extra_info)
    match = re.match(rb"(?s)NIST_1A.*?sample_count -i (\d+)", content[:1024])
    is_short = any(int(stated) > int(actual) + 8 for stated, actual in sizes)
    if is_short or (match and int(match[1]) > source.frames):
        raise ValueError(f"it is truncated: it is shorter than its {source.format} header states")


def _encode_frames(frames: Samples, rate: int, subtype: str, endian: str, file_format: str) -> memoryview:
    """Encode in memory, since soundfile's callbacks would discard an error such as a full disk."""
    soundfile.write(buffer := io.BytesIO(), frames, rate, subtype, endian, file_format)
    return buffer.getbuffer()
