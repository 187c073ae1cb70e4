"""`jaxhmt denoise`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxhmt.cli import formats, inputs, no_data
from jaxhmt.cli.formats.data import Data, Samples
from jaxhmt.cli.noise_estimation import estimate_from_range
from jaxhmt.cli.noise_file import NoiseFile
from jaxhmt.cli.noise_summary import format_noise
from jaxhmt.cli.paths import OutputPaths, list_inputs
from jaxhmt.cli.report import Report, describe_layout, format_facts
from jaxhmt.cli.segments import denoise_segments
lazy from jaxhmt.cli import figures

LIBRARY_OPTIONS = ("sigma", "noise", "outliers", "wavelet", "levels", "states", "boundary")
# Rounding adds 0.29 steps of error, so this ratio to the removed noise is reached at about one step of noise.
MAX_ROUNDING_RATIO = 0.3


def run_denoise(arguments: Namespace, report: Report) -> None:
    for name in ("sigma", "noise"):
        inputs.require_exclusive(arguments, "noise_file", "noise_range", name)
    if arguments.sigma is not None and arguments.noise in ("poisson", "varying"):
        raise ValueError(f"--sigma cannot be combined with --noise {arguments.noise}")
    options = inputs.get_explicit_options(arguments, *LIBRARY_OPTIONS) | inputs.load_prior_option(arguments)
    noise_file = None if arguments.noise_file is None else NoiseFile(arguments)
    sources = list_inputs(arguments, report)
    outputs = OutputPaths(arguments, [*sources, noise_file.path] if noise_file else sources)
    targets = report.map_files("Checking", sources, lambda path: outputs.reserve_result(path, in_place=True))

    def denoise_file(source: Path) -> None:
        target, plot_path = targets[source]
        original = inputs.read_data(source, arguments)
        data = no_data.mark_outliers(original, arguments.outliers or "keep")
        writer = formats.select_writer(target, source, data, bool(arguments.format), arguments.channel_axis)
        step = data.quantization_step if writer is data.write else 0
        masked = no_data.mask_no_data(data)
        noise_options, noise_facts, noise_warnings = _get_given_noise(masked, noise_file, arguments)
        (estimate, *std), noise, warnings = denoise_segments(
            masked, options | noise_options, needs_std=bool(plot_path) and data.ndim == 1
        )
        facts, rounding_warnings = _measure_change(masked, estimate, step)
        if arguments.outliers == "remove":
            data = no_data.unmark_outliers(data, original, estimate)
            masked = replace(masked, no_data=data.no_data)
        estimate = no_data.restore_no_data(estimate, data, arguments.missing_values, step)
        warnings += rounding_warnings + formats.write(target, writer, estimate, arguments.force)
        if plot_path:
            figure = (
                figures.draw_estimate(masked, estimate, *std)
                if std
                else figures.draw_comparison(masked, estimate, "Denoised")
            )
            figures.save_figure(figure, plot_path, arguments.force)
        if data.axis and len(data.axis.breaks):
            facts["segments"] = len(data.axis.breaks) + 1
        layout, layout_text = describe_layout(data)
        facts = data.facts | facts
        report.add_result(
            {"input": str(source), "output": str(target)} | layout | facts | noise_facts | {"noise": noise},
            f"{source} -> {target}: {layout_text}; {format_facts(facts)}{format_noise(noise, noise_facts)}",
            data.warnings + noise_warnings + warnings,
        )

    report.map_files("Denoising", targets, denoise_file)


def _get_given_noise(
    masked: Data, noise_file: NoiseFile | None, arguments: Namespace
) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """The library's options for `--noise-file` or `--noise-range`, the facts of that source, and warnings."""
    if noise_file:
        model, warnings = noise_file.get_model(masked)
        return {"noise": model}, {"noise_file": str(noise_file.path)}, warnings
    if arguments.noise_range is not None:
        model, facts = estimate_from_range(masked, arguments.noise_range)
        return {"noise": model}, facts, []
    return {}, {}, []


def _measure_change(data: Data, estimate: Samples, step: float) -> tuple[dict[str, Any], list[str]]:
    """The count of filled gaps and each channel's RMS change; with a warning, its RMS rounding error."""
    gap_count, removed_rms, rounding_rms = 0, [], []
    for channel in [(..., index) for index in range(data.channels)] if data.has_channels else [...]:
        count, removed_energy, rounding_energy = 0, 0.0, 0.0
        no_data_mask = False if data.no_data is None else data.no_data[channel]
        for before, after, is_no_data in np.nditer(  # in blocks, to avoid copies of the whole arrays
            [data.values[channel], estimate[channel], no_data_mask],
            ["external_loop", "buffered"],
            op_dtypes=[float, float, bool],
        ):
            gap_count += int(np.count_nonzero(np.isnan(before) & ~np.isnan(after) & ~is_no_data))
            change = (after - before)[~np.isnan(before)]
            count, removed_energy = count + change.size, removed_energy + np.square(change).sum()
            if step:  # `before` is a stored level, so the other levels are whole steps from it
                rounding_energy += np.square(change - step * np.rint(change / step)).sum()
        removed_rms.append(float(np.sqrt(removed_energy / max(count, 1))))
        rounding_rms.append(float(np.sqrt(rounding_energy / max(count, 1))))
    facts: dict[str, Any] = {"gaps": gap_count, "removed_rms": removed_rms}
    for removed, rounding in zip(removed_rms, rounding_rms, strict=True):
        if step and rounding > max(MAX_ROUNDING_RATIO * removed, step / 100):
            return facts | {"rounding_rms": rounding_rms}, [
                f"rounding to the file's quantization step of {step:.3g} adds an RMS error of {rounding:.3g},"
                f" against {removed:.3g} of noise removed; --format npy writes the unrounded estimate"
            ]
    return facts, []
