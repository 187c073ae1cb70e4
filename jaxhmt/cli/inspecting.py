"""`jaxhmt inspect`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
lazy import jax

import jaxhmt as hmt
from jaxhmt.cli import inputs, no_data
from jaxhmt.cli.formats import FORMATS
from jaxhmt.cli.noise_summary import format_noise, summarize_noise
from jaxhmt.cli.paths import list_inputs
from jaxhmt.cli.report import MAX_LISTED_ITEMS, Report, format_facts


def run_inspect(arguments: Namespace, report: Report) -> None:
    def inspect_file(source: Path) -> None:
        if inputs.is_model_file(source):
            _inspect_model(source, report)
            return
        data = inputs.read_data(source, arguments)
        values = no_data.mask_no_data(data).values
        facts = data.facts | {"ndim": data.ndim, "gaps": no_data.count_gaps(data)}
        facts["range"] = [float(np.nanmin(values)), float(np.nanmax(values))]
        if data.axis and len(data.axis.breaks):
            facts["segments"] = len(data.axis.breaks) + 1
        warnings = no_data.mark_outliers(data).warnings
        if isinstance(data.write, str):
            warnings = [*warnings, f"denoising it needs --format npy: {data.write}"]
        text = f"{source}: {format_facts(facts)}"
        report.add_result({"input": str(source)} | facts, text, warnings, ignore_quiet=True)

    report.map_files("Reading", list_inputs(arguments, report, [*FORMATS, ".npz"]), inspect_file)


def _inspect_model(source: Path, report: Report) -> None:
    model = hmt.load(source)
    facts: dict[str, Any] = hmt.load_notes(source) | {"kind": type(model).__name__}
    if hasattr(model, "classes"):
        facts["classes"] = list(model.classes.names)
    if hasattr(model, "frame"):
        facts["shape"] = list(model.frame.shape)
    text = f"{source}: {format_facts(facts)}"
    if isinstance(model, hmt.Params):
        facts["structure"], text = model.structure._asdict(), f"{text}\n{model}"
        for path, leaf in jax.tree.leaves_with_path(model):
            facts[jax.tree_util.keystr(path, simple=True, separator=".")] = leaf.tolist()
    if isinstance(model, hmt.NoiseModel):
        # Without the notes of `fit`, a short last axis is listed as if it were the channels.
        last_size = np.shape(model.sigma)[-1] if np.ndim(model.sigma) else 1
        has_channels = facts["channels"] != 1 if "channels" in facts else last_size <= MAX_LISTED_ITEMS
        facts["noise"] = [summarize_noise(model, has_channels)]
        text += format_noise(facts["noise"], {})
    report.add_result({"input": str(source)} | facts, text, ignore_quiet=True)
