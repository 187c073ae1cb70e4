"""The arguments that describe noise, as the known fields of a `NoiseModel` and a method for the rest."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt.noise.assessment import MIN_SIDE, can_assess_noise, get_spectrum_shape
from jaxhmt.noise.axes import HostOrTraced
from jaxhmt.noise.blocks import CONFIGS, list_grids
from jaxhmt.noise.inputs import Signals
from jaxhmt.noise.model import NoiseModel, drop_neutral_fields, transform_units
from jaxhmt.noise.recording import analyze_noise_sample

NOISE_KINDS = ("auto", "white", "coloured", "varying", "poisson")
MAX_MIXING_CONDITION = 1e5
MIN_AUTO_LENGTH = (
    400  # in a shorter signal, a few peaks or jumps fill the blocks as other kinds of noise would
)


class NoiseRequest(NamedTuple):
    """What is known of the noise, and what is not.

    Attributes:
        known: With the batch axes of `Signals.values`, and in its units.
        method: How the rest is estimated: one of `NOISE_KINDS`, or `"level"` for the level of a known
            spectrum. None if nothing is.
        counts: For the method `"poisson"`, the model of plain counts.
        is_per_sample: Whether `SignalPosterior.sigma` is shaped as the signal.
    """

    known: NoiseModel
    method: str | None
    counts: NoiseModel | None = None
    is_per_sample: bool = False


def validate_noise(
    signals: Signals,
    noise: str | NoiseModel,
    sigma: ArrayLike | None = None,
    spectrum: ArrayLike | None = None,
    noise_sample: ArrayLike | None = None,
    shift_invariant: bool = True,
) -> NoiseRequest:
    """The request that the arguments of `denoise` make."""
    has_arguments = any(value is not None for value in (sigma, spectrum, noise_sample))
    if isinstance(noise, NoiseModel):
        if has_arguments:
            raise ValueError("a NoiseModel takes no sigma, spectrum or noise_sample; use dataclasses.replace")
        request = NoiseRequest(
            _fill_neutral_fields(_validate_model(noise, signals), signals), None, None, noise.gain is not None
        )
    else:
        validation.require_choice("noise", noise, NOISE_KINDS)
        if noise == "poisson" and signals.axes.is_complex:
            raise ValueError("noise='poisson' describes counts, but x is complex")
        if noise == "poisson" and has_arguments:
            raise ValueError(
                "noise='poisson' takes no sigma, spectrum or noise_sample; for a known detector, pass"
                " noise=NoiseModel(sigma, gain)"
            )
        if spectrum is not None or noise_sample is not None:
            request = _request_known_spectrum(signals, noise, sigma, spectrum, noise_sample)
        else:
            request = _request_kind(signals, noise, sigma, shift_invariant)
    if not shift_invariant and (request.method == "varying" or request.known.profile is not None):
        raise ValueError("noise that varies by position cannot be combined with shift_invariant=False")
    known, counts = (convert_to_working_units(model, signals) for model in (request.known, request.counts))
    return request._replace(known=known, counts=counts)


def convert_to_original_units(noise: NoiseModel, signals: Signals) -> NoiseModel:
    """A model with the batch axes of `signals.values` and in its units, in those of the input."""
    if signals.normalization is None:
        return noise
    return transform_units(noise, *(leaf.reshape(signals.batch_shape) for leaf in signals.normalization))


def convert_to_working_units(noise: Any, signals: Signals) -> Any:
    if noise is not None and signals.normalization is not None:
        centre, scale = (leaf.reshape(signals.batch_shape) for leaf in signals.normalization)
        noise = transform_units(transform_units(noise, -centre, 1), 0, 1 / scale)
    return jax.tree.map(lambda leaf: get_array_namespace(leaf).asarray(leaf, signals.values.dtype), noise)


def _request_kind(signals: Signals, kind: str, sigma: Any, shift_invariant: bool) -> NoiseRequest:
    space = signals.values.shape[-signals.ndim :]
    sigma = None if sigma is None else validation.as_real("sigma", sigma)
    if kind == "auto" and sigma is not None:
        kind = "varying" if sigma.shape == signals.shape else "white"
    if sigma is not None and kind == "varying":
        return NoiseRequest(
            _split_sample_sigma(_broadcast_to_samples(sigma, signals), signals), None, None, True
        )
    known = NoiseModel(None if sigma is None else validate_level(sigma, signals))
    if kind == "poisson":
        zeros = np.zeros(signals.batch_shape)
        counts = NoiseModel(zeros, zeros + 1, zeros)
        if can_assess_noise(space):
            return NoiseRequest(known, kind, counts, is_per_sample=True)
        if validation.violates(lambda _, values: values < 0, signals.original):
            raise ValueError(
                f"x has negative values, and {space} samples are too few to estimate an offset, so"
                " noise='poisson' needs counts; or pass noise=NoiseModel(sigma, gain, reference)"
            )
        return NoiseRequest(counts, None, is_per_sample=True)
    if kind == "coloured" and not can_assess_noise(space):
        raise ValueError(
            f"estimating a spectrum needs {MIN_SIDE[signals.ndim]} samples along each space axis, but x has"
            f" {space}; pass spectrum= or noise_sample="
        )
    if kind == "varying" and not list_grids(space):
        raise ValueError(
            f"estimating a profile needs {CONFIGS[signals.ndim].side} samples along each space axis, but x"
            f" has {space}; pass a sigma for each sample"
        )
    can_decide = (
        can_assess_noise(space) and shift_invariant and (signals.ndim > 1 or space[0] >= MIN_AUTO_LENGTH)
    )
    is_white = kind == "auto" and not can_decide
    method = None if kind == "white" and sigma is not None else "white" if is_white else kind
    return NoiseRequest(known, method, None, kind == "varying")


def _request_known_spectrum(
    signals: Signals, kind: str, sigma: Any, spectrum: Any, sample: Any
) -> NoiseRequest:
    if kind not in ("auto", "coloured"):
        raise ValueError(f"spectrum and noise_sample are only for coloured noise, but noise is {kind!r}")
    if spectrum is not None and sample is not None:
        raise ValueError("pass one of spectrum and noise_sample, not both")
    if sample is None:
        known = NoiseModel(None, spectrum=_validate_spectrum(spectrum, signals.ndim))
    else:
        known = analyze_noise_sample(sample, signals)
    if sigma is not None:
        known = replace(known, sigma=validate_level(sigma, signals))
    return NoiseRequest(
        broadcast_model(known, signals.batch_shape, signals.ndim), "level" if known.sigma is None else None
    )


def _validate_model(noise: NoiseModel, signals: Signals) -> NoiseModel:
    """`noise` with checked values, and with the batch axes of `signals`."""
    noise = replace(noise, profile=drop_neutral_fields(noise).profile)
    values = {
        name: validation.as_real(f"noise.{name}", v) for name, v in vars(noise).items() if v is not None
    }
    if "sigma" not in values:
        raise ValueError("noise.sigma is None, but a NoiseModel needs a level")
    rank, space = values["sigma"].ndim, signals.values.shape[-signals.ndim :]
    for name, value in values.items():
        if name in ("reference", "mixing"):
            validation.require_finite(f"noise.{name}", value)
        else:
            values[name] = validation.check_non_negative(f"noise.{name}", value)
        if name in ("spectrum", "profile") and value.ndim != rank + signals.ndim:
            raise ValueError(
                f"noise.{name} has shape {value.shape}, but needs the {rank} axes of noise.sigma and then"
                f" the {signals.ndim} space axes of x"
            )
    if "profile" in values and values["profile"].shape[rank:] != space:
        raise ValueError(
            f"noise.profile describes a signal of shape {values['profile'].shape[rank:]}, but x has {space};"
            " to reuse the rest of the model, pass dataclasses.replace(noise, profile=None)"
        )
    if "spectrum" in values:
        values["spectrum"] = _check_power("noise.spectrum", values["spectrum"], signals.ndim)
    if "mixing" in values:
        count = signals.channel_count if signals.axes.has_channels else None
        if (mixing := values["mixing"]).shape[-2:] != (count, count):
            raise ValueError(
                f"noise.mixing has shape {mixing.shape}, but x has {count or 'no'} channels; see channel_axis"
            )
        if validation.violates(
            lambda xp, v: ~(xp.linalg.cond(v.astype("f4")) < MAX_MIXING_CONDITION), mixing
        ):
            raise ValueError("noise.mixing is singular; give each component a small weight of its own")
    return broadcast_model(NoiseModel(**values), signals.batch_shape, signals.ndim)


def broadcast_model(noise: NoiseModel, batch_shape: tuple[int, ...], ndim: int) -> NoiseModel:
    """`noise` with the leading axes `batch_shape` in every field."""
    trailing_ranks, values = {"spectrum": ndim, "profile": ndim, "mixing": 1}, {}
    for name, value in vars(noise).items():
        if value is not None:
            rank, meaning = (
                np.ndim(value) - trailing_ranks.get(name, 0),
                "the input's examples, then its channels",
            )
            validation.require_broadcast(f"noise.{name}", np.shape(value)[:rank], batch_shape, meaning)
            values[name] = get_array_namespace(value).broadcast_to(
                value, (*batch_shape, *np.shape(value)[rank:])
            )
    return replace(noise, **values)


def _fill_neutral_fields(noise: NoiseModel, signals: Signals) -> NoiseModel:
    """`noise` with the fields that the default estimates, so that both run the same program."""
    zeros, count = np.zeros(()), signals.channel_count
    spectrum, mixing = np.ones(get_spectrum_shape(signals.ndim)), np.eye(count) if count > 1 else None
    neutral = broadcast_model(
        NoiseModel(None, zeros, zeros, spectrum, None, mixing, zeros), signals.batch_shape, signals.ndim
    )
    return replace(neutral, **{name: value for name, value in vars(noise).items() if value is not None})


def _split_sample_sigma(sigma: HostOrTraced, signals: Signals) -> NoiseModel:
    """A standard deviation for each sample, as its root mean square and a profile."""
    xp, space = get_array_namespace(sigma), tuple(range(-signals.ndim, 0))
    sigma = xp.broadcast_to(sigma, signals.values.shape).astype(np.result_type(sigma.dtype, "f4"))
    constant = jax.lax.stop_gradient(sigma) if validation.is_traced(sigma) else sigma
    maximum = constant.max(space, keepdims=True)
    maximum = xp.where(maximum == 0, 1, maximum)  # dividing by it first, no square overflows
    level = maximum * xp.sqrt(xp.square(constant / maximum).mean(space, keepdims=True))
    return NoiseModel(level.reshape(signals.batch_shape), profile=sigma / xp.where(level == 0, 1, level))


def validate_level(sigma: ArrayLike, signals: Signals) -> HostOrTraced:
    """`sigma` for each signal and channel of `signals.values`, in the caller's units."""
    sigma, axes = validation.as_real("sigma", sigma), signals.axes.drop_space()
    batch = axes.restore_shape(signals.batch_shape)
    meaning = "one number, or one for each signal and channel; with noise='varying', one for each sample"
    validation.require_broadcast("sigma", sigma.shape, batch, meaning)
    sigma = validation.check_non_negative("sigma", sigma)
    return axes.arrange_level(get_array_namespace(sigma).broadcast_to(sigma, batch))


def _broadcast_to_samples(sigma: HostOrTraced, signals: Signals) -> HostOrTraced:
    xp, shape = get_array_namespace((sigma, signals.values)), signals.shape
    validation.require_broadcast("sigma", sigma.shape, shape, "the shape of x, for noise='varying'")
    sigma = xp.asarray(sigma).reshape((1,) * (len(shape) - sigma.ndim) + sigma.shape)
    is_constant = max(signals.axes._replace(is_complex=False).arrange(sigma).shape[-signals.ndim :]) == 1
    sigma = signals.axes.arrange_level(xp.broadcast_to(sigma, shape))
    if is_constant:
        raise ValueError("noise='varying' needs a sigma for each sample or None, but it is constant in space")
    sigma = xp.where(xp.isnan(signals.values) & ~xp.isfinite(sigma), 0, sigma)  # a gap needs no sigma
    return validation.check_non_negative("sigma", sigma)


def _validate_spectrum(spectrum: Any, ndim: int) -> HostOrTraced:
    if np.iscomplexobj(spectrum):
        raise ValueError("spectrum is complex, but must be a power: pass abs(spectrum)**2")
    power = validation.as_real("spectrum", spectrum)
    if power.ndim != ndim:
        raise ValueError(f"spectrum has shape {power.shape}, but needs {ndim} axes of 2 or more frequencies")
    power = _check_power("spectrum", validation.check_non_negative("spectrum", power), ndim)
    return power / power.max()


def _check_power(name: str, power: HostOrTraced, ndim: int) -> HostOrTraced:
    """`power`, whose last `ndim` axes are one-sided spectra. Traced ones that are two-sided become NaN."""
    xp, axes = get_array_namespace(power), tuple(range(-ndim, 0))
    if min(power.shape[-ndim:]) < 2:
        raise ValueError(f"{name} has shape {power.shape}, but needs {ndim} axes of 2 or more frequencies")
    if validation.violates(lambda _, values: ~values.any(axes), power):
        raise ValueError(f"{name} is zero throughout; for a signal with no noise, pass sigma=0")
    power = xp.asarray(power)
    is_mirrored = xp.isclose(power, xp.roll(xp.flip(power, axes), 1, axes), 1e-3, 1e-9 * power.max())
    is_sloped = xp.ptp(power[..., 1:], -1, keepdims=True) > 1e-3 * power[..., 1:].max(-1, keepdims=True)
    is_two_sided = is_mirrored.all(axes, keepdims=True) & is_sloped.any(axes, keepdims=True)
    if validation.violates(lambda _, flag: flag, is_two_sided):
        raise ValueError(
            f"{name} is symmetric, as from fft or fftn, but its last axis must end at the Nyquist frequency,"
            f" as from rfftn; pass spectrum[..., :{power.shape[-1] // 2 + 1}], before any fftshift"
        )
    return xp.where(is_two_sided, np.nan, power)
