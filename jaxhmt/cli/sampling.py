"""`jaxhmt sample`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
lazy import jax

import jaxhmt as hmt
from jaxhmt.cli import coefficients, formats, inputs, no_data
from jaxhmt.cli.paths import OutputPaths
from jaxhmt.cli.report import Report, format_facts
lazy from jaxhmt.cli import figures


def run_sample(arguments: Namespace, report: Report) -> None:
    params, notes = inputs.load_model(arguments.model_path, hmt.Params, "model")
    if "wavelet" not in notes:
        raise ValueError(f"{arguments.model_path} names no wavelet; save it with notes={{'wavelet': ...}}")
    levels = params.structure.levels

    def sample_like_file(source: Path) -> None:
        target, plot_path = OutputPaths(arguments, [source]).reserve_result(source)
        data = inputs.read_data(source, arguments)
        writer, masked = formats.select_writer(target, source, data), no_data.mask_no_data(data)
        if no_data.count_gaps(data):
            raise ValueError(
                "it has gaps, so its scaling coefficients are unknown; jaxhmt denoise fills them"
            )
        planes, means = coefficients.subtract_means(data.planes(masked.values))
        x = coefficients.pad_planes(np.nan_to_num(planes), planes.shape[1:], levels, mode="symmetric")
        like = hmt.dwt(x, notes["wavelet"], levels, ndim=data.ndim)
        sampled = np.asarray(hmt.idwt(hmt.sample(jax.random.key(arguments.seed), params, like).coeffs))
        values = data.from_planes(sampled[*map(slice, planes.shape)] + means)
        step = data.quantization_step if writer is data.write else 0
        values = no_data.restore_no_data(values, data, arguments.missing_values, step)
        warnings = formats.write(target, writer, values, arguments.force)
        if plot_path:
            figures.save_figure(figures.draw_comparison(masked, values, "Sample"), plot_path, arguments.force)
        report.add_result(
            {"input": str(source), "output": str(target)} | data.facts,
            f"{target}: {format_facts(data.facts)}",
            inputs.collect_warnings(data, notes) + warnings,
        )

    report.map_files("Sampling", [Path(arguments.like)], sample_like_file)
