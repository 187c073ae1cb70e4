"""WAV files keep their chunks, and independent readers get the new samples."""

import errno
import io
import struct
import uuid
import wave

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from jaxhmt.cli import formats
from jaxhmt.cli.formats.data import ReadOptions

SAMPLES = np.random.default_rng(0).integers(-30000, 30000, 400).astype("<i2")
PCM_GUID = uuid.UUID("00000001-0000-0010-8000-00aa00389b71").bytes_le
AMBISONIC_GUID = uuid.UUID("00000001-0721-11d3-8644-c8c1ca000000").bytes_le


def pack_chunk(name, body, size=None, order="<"):
    return name + struct.pack(f"{order}I", len(body) if size is None else size) + body + bytes(len(body) % 2)


def pack_fmt(channel_count=1, bits=16, width=2, tag=1, extension=b"", order="<"):
    frame_size = channel_count * width
    fields = struct.pack(f"{order}HHIIHH", tag, channel_count, 8000, 8000 * frame_size, frame_size, bits)
    return pack_chunk(b"fmt ", fields + extension, order=order)


def pack_extensible_fmt(channel_count=1, valid_bits=16, width=2, mask=0, guid=PCM_GUID):
    return pack_fmt(channel_count, 8 * width, width, 0xFFFE, struct.pack("<HHI", 22, valid_bits, mask) + guid)


def pack_riff(*chunks, magic=b"RIFF", size=None, order="<"):
    body = b"WAVE" + b"".join(chunks)
    return magic + struct.pack(f"{order}I", len(body) if size is None else size) + body


def pack_rf64(samples):
    chunks = pack_fmt() + pack_chunk(b"data", samples.tobytes(), 0xFFFFFFFF) + pack_chunk(b"axml", b"<a/>")
    sizes = 40 + len(chunks), samples.nbytes, len(samples)
    ds64 = pack_chunk(b"ds64", struct.pack("<QQQI", *sizes, 0))
    return pack_riff(ds64, chunks, magic=b"RF64", size=0xFFFFFFFF)


def read_wav(path, max_samples=10**7):
    return formats.read(path, ReadOptions(max_samples))


def reverse_in_place(path):
    """Reverse the frames of `path`, and return the warnings of writing."""
    data = read_wav(path)
    return formats.write(path, data.write, data.values[::-1], overwrite=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "take.wav"


@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
)
@pytest.mark.parametrize(
    ("container", "endian"), [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "LITTLE"), ("RF64", "LITTLE")]
)
def test_samples_round_trip_exactly(path, subtype, container, endian):
    frames = np.random.default_rng(0).uniform(-1, 1, (101, 3))
    soundfile.write(path, frames, 22050, subtype, endian, container)
    expected, magic = soundfile.read(path)[0], path.read_bytes()[:4]
    data = read_wav(path)
    assert (data.ndim, data.has_channels, data.facts["rate"], data.facts["type"]) == (1, True, 22050, subtype)
    np.testing.assert_array_equal(data.values, expected)
    assert reverse_in_place(path) == []
    np.testing.assert_array_equal(soundfile.read(path)[0], expected[::-1])
    assert (soundfile.info(path).subtype, path.read_bytes()[:4]) == (subtype, magic)


@pytest.mark.parametrize(
    ("channel_count", "fmt"),
    [
        (1, pack_fmt()),
        (4, pack_extensible_fmt(4, mask=0xF)),
        (4, pack_extensible_fmt(4, guid=AMBISONIC_GUID)),
    ],
    ids=["mono", "3.1", "ambisonic"],
)
def test_only_the_data_chunk_changes(path, channel_count, fmt):
    def pack_file(frames):
        return pack_riff(
            pack_chunk(b"JUNK", bytes(28)),
            pack_chunk(b"bext", b"Scene 4".ljust(603, b"\0")),
            fmt,
            pack_chunk(b"iXML", b"<BWFXML/>"),
            pack_chunk(b"data", frames.tobytes()),
            pack_chunk(b"cue ", struct.pack("<III4sIII", 1, 1, 7, b"data", 0, 0, 7)),
            pack_chunk(b"LIST", b"INFO" + pack_chunk(b"INAM", "Café\0".encode("cp1252"))),
        )

    frames = SAMPLES.reshape(-1, channel_count)
    path.write_bytes(pack_file(frames))
    assert read_wav(path).warnings == []
    reverse_in_place(path)
    assert path.read_bytes() == pack_file(frames[::-1])


def test_64_bit_container_is_preserved(path):
    path.write_bytes(pack_rf64(SAMPLES))
    reverse_in_place(path)
    assert path.read_bytes() == pack_rf64(SAMPLES[::-1])


def test_chunk_derived_from_the_samples_becomes_padding(path):
    def pack_file(name, samples):
        return pack_riff(pack_fmt(), pack_chunk(b"data", samples.tobytes()), pack_chunk(name, bytes(16)))

    path.write_bytes(pack_file(b"MD5 ", SAMPLES))
    reverse_in_place(path)
    assert path.read_bytes() == pack_file(b"JUNK", SAMPLES[::-1])


def test_pad_bytes_and_bytes_outside_any_chunk_are_copied(path):
    def pack_file(samples):
        chunks = pack_fmt(bits=8, width=1), pack_chunk(b"note", b"odd"), pack_chunk(b"data", samples)
        return pack_riff(*chunks) + b"TAGTitle".ljust(128, b" ")

    path.write_bytes(pack_file(b"\1\2\3"))
    assert "last 129 bytes are in no chunk" in read_wav(path).warnings[0]
    reverse_in_place(path)
    assert path.read_bytes() == pack_file(b"\3\2\1")


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "ULAW", "ALAW"])
def test_saturated_samples_keep_their_sign(path, subtype):
    soundfile.write(path, np.zeros(2), 8000, subtype)
    formats.write(path, read_wav(path).write, np.array([-2.0, 2]), overwrite=True)
    np.testing.assert_allclose(soundfile.read(path)[0], [-1, 1], atol=0.03)


def test_samples_are_rounded_and_saturated(path):
    soundfile.write(path, np.zeros(4), 8000, "PCM_16")
    values = np.array([-4e4, -0.6, 0.6, 4e4]) / 2**15
    warnings = formats.write(path, read_wav(path).write, values, overwrite=True)
    with wave.open(str(path)) as file:
        assert np.frombuffer(file.readframes(4), "<i2").tolist() == [-32768, -1, 1, 32767]
    assert "2 values were saturated" in warnings[0]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24"])
def test_quantization_step_is_the_smallest_spacing_of_the_output(path, subtype):
    soundfile.write(path, np.zeros(1000), 8000, subtype)
    data = read_wav(path)
    formats.write(path, data.write, np.linspace(-4, 4, 1000) * data.quantization_step, overwrite=True)
    assert np.diff(np.unique(soundfile.read(path)[0])).min() == data.quantization_step


def test_floats_have_no_quantization_step_and_may_exceed_full_scale(path):
    wavfile.write(path, 8000, np.array([0.5, 3], "f4"))
    assert read_wav(path).quantization_step == 0
    reverse_in_place(path)
    assert wavfile.read(path)[1].tolist() == [3, 0.5]


@pytest.mark.parametrize(
    ("fmt", "dtype", "stored", "expected"),
    [
        (pack_fmt(bits=12), "<i2", [-32, 16], [-16, 32]),
        (pack_extensible_fmt(valid_bits=24, width=4), "<i4", [-512, 256], [-256, 512]),
    ],
    ids=["12 of 16 bits", "24 of 32 bits"],
)
def test_one_step_changes_the_least_significant_valid_bit(path, fmt, dtype, stored, expected):
    path.write_bytes(pack_riff(fmt, pack_chunk(b"data", np.array(stored, dtype).tobytes())))
    data = read_wav(path)
    formats.write(path, data.write, data.values + 0.6 * data.quantization_step, overwrite=True)
    assert path.read_bytes() == pack_riff(fmt, pack_chunk(b"data", np.array(expected, dtype).tobytes()))


@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF020, 0x7FFFEFFC), (0x80000024, 0x80000000)],
    ids=["ffmpeg", "sox", "arecord"],
)
def test_piped_file_is_read_to_its_end(path, riff_size, data_size):
    frames = SAMPLES[:399].reshape(-1, 3)
    path.write_bytes(pack_riff(pack_fmt(3), pack_chunk(b"data", frames.tobytes(), data_size), size=riff_size))
    assert read_wav(path).warnings == []
    reverse_in_place(path)
    np.testing.assert_array_equal(soundfile.read(path, dtype="int16")[0], frames[::-1])


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *[(container, "PCM_16") for container in ("WAV", "RF64", "W64", "AIFF", "NIST")],
        ("WAV", "IMA_ADPCM"),
    ],
)
def test_truncated_file_is_refused(path, container, subtype):
    soundfile.write(path, np.tile(SAMPLES, 10), 8000, subtype, format=container)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ValueError, match="truncated"):
        read_wav(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"plain text" * 10, "not a WAV file"),
        (pack_riff(pack_fmt()), "No 'data' chunk"),
        (pack_riff(pack_fmt(tag=0x161), pack_chunk(b"data", bytes(8))), "supported coding"),
        (pack_riff(pack_fmt(), pack_chunk(b"data", b""), pack_chunk(b"LIST", b"INFO")), "no samples"),
        (pack_riff(pack_fmt(1, 24, 4), pack_chunk(b"data", bytes(48))), "does not match PCM_"),
        (pack_riff(pack_fmt(bits=12), pack_chunk(b"data", b"\1\0")), "more than the 12 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_refused_with_its_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_wav(path)


@pytest.mark.parametrize("subtype", ["PCM_16", "IMA_ADPCM"])
def test_sample_limit_is_enforced(path, subtype):
    soundfile.write(path, SAMPLES, 8000, subtype)
    with pytest.raises(ValueError, match=r"over the limit.*--max-samples"):
        read_wav(path, max_samples=len(SAMPLES) - 1)


@pytest.mark.parametrize(
    ("container", "subtype"),
    [("WAV", "IMA_ADPCM"), ("WAV", "MS_ADPCM"), ("WAV", "GSM610"), ("NIST", "PCM_16"), ("W64", "PCM_24")],
)
def test_compressed_or_non_riff_file_is_written_as_pcm(path, container, subtype):
    soundfile.write(path, SAMPLES, 8000, subtype, format=container)
    expected = soundfile.read(path, len(SAMPLES))[0]
    assert f"{subtype} samples were written as a PCM" in reverse_in_place(path)[0]
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getsampwidth()) == (8000, 3 if subtype == "PCM_24" else 2)
    np.testing.assert_array_equal(soundfile.read(path)[0][::-1][: len(SAMPLES)], expected)


def test_short_read_is_an_error(path, monkeypatch):
    soundfile.write(path, SAMPLES, 8000)
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda *_, **__: np.zeros((100, 1)))
    with pytest.raises(ValueError, match="100 of its 400 frames"):
        read_wav(path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("subtype", ["PCM_16", "IMA_ADPCM"])
def test_error_while_writing_propagates(path, subtype, error):
    class FailingWriter(io.RawIOBase):
        def write(self, buffer):
            raise error

    soundfile.write(path, SAMPLES, 8000, subtype)
    data = read_wav(path)
    with pytest.raises(type(error)):
        data.write(FailingWriter(), data.values)
