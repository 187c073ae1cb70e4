"""`jaxhmt deconvolve`."""

from argparse import Namespace
from functools import reduce
from pathlib import Path

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli import formats, inputs, no_data
from jaxhmt.cli.formats.data import Data, ReadOptions, Samples
from jaxhmt.cli.paths import OutputPaths, list_inputs
from jaxhmt.cli.report import Report, describe_layout, format_facts
lazy from jaxhmt.cli import figures

GAUSSIAN_RADIUS = 4  # in standard deviations, as in `scipy.ndimage.gaussian_filter`


def run_deconvolve(arguments: Namespace, report: Report) -> None:
    options = inputs.get_explicit_options(arguments, "boundary") | inputs.load_prior_option(arguments)
    sources = list_inputs(arguments, report)
    outputs = OutputPaths(arguments, [*sources, Path(arguments.psf)] if arguments.psf else sources)
    targets = report.map_files("Checking", sources, lambda path: outputs.reserve_result(path, in_place=True))

    def deconvolve_file(source: Path) -> None:
        target, plot_path = targets[source]
        data = no_data.mark_outliers(inputs.read_data(source, arguments), "deconvolve")
        if data.axis and len(data.axis.breaks):
            raise ValueError(
                f"its axis {data.axis.name} jumps or restarts; split the file, or pass --axis none"
            )
        writer = formats.select_writer(target, source, data, bool(arguments.format), arguments.channel_axis)
        psf = _read_psf(arguments, data) if arguments.psf else _build_gaussian(arguments.gaussian, data)
        masked, sigma = no_data.mask_no_data(data), arguments.sigma
        sigma = np.asarray(hmt.estimate_noise(masked.values, **data.axes) if sigma is None else sigma)
        sharp = np.asarray(hmt.deconvolve(masked.values, psf, sigma, **data.axes, **options))
        if not np.isfinite(sharp).all():
            raise ValueError("the result is not finite, so nothing was written")
        step = data.quantization_step if writer is data.write else 0
        sharp = no_data.restore_no_data(sharp, data, arguments.missing_values, step)
        warnings = formats.write(target, writer, sharp, arguments.force)
        if plot_path:
            figures.save_figure(
                figures.draw_comparison(masked, sharp, "Deconvolved"), plot_path, arguments.force
            )
        layout, layout_text = describe_layout(data)
        facts = data.facts | {"psf_shape": list(psf.shape), "sigma": float(np.median(sigma))}
        report.add_result(
            {"input": str(source), "output": str(target)} | layout | facts,
            f"{source} -> {target}: {layout_text}; {format_facts(facts)}",
            data.warnings + warnings,
        )

    report.map_files("Deconvolving", targets, deconvolve_file)


def _read_psf(arguments: Namespace, data: Data) -> Samples:
    """The kernel in `--psf`, scaled to a sum of one."""
    try:
        kernel = formats.read(Path(arguments.psf), ReadOptions(arguments.max_samples, ndim=data.ndim))
    except ValueError as error:
        raise ValueError(f"--psf {arguments.psf}: {error}") from error
    first, *others = kernel.planes(kernel.values).astype(float)
    if any((other != first).any() for other in others):
        raise ValueError(
            f"--psf {arguments.psf} holds {1 + len(others)} different kernels, but must hold one"
        )
    return first / (first.sum() or 1)


def _build_gaussian(widths: list[float], data: Data) -> Samples:
    if len(widths) not in (1, data.ndim):
        raise ValueError(f"--gaussian has {len(widths)} widths, but the file has {data.ndim} space axes")
    profiles = []
    for width, axis in zip(np.broadcast_to(widths, data.ndim), data.space_axes, strict=True):
        if 2 * (radius := round(GAUSSIAN_RADIUS * width)) >= (size := data.values.shape[axis]):
            raise ValueError(f"--gaussian {width:g} spans more than the {size} samples of an axis")
        profiles.append(np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / (width or 1))))
    return reduce(np.multiply.outer, (profile / profile.sum() for profile in profiles))
