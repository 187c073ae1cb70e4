"""The figures of `--plot`, composed from `jaxhmt.plot`. They show a file's first examples."""

from pathlib import Path

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxhmt as hmt
from jaxhmt import plot
from jaxhmt.cli.formats.data import Data, Samples
from jaxhmt.cli.termination import open_output

MAX_SIGNALS = 6


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    with open_output(path, overwrite) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def draw_estimate(data: Data, mean: Samples, std: Samples) -> Figure:
    """The first `MAX_SIGNALS` signals, each with its estimate and error band."""
    arrays = (_hide_no_data(data, mean), std, data.values)
    signals = list(zip(*(data.planes(values)[:MAX_SIGNALS] for values in arrays), strict=True))
    figure = Figure((10, 1 + 2 * len(signals)), layout="constrained")
    names = data.facts.get("columns", ()) if data.values.ndim == 1 + data.has_channels else ()
    for index, ax in enumerate(figure.subplots(len(signals), sharex=True, squeeze=False).flat):
        coordinates, signal = _split_at_breaks(data, np.stack(signals[index]))
        plot.estimate(*signal, time=coordinates, ax=ax)
        _label_x_axis(ax, data)
        ax.set_ylabel(_sanitize_text(names[index]) if index < len(names) else "", parse_math=False)
        ax.label_outer()
    return figure


def draw_comparison(data: Data, values: Samples, title: str) -> Figure:
    """The file's samples and `values`, on the same scale."""
    views = [_select_view(data, array) for array in (data.values, _hide_no_data(data, values))]
    figure = Figure((10, 5), layout="constrained")
    axes = figure.subplots(*((2, 1) if data.ndim == 1 else (1, 2)), sharex=True, sharey=True)
    low, high = np.fmin.reduce(views[0], None), np.fmax.reduce(views[0], None)
    for ax, view, name in zip(axes, views, ("Input", title), strict=True):
        if data.ndim == 1:
            ax.plot(*_split_at_breaks(data, view), linewidth=0.7)
            _label_x_axis(ax, data)
            ax.label_outer()
        else:
            ax.imshow(np.clip((view - low) / ((high - low) or 1), 0, 1), cmap="gray", vmin=0, vmax=1)
        ax.set_title(name)
    return figure


def draw_fit(result: hmt.FitResult, coeffs: hmt.Pyramid) -> Figure:
    """The states, the finest levels' mixtures, the transitions and the fit's history."""
    figure = Figure((12, 9), layout="constrained")
    axes = figure.subplot_mosaic("sss;abc;tth", height_ratios=(1.4, 1, 1))
    params, levels = result.params, result.params.structure.levels
    plot.tiling(params, coeffs, ax=axes["s"])
    for key, level in zip("cba", range(levels - 1, -3, -1), strict=False):
        plot.mixture(params, coeffs, level, ax=axes[key]) if level >= 0 else axes[key].remove()
    plot.transitions(params, ax=axes["t"]) if params.transitions.size else axes["t"].remove()
    plot.convergence(result, ax=axes["h"])
    return figure


def draw_noise(model: hmt.NoiseModel, data: Data) -> Figure:
    """Each part of the first example's noise, for up to `MAX_SIGNALS` channels."""
    figure = Figure((13, 4), layout="constrained")
    names = data.facts.get("columns") if data.has_channels else None
    names = names or [f"Channel {index + 1}" for index in range(data.channels)]
    signal_range = float(np.nanmin(data.values)), float(np.nanmax(data.values))
    for part, ax in zip(plot.NOISE_PARTS, figure.subplots(1, 3), strict=True):
        is_image = part == "profile" and data.ndim > 1 and model.profile is not None
        for index, name in enumerate(names[: 1 if is_image else MAX_SIGNALS]):
            label = _sanitize_text(name) if data.has_channels else None
            rate = data.facts.get("rate")
            plot.noise(
                model, part=part, index=index, rate=rate, signal_range=signal_range, label=label, ax=ax
            )
    return figure


def draw_segmentation(data: Data, labels: Samples) -> Figure:
    """The labels of the first example, over its samples."""
    figure = Figure((10, 4 if data.ndim == 1 else 6), layout="constrained")
    first = labels.reshape(-1, *labels.shape[-data.ndim :])[0]
    coordinates, view = None, _select_view(data, data.values)
    if data.axis and data.ndim == 1:
        (coordinates, view), breaks = _split_at_breaks(data, view), np.array(data.axis.breaks, int)
        first = np.insert(first, breaks, first[breaks])
    first = first[len(first) // 2] if data.ndim == 3 else first
    ax = plot.segmentation(view, first, time=coordinates, ax=figure.subplots())
    if data.ndim == 1:
        _label_x_axis(ax, data)
    return figure


def _select_view(data: Data, values: Samples) -> Samples:
    """The first example as a signal, or as a grey or colour image: of a volume, its middle slice."""
    first = np.reshape(values, data.examples.shape)[0]
    first = np.asarray(first[len(first) // 2] if data.ndim == 3 else first, float)
    return first[..., 0] if data.has_channels and (data.ndim == 1 or first.shape[-1] != 3) else first


def _hide_no_data(data: Data, values: Samples) -> Samples:
    return values if data.no_data is None else np.where(data.no_data, np.nan, values)


def _split_at_breaks(data: Data, signals: Samples) -> tuple[Samples, Samples]:
    """The x coordinates and `signals`, with NaN inserted at each break so that no line crosses it."""
    if data.axis is None:
        return np.arange(signals.shape[-1]), signals
    coordinates, breaks = data.axis.coordinates, np.array(data.axis.breaks, int)
    return np.insert(coordinates, breaks, coordinates[breaks]), np.insert(signals, breaks, np.nan, -1)


def _label_x_axis(ax: Axes, data: Data) -> None:
    ax.set_xlabel(_sanitize_text(data.axis.name) if data.axis else "Sample", parse_math=False)
    if data.axis and data.axis.coordinates.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _sanitize_text(text: str) -> str:
    """`text` without the surrogates that undecodable bytes leave, which matplotlib cannot draw."""
    return text.encode(errors="replace").decode()
