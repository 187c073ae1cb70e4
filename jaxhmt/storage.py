"""Models on disk: one npz file, with JSON for the structure and no pickle.

The member `metadata` holds `{"format": "jaxhmt", "version": 3, "model": node}` as UTF-8, and any `"notes"`.
A node is a JSON scalar, a list (for a tuple), `{"array": member}` or
`{"type": tag, "fields": {key: node}}`. The zip comment is the SHA-256, in hexadecimal, of all the bytes
before it. NumPy stores a bfloat16 array as two-byte void.
"""

import hashlib
import io
import json
import os
import zipfile
from math import prod
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import put_on_device_if_exact
from jaxhmt._utils.files import open_atomically
from jaxhmt.denoising.prior import Prior, Stages
from jaxhmt.migrations import migrate_model
from jaxhmt.models.emissions.family import FAMILIES, get_fields
from jaxhmt.models.params import Params, Scaling, Structure
from jaxhmt.noise.model import NoiseModel
from jaxhmt.recognition.class_models import ClassModels
from jaxhmt.recognition.classification import Classifier
from jaxhmt.recognition.detection import Detector
from jaxhmt.recognition.features import FeatureModel
from jaxhmt.recognition.inputs import InputSpec
from jaxhmt.recognition.labels import Classes
from jaxhmt.recognition.ridge import Readout
from jaxhmt.recognition.segmentation import Segmenter

VERSION = 3
MAX_BYTES = 2**30

_MODELS = (Params, Classifier, Detector, FeatureModel, Segmenter, Prior, NoiseModel)
# Tags and keys belong to the file format. When a class or a field is renamed, they stay.
_TAGS: dict[type, str] = {
    Params: "Params",
    Structure: "Structure",
    Scaling: "Scaling",
    Classifier: "Classifier",
    Detector: "Detector",
    FeatureModel: "FeatureModel",
    Segmenter: "Segmenter",
    Classes: "Classes",
    ClassModels: "ClassModels",
    InputSpec: "Frame",
    Readout: "Readout",
    Prior: "Prior",
    Stages: "Stages",
    NoiseModel: "NoiseModel",
}
_DIGEST_LENGTH = 64
_USER_DEFINED_DTYPE = 2  # the value of `dtype.isbuiltin` for float8 and the like


class ModelFileError(ValueError):
    """A file that cannot be loaded as a model; the message says why."""


def save(
    path: str | os.PathLike[str], model: Any, *, notes: dict[str, Any] | None = None, overwrite: bool = True
) -> None:
    """Write parameters, or what a task has learned, to exactly `path`.

    The write is atomic: if it fails, whatever was at `path` is unchanged.

    Args:
        notes: Anything that JSON can hold, for `load_notes`. Parameters do not know their wavelet, so
            `{"wavelet": "db2"}` is worth noting; `jaxhmt sample` reads it.
        overwrite: If False, an existing file raises `FileExistsError`.
    """
    if not isinstance(model, _MODELS):
        names = ", ".join(kind.__name__ for kind in _MODELS)
        raise ValueError(
            f"model must be one of {names}, not a {type(model).__name__}; of a fit, save .params"
        )
    if validation.is_traced(model):
        raise ValueError("model is traced; call save outside jit, vmap and grad")
    arrays: dict[str, Any] = {}
    root = _encode_node(model, "model", arrays)
    metadata = json.dumps({"format": "jaxhmt", "version": VERSION, "model": root, "notes": notes or {}})
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, metadata=np.frombuffer(metadata.encode(), np.uint8), **arrays)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = bytes(_DIGEST_LENGTH)
    body = buffer.getbuffer()[:-_DIGEST_LENGTH]
    with open_atomically(path, overwrite=overwrite) as file:
        file.writelines([body, _compute_digest(body)])


def load(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Any:
    """Read what `save` wrote, bit for bit. With x64 off, float64 leaves come back as NumPy arrays.

    Raises:
        ModelFileError: A `ValueError`, if the file is damaged, is not a model, comes from a newer release,
            or claims more than `max_bytes` (1 GiB) of memory, which is checked before it is read.
    """
    return _read_file(path, max_bytes)[0]


def load_notes(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    """The `notes` that were given to `save`. The file is checked as by `load`."""
    return _read_file(path, max_bytes)[1]


def _read_file(path: str | os.PathLike[str], max_bytes: int) -> tuple[Any, dict[str, Any]]:
    _require_within(path, os.path.getsize(path), max_bytes)
    content = Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _require_within(path, sum(member.file_size for member in archive.infolist()), max_bytes)
            _require_within(
                path, sum(_get_claimed_bytes(archive, name) for name in archive.namelist()), max_bytes
            )
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            metadata = json.loads(arrays["metadata"].tobytes())
            if metadata["version"] > VERSION:
                raise ModelFileError(
                    f"{path} has format version {metadata['version']}, which is newer than the {VERSION} that"
                    " this release reads; upgrade jaxhmt"
                )
            if _compute_digest(content[:-_DIGEST_LENGTH]) != content[-_DIGEST_LENGTH:]:
                raise ModelFileError(f"{path} is damaged: its checksum does not match")
            members = dict(arrays)
        migrate_model(metadata["version"], metadata["model"], members)
        return _decode_node(metadata["model"], members), metadata.get("notes", {})
    except ModelFileError:
        raise
    except Exception as error:  # zipfile, NumPy and json raise a dozen unrelated types on bad bytes
        raise ModelFileError(f"{path} is damaged, truncated or not a jaxhmt model: {error}") from error


def _compute_digest(body: bytes | memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _require_within(path: str | os.PathLike[str], claimed: int, max_bytes: int) -> None:
    if claimed > max_bytes:
        raise ModelFileError(f"{path} claims {claimed} bytes, more than the limit max_bytes={max_bytes}")


def _get_claimed_bytes(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    return abs(prod(shape)) * dtype.itemsize


def _get_tags() -> dict[type, str]:
    # The library's own come last, so that a user's emission with the same tag cannot displace one.
    return {kind: family.tag for kind, family in reversed(FAMILIES.items())} | _TAGS


def _get_types_by_tag() -> dict[str, type]:
    return {tag: kind for kind, tag in _get_tags().items()}


def _encode_node(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.str_ | np.integer):  # an option, which must come back hashable
        value = value.item()
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if value.dtype != jnp.bfloat16 and np.dtype(value.dtype).isbuiltin == _USER_DEFINED_DTYPE:
            raise ValueError(f"cannot save {name}: NumPy files cannot hold {value.dtype}; cast it to float32")
        arrays[name] = np.asarray(value)
        return {"array": name}
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is tuple:
        return [_encode_node(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    tag = _get_tags().get(type(value))
    # Modules are compared, since a notebook may define and register one class several times.
    if tag is None or _get_types_by_tag()[tag].__module__ != type(value).__module__:
        raise ValueError(
            f"cannot save {name}: {type(value).__name__} is not a registered type with a tag of its own"
        )
    fields = {key: _encode_node(part, f"{name}.{key}", arrays) for key, part in get_fields(value).items()}
    return {"type": tag, "fields": fields}


def _decode_node(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case {"array": name}:
            array = arrays[name].view(jnp.bfloat16) if arrays[name].dtype == "V2" else arrays[name]
            return put_on_device_if_exact(array)
        case {"type": name, "fields": fields}:
            if name not in _get_types_by_tag():
                raise ModelFileError(
                    f"the file holds an emission of type {name}; call register_emission for it first"
                )
            values = {key: _decode_node(part, arrays) for key, part in fields.items()}
            return _get_types_by_tag()[name](**values)
        case list():
            return tuple(_decode_node(item, arrays) for item in node)
    return node
