"""`jaxhmt classify` and `jaxhmt segment`."""

from argparse import Namespace
from math import prod
from pathlib import Path

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli import formats, inputs, no_data
from jaxhmt.cli.formats.data import Data
from jaxhmt.cli.paths import OutputPaths, list_inputs
from jaxhmt.cli.report import Report, format_facts
from jaxhmt.cli.termination import open_output
lazy from jaxhmt.cli import figures
lazy from jaxhmt.cli.formats.sheet import write_rows


def run_classify(arguments: Namespace, report: Report) -> None:
    classifier, notes = inputs.load_model(arguments.model_path, hmt.Classifier, "classifier")
    names = [str(name) for name in classifier.classes.names]
    sources = list_inputs(arguments, report)
    target = arguments.output and OutputPaths(arguments, sources).reserve_file(arguments.output, [".csv"])
    table = [["file", "example", "label", *(f"P({name})" for name in names)]]

    def classify_file(source: Path) -> None:
        data = _read_model_input(classifier, source, arguments)
        probabilities = np.exp(np.asarray(hmt.class_log_probabilities(classifier, data.examples), float))
        labels = [names[index] for index in probabilities.argmax(1)]
        facts = {
            "input": str(source),
            "classes": names,
            "labels": labels,
            "probabilities": probabilities.tolist(),
        }
        lines, warnings = [], inputs.collect_warnings(data, notes)
        for number, (label, row) in enumerate(zip(labels, probabilities, strict=True), 1):
            table.append([str(source), str(number), label, *(f"{p:.4g}" for p in row)])
            if not target:
                lines.append(f"{source}{f':{number}' if len(labels) > 1 else ''}\t{label}\t{row.max():.3f}")
        if data.labels:
            facts["accuracy"] = float(np.mean(np.equal(labels, data.labels)))
            lines.append(f"{source}: accuracy {facts['accuracy']:.3f} on {len(labels)} examples")
            if unknown := set(data.labels) - set(names):
                warnings.append(
                    f"labels such as {min(unknown)!r} are not among the classes, and count as errors"
                )
        report.add_result(facts, "\n".join(lines), warnings, ignore_quiet=True)

    report.map_files("Classifying", sources, classify_file)
    if target and table[1:]:
        with open_output(target, arguments.force) as file:
            report.print_warnings(target, write_rows(file, table))


def run_segment(arguments: Namespace, report: Report) -> None:
    segmenter, notes = inputs.load_model(arguments.model_path, hmt.Segmenter, "segmenter")
    names, sources = np.array(segmenter.classes.names), list_inputs(arguments, report)
    outputs = OutputPaths(arguments, sources)
    targets = report.map_files(
        "Checking",
        sources,
        lambda path: outputs.reserve_result(path, path.name + ".csv" * (formats.get_format(path) == "wav")),
    )

    def segment_file(source: Path) -> None:
        target, plot_path = targets[source]
        data, target_format = _read_model_input(segmenter, source, arguments), formats.get_format(target)
        writer = data.write_labels if target_format == formats.get_format(source) else None
        writer = writer or formats.get_plain_writer(target, data.values.ndim - data.has_channels)
        labels = hmt.segment(segmenter, data.values)
        indices = np.searchsorted(names, labels).astype(np.min_scalar_type(len(names) - 1))
        values = labels if target_format in ("table", "npy") else indices
        warnings = formats.write(target, writer, values, arguments.force)
        if plot_path:
            figures.save_figure(figures.draw_segmentation(data, labels), plot_path, arguments.force)
        fractions = np.bincount(indices.ravel(), minlength=len(names)) / indices.size
        facts = {"classes": names.tolist(), "shares": fractions.tolist()}
        report.add_result(
            {"input": str(source), "output": str(target)} | facts,
            f"{source} -> {target}: {format_facts(facts)}",
            inputs.collect_warnings(data, notes) + warnings,
        )

    report.map_files("Segmenting", targets, segment_file)


def _read_model_input(model: hmt.Classifier | hmt.Segmenter, source: Path, arguments: Namespace) -> Data:
    """`source`, imputed, if it has the model's axes; the library would treat extra channels as a batch."""
    data, shape, space_axes = inputs.read_data(source, arguments), model.frame.shape, model.frame.space_axes
    ndim, channel_count = len(space_axes), prod(shape) // prod(shape[axis] for axis in space_axes)
    if (data.ndim, data.channels) != (ndim, channel_count):
        raise ValueError(
            f"it is {data.ndim}-D with {data.channels} channels, but the model is {ndim}-D with"
            f" {channel_count}"
        )
    if isinstance(model, hmt.Segmenter):  # its labels are local, so estimates affect only their surroundings
        return no_data.impute_missing(data, max_fraction=1)
    return no_data.impute_missing(data)
