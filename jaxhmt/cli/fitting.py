"""`jaxhmt fit`: a model, a classifier, a segmenter or a prior, from many files; or one file's noise model."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
lazy import jax

import jaxhmt as hmt
from jaxhmt.cli import coefficients, inputs, no_data, noise_estimation, termination
from jaxhmt.cli.formats import get_stem
from jaxhmt.cli.formats.data import Data, Samples
from jaxhmt.cli.noise_summary import format_noise, summarize_noise
from jaxhmt.cli.options import PRIOR_STEPS
from jaxhmt.cli.paths import PLOT_SUFFIXES, OutputPaths, list_inputs
from jaxhmt.cli.report import Report, format_facts
lazy from jaxhmt.cli import figures

DEFAULT_WAVELET = "db2"
MODEL_OPTIONS = ("wavelet", "levels", "states", "model")
NOISE_OPTIONS = ("noise_only", "noise_range", "noise")
TASK_OPTIONS = {
    "model": (*MODEL_OPTIONS, "plot"),
    "classifier": (*MODEL_OPTIONS, "label_column"),
    "segmenter": ("label_column",),
    "prior": ("states", "steps"),
    "noise": (*NOISE_OPTIONS, "plot"),
}

type Files = dict[Path, Data]


def run_fit(arguments: Namespace, report: Report) -> None:
    task = arguments.task
    if unused := inputs.get_explicit_options(
        arguments, *set().union(*TASK_OPTIONS.values()) - set(TASK_OPTIONS[task])
    ):
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to --task {task}")
    sources = list_inputs(arguments, report)
    outputs = OutputPaths(arguments, sources)
    target = outputs.reserve_file(arguments.output, [".npz"])
    plot_path = arguments.plot and outputs.reserve_file(arguments.plot, PLOT_SUFFIXES)
    if task == "noise":
        _fit_noise(arguments, report, sources, target, plot_path)
        return
    handle_missing = no_data.mask_no_data if task == "model" else no_data.impute_missing
    files = report.map_files(
        "Reading", sources, lambda path: handle_missing(inputs.read_data(path, arguments))
    )
    if report.errors:  # a model of a subset would be indistinguishable from the requested one
        input_count = len(files) + len(report.errors)
        raise ValueError(f"fit aborted: {len(report.errors)} of {input_count} inputs could not be read")
    _require_equal(files, "space axes", lambda data: data.ndim)

    notes = inputs.get_model_notes(next(iter(files.values())))
    warnings = [
        f"{path}: {warning}"
        for path, data in files.items()
        for warning in inputs.collect_warnings(data, notes)
    ]
    options = inputs.get_explicit_options(arguments, *MODEL_OPTIONS)
    steps = PRIOR_STEPS if arguments.steps is None else arguments.steps
    draw_figure = None
    with report.show_progress("Fitting", steps if task == "prior" else 1) as bar:
        if task == "model":
            notes["wavelet"] = options.pop("wavelet", DEFAULT_WAVELET)
            coeffs = coefficients.transform_files(
                list(files.values()), notes["wavelet"], options.pop("levels", None)
            )
            result = hmt.fit(hmt.init(coeffs, **options), coeffs)
            model, facts = result.params, _summarize_fit(result)
            draw_figure = partial(figures.draw_fit, result, coeffs)
        elif task == "prior":
            examples = [plane for data in files.values() for plane in data.planes(data.values)]
            model = hmt.train_prior(
                examples, jax.random.key(0), steps=steps, progress=lambda *_: bar.update(), **options
            )
            facts = {"examples": len(examples), "steps": steps}
        else:
            model, facts = _fit_labelled(task, files, options)
    _save_model(target, model, notes, arguments.force)
    text = f"{target}: {task}; {format_facts(facts)}" + (f"\n{model}" if task == "model" else "")
    report.add_result({"output": str(target), "task": task} | facts, text, warnings)
    if plot_path and draw_figure:  # last, so that a failure here does not lose the model
        figures.save_figure(draw_figure(), plot_path, arguments.force)


def _fit_noise(
    arguments: Namespace, report: Report, sources: list[Path], target: Path, plot_path: Path | None
) -> None:
    inputs.require_exclusive(arguments, *NOISE_OPTIONS)
    if len(sources) != 1 or report.errors:
        raise ValueError(f"--task noise takes one input file, not {len(sources) + len(report.errors)}")

    def fit_file(source: Path) -> None:
        data = no_data.mask_no_data(no_data.mark_outliers(inputs.read_data(source, arguments), "ignore"))
        model, facts, warnings = noise_estimation.fit_noise_model(data, arguments)
        _save_model(target, model, noise_estimation.get_noise_notes(data), arguments.force)
        noise = [summarize_noise(model, data.has_channels)]
        report.add_result(
            {"output": str(target), "task": "noise"} | facts | {"noise": noise},
            f"{target}: noise model of {source}{format_noise(noise, facts)}",
            [f"{source}: {warning}" for warning in data.warnings + warnings],
        )
        if plot_path:
            figures.save_figure(figures.draw_noise(model, data), plot_path, arguments.force)

    report.map_files("Fitting", sources, fit_file)


def _save_model(target: Path, model: Any, notes: dict[str, Any], overwrite: bool) -> None:
    """`hmt.save`, through `open_output` so that a signal leaves no temporary file."""
    with termination.defer_termination(), TemporaryDirectory() as directory:
        hmt.save(path := Path(directory, "model.npz"), model, notes=notes)
        content = path.read_bytes()
    with termination.open_output(target, overwrite) as file:
        file.write(content)


def _summarize_fit(result: hmt.FitResult) -> dict[str, Any]:
    status = hmt.Status(int(result.status))
    if status == hmt.Status.NOT_FINITE:
        raise ValueError(
            "the fit is not finite: the data may be too short, mostly gaps, or of an extreme scale"
        )
    return {
        "status": status.name.lower(),
        "steps": int(result.steps),
        "log_likelihood": float(result.history[-1]),
    }


def _fit_labelled(task: str, files: Files, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    first = next(iter(files.values()))
    examples = {path: data.examples for path, data in files.items()}
    _require_equal(files, "channels", lambda data: data.channels)
    if task == "segmenter":
        examples = _split_into_tiles(examples, first.ndim)
    else:
        _require_equal(files, "size", lambda data: data.examples.shape[1:])
    label_by_directory = len({path.absolute().parent for path in files}) > 1
    labels = [
        label
        for path, data in files.items()
        for label in np.repeat(
            data.labels
            or [path.absolute().parent.name if label_by_directory else get_stem(path)] * len(data.examples),
            len(examples[path]) // len(data.examples),
        ).tolist()
    ]
    fit_model = hmt.fit_segmenter if task == "segmenter" else hmt.fit_classifier
    model = fit_model(np.concatenate(list(examples.values())), labels, **first.axes, **options)
    counts = Counter(labels)
    return model, {
        "classes": list(model.classes.names),
        "examples": [counts[name] for name in model.classes.names],
    }


def _split_into_tiles(examples: dict[Path, Samples], ndim: int) -> dict[Path, Samples]:
    """Each example as whole tiles of the smallest example's size, in order."""
    sizes = [min(array.shape[axis] for array in examples.values()) for axis in range(1, 1 + ndim)]

    def split_examples(x: Samples) -> Samples:
        for axis, size in enumerate(sizes, 1):
            starts = range(0, x.shape[axis] - size + 1, size)
            x = np.stack([x.take(range(start, start + size), axis) for start in starts], 1)
            x = x.reshape(-1, *x.shape[2:])
        return x

    return {path: split_examples(array) for path, array in examples.items()}


def _require_equal(files: Files, property_name: str, get_property: Callable[[Data], object]) -> None:
    (first, expected), *others = ((path, get_property(data)) for path, data in files.items())
    for path, actual in others:
        if actual != expected:
            raise ValueError(
                f"the files differ in {property_name}: {first} has {expected}, but {path} has {actual}"
            )
