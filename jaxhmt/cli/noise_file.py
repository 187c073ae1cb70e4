"""`--noise-file`: a noise-only recording or a saved `NoiseModel`, checked against each input."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli import formats, inputs, no_data, noise_estimation, noise_selection
from jaxhmt.cli.formats.data import Data

REQUIRED_NOTES = {"ndim": "number of space axes", "channels": "number of channels", "rate": "sampling rate"}

type Loaded = tuple[hmt.NoiseModel, dict[str, Any], list[str]]


class NoiseFile:
    """The file `arguments.noise_file`. A recording is analysed once for each layout of the inputs."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.path = arguments, Path(arguments.noise_file)
        self.path.stat()  # a missing file is one error, not one for each input
        self.saved: Loaded | None = None
        self.recordings: dict[object, Loaded] = {}
        if inputs.is_model_file(self.path):
            self.saved = *inputs.load_model(arguments.noise_file, hmt.NoiseModel, "noise"), []

    def get_model(self, data: Data) -> tuple[hmt.NoiseModel, list[str]]:
        """The model with the leading axes of `data`, and warnings."""
        try:
            model, notes, warnings = self.saved or self._analyse_recording(data)
            actual = noise_estimation.get_noise_notes(data)
            for name, description in REQUIRED_NOTES.items():
                if name in notes and actual.get(name, notes[name]) != notes[name]:
                    raise ValueError(f"its {description} is {notes[name]}, but the input's is {actual[name]}")
            model = noise_selection.broadcast_to_data(model, data)
        except ValueError as error:
            raise ValueError(f"--noise-file {self.path}: {error}") from error
        if actual.get("columns") and notes.get("columns", actual["columns"]) != actual["columns"]:
            warnings = [*warnings, f"its columns {notes['columns']} are applied to {actual['columns']}"]
        shape = data.examples.shape[1 : 1 + data.ndim]
        if model.profile is not None and model.profile.shape[-data.ndim :] != shape:
            warnings = [*warnings, "its profile by position is for another shape, so it is not used"]
            model = replace(model, profile=None)
        return model, [f"--noise-file {self.path}: {warning}" for warning in warnings]

    def _analyse_recording(self, data: Data) -> Loaded:
        if (layout := (data.batch_shape, data.ndim, data.has_channels)) not in self.recordings:
            noise = no_data.mask_no_data(no_data.mark_outliers(self._read_recording(data), "ignore"))
            is_pooled = noise.batch_shape != data.batch_shape
            model, warnings = noise_estimation.estimate_from_recording(noise, is_pooled)
            self.recordings[layout] = (
                model,
                noise_estimation.get_noise_notes(noise),
                noise.warnings + warnings,
            )
        return self.recordings[layout]

    def _read_recording(self, data: Data) -> Data:
        """The file, read with those reading options that apply to its format."""
        format_name = formats.get_format(self.path)
        unused = formats.get_unsupported_options(format_name)
        options = vars(self.arguments) | dict.fromkeys(unused)
        needs_channel_axis = format_name == "npy" and data.has_channels and options["channel_axis"] is None
        if needs_channel_axis and np.lib.format.open_memmap(self.path, "r").ndim > data.ndim:
            options["channel_axis"] = -1
        return inputs.read_data(self.path, Namespace(**options))
