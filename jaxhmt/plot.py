"""Plots of models and results. They need the extra `plot`.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes.
"""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
lazy from matplotlib import pyplot

import jaxhmt as hmt

__all__ = ["convergence", "estimate", "mixture", "noise", "segmentation", "tiling", "transitions"]

MAX_POINTS = 4000  # of a long signal, each point drawn covers the range of several samples
NOISE_PARTS = ("spectrum", "gain", "profile")


def tiling(
    params: hmt.Params,
    coeffs: hmt.Pyramid,
    *,
    state: int = -1,
    observation: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient's posterior probability of one state.

    A signal gives the time-scale tiling of the paper's Figure 1. An image gives the usual nested squares,
    with the coarsest level at the top left, and a volume gives those of its middle slice.

    Args:
        state: By default the last, which after `fit` has the largest variance.
        observation: Which member of a batch, counted through all batch axes.
    """
    ndim, states = coeffs.ndim, hmt.posterior(params, coeffs).states
    state = range(states[0].shape[-1])[state]
    levels = [np.asarray(s)[..., state].reshape(-1, *s.shape[-ndim - 2 : -1])[observation] for s in states]
    if len(levels[0]) != 2**ndim - 1 or (ndim > 1 and not coeffs.decimated):
        raise ValueError("tiling needs the bands of dwt, or for a signal those of swt")
    ax, style = _get_axes(ax), {"vmin": 0, "vmax": 1, "cmap": "viridis"}
    if ndim == 1:
        length = levels[-1].shape[-1] * (2 if coeffs.decimated else 1)
        for level, row in enumerate(levels):
            ax.imshow(row, extent=(0, length, level - 0.5, level + 0.5), aspect="auto", **style)
        ax.set(xlabel="Sample", ylabel="Level, coarse to fine", ylim=(-0.5, len(levels) - 0.5))
        ax.set_yticks(range(len(levels)))
    else:
        planes = [bands[:3, bands.shape[1] // 2] if ndim == 3 else bands for bands in levels]
        nested = np.full(planes[0].shape[1:], np.nan)
        for right, below, diagonal in planes:
            nested = np.block([[nested, right], [below, diagonal]])
        ax.imshow(nested, **style)
        for height, width in (np.array(bands.shape[1:]) for bands in planes):
            ax.hlines(height - 0.5, -0.5, 2 * width - 0.5, "white", linewidth=0.6)
            ax.vlines(width - 0.5, -0.5, 2 * height - 0.5, "white", linewidth=0.6)
        ax.set(xticks=[], yticks=[])
    ax.figure.colorbar(
        ax.images[-1], cax=ax.inset_axes((1.02, 0, 0.025, 1)), label=f"P(state {state} | data)"
    )
    return ax


def mixture(
    params: hmt.Params, coeffs: hmt.Pyramid, level: int = -1, *, band: int = 0, ax: Axes | None = None
) -> Axes:
    """One level's histogram under the model's density and each state's component (the paper's Figure 5).

    The density axis is logarithmic, to show the tails. It needs scale tying and scalar coefficients.
    """
    _require_scale_tying("mixture", params)
    if coeffs.features is not None:
        raise ValueError("mixture needs scalar coefficients, but coeffs has features")
    level, axis = range(len(coeffs.details))[level], -coeffs.ndim - 1
    state_priors = np.take(np.asarray(hmt.state_probabilities(params, coeffs)[level]), band, axis - 1)
    values = np.asarray(coeffs.details[level])
    observed = np.broadcast_to(True if coeffs.mask is None else coeffs.mask[level], values.shape)
    values = np.take(values, band, axis)[np.take(observed, band, axis)]

    ax = _get_axes(ax)
    if not values.size:
        ax.set(title=f"Level {level}: nothing observed")
        return ax
    heights, edges = np.histogram(values, int(np.clip(np.sqrt(values.size), 15, 80)), density=True)
    ax.stairs(heights, edges, fill=True, color="0.85", label="Coefficients")
    # A tree of one node has the mixture as its likelihood, whatever the emission is.
    weights, w = (
        state_priors.reshape(-1, state_priors.shape[-1]).mean(0, float),
        np.linspace(edges[0], edges[-1], 801),
    )
    row = (level,) if params.structure.bands is None else (level, band)
    node = replace(
        hmt.tree_params(weights, np.empty(0), np.ones((1, len(weights)))),
        emission=jax.tree.map(lambda leaf: np.asarray(leaf)[row][None], params.emission),
    )
    posterior = hmt.posterior(node, hmt.Pyramid([w[:, None, None]], ndim=1))  # pyright: ignore[reportArgumentType]
    density = np.exp(np.asarray(posterior.log_likelihood, float))
    for state, responsibility in enumerate(np.asarray(posterior.states[0])[:, 0, 0].T):
        ax.plot(w, density * responsibility, "--", linewidth=1, label=f"State {state}")
    ax.plot(w, density, "k", linewidth=1.2, label="Mixture")
    ax.set(yscale="log", ylim=(heights[heights > 0].min() / 5, 3 * max(heights.max(), density.max())))
    ax.set(title=f"Level {level}", xlabel="Coefficient", ylabel="Density")
    ax.legend(fontsize="x-small", loc="best")
    return ax


def transitions(params: hmt.Params, *, band: int = 0, ax: Axes | None = None) -> Axes:
    """The probability of each pair of parent's and child's states, at each level. It needs scale tying."""
    _require_scale_tying("transitions", params)
    table = np.asarray(params.transitions)
    table = table if params.structure.bands is None else table[:, band]
    if not len(table):
        raise ValueError("a tree of one level has no transitions")
    ax, (count, states, _), depth = _get_axes(ax), table.shape, params.structure.levels
    cells = table.reshape(count, -1).T
    ax.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if value > 0.6 else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize="small")
    ax.hlines(np.arange(1, states) * states - 0.5, -0.5, count - 0.5, "black", linewidth=0.8)
    ax.set_xticks(range(count), map(str, range(depth - count, depth)))
    ax.set_yticks(
        range(states**2), (f"{a} \N{RIGHTWARDS ARROW} {b}" for a, b in product(range(states), repeat=2))
    )
    ax.set(xlabel="The child's level", ylabel="Parent's and child's states")
    return ax


def convergence(result: hmt.FitResult, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The log-likelihood before each step of one fit. Draw several on one `ax`, each with a `label`."""
    if np.ndim(result.history) != 1:
        raise ValueError("convergence draws one fit; of several, take one, or best_fit")
    ax = _get_axes(ax)
    ax.plot(np.asarray(result.history)[: int(result.steps)], ".-", markersize=3, label=label)
    ax.set(xlabel="Step", ylabel="Log-likelihood, nats")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if label:
        ax.legend(loc="lower right")
    return ax


def estimate(
    mean: ArrayLike,
    std: ArrayLike,
    noisy: ArrayLike | None = None,
    *,
    time: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A signal's estimate within two standard deviations, as from `signal_posterior`, over the noisy data."""
    centre, half_width = np.asarray(mean, float), 2 * np.asarray(std, float)
    if centre.ndim != 1:
        raise ValueError(f"estimate draws one signal, but mean has shape {centre.shape}; take a row")
    ax, coordinates = _get_axes(ax), np.arange(len(centre)) if time is None else np.asarray(time)
    if noisy is not None:
        ax.plot(
            *_decimate_line(coordinates, np.asarray(noisy, float)),
            color="0.75",
            linewidth=0.6,
            label="Data",
            zorder=0,
        )
    band = _compute_bin_ranges(coordinates, centre - half_width, centre + half_width)
    ax.fill_between(*band, color="C0", alpha=0.35, linewidth=0, label="Two standard deviations")
    ax.plot(*_decimate_line(coordinates, centre), color="C0", linewidth=0.9, label="Estimate")
    ax.set(xlabel="Sample" if time is None else "Time", xmargin=0)
    ax.legend(
        fontsize="x-small", loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0
    )
    return ax


def segmentation(x: ArrayLike, labels: Any, *, time: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """The labels from `segment`, as colours over a signal or an image. Any channels are on the last axis.

    Args:
        time: For a signal, the x coordinate of each sample: numbers or dates.
    """
    values, labels = np.asarray(x, float), np.asarray(labels)
    if labels.ndim > 2 or labels.shape not in (values.shape, values.shape[:-1]):
        raise ValueError(f"x {values.shape} and labels {labels.shape} must be of one signal or image")
    names, class_indices = np.unique(labels, return_inverse=True)
    ax, colours = _get_axes(ax), [f"C{index}" for index in range(len(names))]
    style = {
        "cmap": ListedColormap(colours),
        "vmin": -0.5,
        "vmax": len(names) - 0.5,
    }
    if labels.ndim == 1:
        coordinates = np.arange(len(values)) if time is None else np.asarray(time)
        for channel in values.reshape(len(values), -1).T:
            ax.plot(*_decimate_line(coordinates, channel), color="0.15", linewidth=0.6)
        if time is None:
            extent = (-0.5, len(values) - 0.5, *ax.get_ylim())
            ax.imshow(
                class_indices[None],
                extent=extent,
                aspect="auto",
                alpha=0.35,
                interpolation="nearest",
                **style,
            )
            ax.set(xlabel="Sample", xlim=extent[:2])
        else:
            starts = np.flatnonzero(np.diff(class_indices, prepend=-1))
            edges = coordinates[np.append(starts, -1)]
            ax.pcolormesh(edges, ax.get_ylim(), class_indices[None, starts], alpha=0.35, **style)
            ax.set(xlabel="Time", xmargin=0)
    else:
        ax.imshow(values.reshape(*labels.shape, -1).mean(-1), cmap="gray")
        ax.imshow(class_indices, alpha=0.35, interpolation="nearest", **style)
        ax.set(xticks=[], yticks=[])
    patches = [Patch(color=colour, alpha=0.6) for colour in colours]
    legend = ax.legend(
        patches, map(str, names.tolist()), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # labels are users' text
    return ax


def noise(
    model: hmt.NoiseModel,
    *,
    part: str = "spectrum",
    index: int = 0,
    rate: float | None = None,
    signal_range: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One part of the noise of one signal or channel. Draw several on one `ax`, each with a `label`.

    A part that the model does not have is a horizontal line.

    Args:
        part: `"spectrum"` is the power, whose mean is the variance: on logarithmic axes for a signal, and
            along each axis of an image or a volume. `"gain"` is the standard deviation against the clean
            signal. `"profile"` is the standard deviation by position; of a volume, in its middle slice.
        index: Which signal and channel, counted through all axes of `model.sigma`.
        rate: A signal's sampling rate, for frequencies in hertz and positions in seconds.
        signal_range: The lowest and highest signal of `"gain"`. By default it starts at zero variance.
    """
    if not isinstance(model, hmt.NoiseModel):
        raise TypeError(f"model must be a NoiseModel, such as posterior.noise, not {type(model).__name__}")
    if part not in NOISE_PARTS:
        raise ValueError(f"part must be one of {NOISE_PARTS}, not {part!r}")
    shape, field = np.shape(model.sigma), getattr(model, part)
    if part != "gain" and field is not None and not 1 <= np.ndim(field) - len(shape) <= 3:
        raise ValueError(
            f"model.{part} has shape {np.shape(field)}, but needs the axes {shape} of model.sigma and then 1"
            " to 3 space axes"
        )
    if model.mixing is not None:
        shape = np.broadcast_shapes(shape, np.shape(model.mixing)[:-1])
    if not -prod(shape) <= index < prod(shape):
        raise ValueError(f"index={index} is out of range for a model of {prod(shape)} signals and channels")
    position = np.unravel_index(index % prod(shape), shape)

    def select(field: Any, rank: int = np.ndim(model.sigma), *, has_components: bool = False) -> np.ndarray:
        values = np.broadcast_to(field, (*shape, *np.shape(field)[rank:]))
        if has_components and model.mixing is not None:
            return np.asarray(values[position[:-1]], float)
        return np.asarray(values[position], float)[*[None] * has_components]

    weights = np.ones(1) if model.mixing is None else select(model.mixing, np.ndim(model.mixing) - 1) ** 2
    variances, ax = select(model.sigma) ** 2 * weights, _get_axes(ax)  # of each component, in this channel
    if part == "gain":
        gain = 0 if model.gain is None else float(select(model.gain) * weights.sum())
        offset, reference = (
            float(select(model.offset) * weights.sum()),
            float(select(model.reference if model.reference is not None else 0)),
        )
        start = -offset / gain if gain else 0
        default_range = (start, max(2 * reference - start, max(start, 0) + 100 * gain)) if gain else (0, 1)
        _draw_gain(ax, gain, offset, default_range if signal_range is None else signal_range, label)
    elif field is None and part == "profile":
        ax.plot([0, 1], np.full(2, np.sqrt(variances.sum())), label=label)
        ax.update_datalim([(0, 0)])
        ax.set(xlabel="Any position", ylabel="Standard deviation", xticks=[], xmargin=0)
    elif part == "profile":
        std = np.sqrt(np.tensordot(variances, select(field, has_components=True) ** 2, 1))
        _draw_profile(ax, std, rate, label)
    else:
        spectra = np.ones((len(weights), 129)) if field is None else select(field, has_components=True)
        _draw_spectrum(ax, spectra, variances, rate, label)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(fontsize="x-small").get_texts():
            text.set_parse_math(False)  # labels are users' text
    return ax


def _draw_spectrum(
    ax: Axes, spectra: np.ndarray, variances: np.ndarray, rate: float | None, label: str | None
) -> None:
    """The sum of the components' `spectra`, each scaled to its variance, averaged over the other axes."""
    ndim = spectra.ndim - 1
    covariances = np.fft.irfftn(spectra, axes=range(1, 1 + ndim))
    covariance = np.tensordot(variances / covariances[:, *[0] * ndim], covariances, 1)
    for axis in range(ndim):
        lags = np.moveaxis(covariance, axis, 0)[:, *[0] * (ndim - 1)]
        frequencies, power = np.fft.rfftfreq(len(lags), 1 / (rate or 1)), np.abs(np.fft.rfft(lags))
        if ndim == 1:
            ax.plot(frequencies[1:], power[1:], label=label)
        else:
            ax.plot(frequencies, power, label=f"{label}, axis {axis}" if label else f"Axis {axis}")
    ax.set(xlabel="Frequency, Hz" if rate else "Frequency, cycles per sample", ylabel="Power", xmargin=0)
    ax.set(xscale="log" if ndim == 1 else "linear")
    if variances.sum() > 0:
        ax.update_datalim([(0.5, variances.sum() / 2), (0.5, variances.sum() * 2)], updatex=False)
        ax.set(yscale="log")


def _draw_gain(
    ax: Axes, gain: float, offset: float, signal_range: tuple[float, float], label: str | None
) -> None:
    signal = np.linspace(*signal_range, 201)
    ax.plot(signal, np.sqrt(np.maximum(gain * signal + offset, 0)), label=label)
    ax.update_datalim([(signal[0], 0)])
    ax.set(xlabel="Signal", ylabel="Standard deviation", xmargin=0)


def _draw_profile(ax: Axes, std: np.ndarray, rate: float | None, label: str | None) -> None:
    if std.ndim == 1:
        ax.plot(*_decimate_line(np.arange(len(std)) / (rate or 1), std), label=label)
        ax.update_datalim([(0, 0)])
        ax.set(xlabel="Time, s" if rate else "Sample", ylabel="Standard deviation", xmargin=0)
        return
    image = ax.imshow(std[len(std) // 2] if std.ndim == 3 else std, cmap="viridis", vmin=0)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.025, 1)), label="Standard deviation")
    ax.set(xticks=[], yticks=[])


def _get_axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _require_scale_tying(name: str, params: hmt.Params) -> None:
    if params.structure.tying != "scale":
        raise ValueError(f"{name} needs tying='scale', not {params.structure.tying!r}")


def _compute_bin_ranges(
    x: np.ndarray, low: Float[np.ndarray, " n"], high: Float[np.ndarray, " n"]
) -> tuple[np.ndarray, Float[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
    """The first `x`, minimum of `low` and maximum of `high` in each of about `MAX_POINTS` bins."""
    starts = np.arange(0, len(x), -(-len(x) // MAX_POINTS))
    gap_edges = np.flatnonzero(np.diff(np.isnan(low))) + 1
    if len(gap_edges) <= MAX_POINTS:  # each run of NaN gets its own bin, so it still interrupts the line
        starts = np.union1d(starts, gap_edges)
    return x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def _decimate_line(x: np.ndarray, values: Float[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """The points of a line, reduced to each bin's minimum and maximum if there are over `MAX_POINTS`."""
    if len(values) <= MAX_POINTS:
        return x, values
    starts, low, high = _compute_bin_ranges(x, values, values)
    return starts.repeat(2), np.stack([low, high], 1).ravel()
