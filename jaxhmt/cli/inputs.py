"""From the command's arguments to data, models and the library's options."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import jaxhmt as hmt
from jaxhmt.cli import formats, no_data
from jaxhmt.cli.formats.data import Data, ReadOptions


def read_data(path: Path, arguments: Namespace) -> Data:
    """The file `path`, read with the reading options. Its `no_data` covers every no-data value."""
    options = ReadOptions(**get_explicit_options(arguments, *(field.name for field in fields(ReadOptions))))
    data = formats.read(path, replace(options, rows=options.rows or options.label_column is not None))
    return no_data.mark_no_data(data, arguments.missing_values)


def is_model_file(path: Path) -> bool:
    """Whether to load `path` as a model, which `hmt.save` writes under any name."""
    if formats.get_suffix(path) in formats.FORMATS:
        return False
    with path.open("rb") as file:
        header = file.read(64)
    is_archive = header.startswith(b"PK\x03\x04")
    if is_archive and b"metadata.npy" in header:  # the first member of every model
        return True
    if is_archive and formats.get_suffix(path) == ".npz":
        raise ValueError("it is an archive of arrays, not a jaxhmt model; save each array as a .npy file")
    return formats.get_suffix(path) == ".npz"


def load_model[T](path: str, model_type: type[T], task: str) -> tuple[T, dict[str, Any]]:
    """The model in `path` and its notes. `task` is the `fit --task` that produces a `model_type`."""
    model = hmt.load(path)
    if not isinstance(model, model_type):
        raise ValueError(
            f"{path} holds {type(model).__name__}, but this needs the result of fit --task {task}"
        )
    return model, hmt.load_notes(path)


def load_prior_option(arguments: Namespace) -> dict[str, Any]:
    """`--prior` as an option of the library, with any file loaded."""
    if arguments.prior in (None, "auto", "fit"):
        return get_explicit_options(arguments, "prior")
    return {"prior": load_model(arguments.prior, hmt.Prior, "prior")[0]}


def get_explicit_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of the options `names` that the user set, so that defaults are defined only in the library."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def require_exclusive(arguments: Namespace, *names: str) -> None:
    """Raise if the user set more than one of the options `names`."""
    flags = [f"--{name.replace('_', '-')}" for name in get_explicit_options(arguments, *names)]
    if len(flags) > 1:
        raise ValueError(f"{flags[0]} cannot be combined with {' or '.join(flags[1:])}")


def get_model_notes(data: Data) -> dict[str, Any]:
    """The metadata that a model depends on: the sample rate and the channels' names."""
    notes = {"rate": data.facts.get("rate"), "columns": data.has_channels and data.facts.get("columns")}
    return {name: value for name, value in notes.items() if value}


def collect_warnings(data: Data, notes: dict[str, Any]) -> list[str]:
    """The reader's warnings, and one for each item of metadata that differs from a model's `notes`."""
    return data.warnings + [
        f"it has {name} {value}, but the model has {name} {notes[name]}"
        for name, value in get_model_notes(data).items()
        if notes.get(name, value) != value
    ]
