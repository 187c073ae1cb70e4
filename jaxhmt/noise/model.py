"""`NoiseModel`: the one description of noise that estimation produces and denoising consumes."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt.noise.spectrum import compute_neighbour_correlations

type Channels = Float[Array, "channels *space"]
type Mask = Bool[Array, "channels *space"]


class Estimate(NamedTuple):
    """What to subtract from a noisy signal, and the variance of the remaining error."""

    noise: Channels
    variance: Channels


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The noise of a signal, image or volume, for `denoise(x, noise=...)`.

    Where the clean signal is `s`, the noise is::

        sqrt(sigma**2 + gain * (s - reference)) * mixing @ (profile * e)

    Here `e` has one independent Gaussian component for each channel, with unit variance and the power
    `spectrum`. A field that is None has no effect. The leading axes of every field are those of `sigma`:
    any batch axes, and then the channels, if there is a `channel_axis`.

    Attributes:
        sigma: The standard deviation, in the data's units.
        gain: The rise in variance for each unit of signal; for a photon detector, the units per photon.
        reference: The signal at which the standard deviation is `sigma`; zero if None.
        spectrum: Relative power at evenly spaced frequencies, as `numpy.fft.rfftn` orders them.
        profile: The relative standard deviation at each sample. The space axes come last.
        mixing: The weight of each component in each channel, as `(..., channels, components)`.
        uncertainty: The error that this model's own error causes, over the noise's standard deviation.
            It widens the error bars of `signal_posterior`, and does not change the mean.

    Example:
        >>> print(hmt.NoiseModel(sigma=3.0, gain=2.0))
        NoiseModel(sigma 3; white; variance 2 * signal + 9)
    """

    sigma: Any
    gain: Any = None
    reference: Any = None
    spectrum: Any = None
    profile: Any = None
    mixing: Any = None
    uncertainty: Any = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):  # which JAX would take for several leaves
                object.__setattr__(self, name, validation.as_real(name, value))

    @property
    def offset(self) -> Any:
        """The constant in `variance = gain * s + offset`."""
        variance = get_array_namespace(self).square(self.sigma)
        return (
            variance if self.gain is None or self.reference is None else variance - self.gain * self.reference
        )

    @property
    def correlation(self) -> Any:
        """The correlations between channels, as `(..., channels, channels)`; None if there is no `mixing`."""
        if self.mixing is None:
            return None
        xp = get_array_namespace(self)
        rows = xp.asarray(self.mixing) / xp.linalg.norm(self.mixing, axis=-1, keepdims=True)
        return (rows[..., None, :] * rows[..., None, :, :]).sum(-1)

    def __repr__(self) -> str:
        # JAX also prints models whose leaves are traced or not numbers, and a model may be malformed.
        with suppress(TypeError, ValueError):
            return f"NoiseModel({describe_noise(self)})"
        present = [field.name for field in fields(self) if getattr(self, field.name) is not None]
        return f"NoiseModel({', '.join(present)})"


def describe_noise(noise: NoiseModel) -> str:
    """One line with the level, the colour and each dependence of a concrete model."""
    noise = drop_neutral_fields(noise)
    parts, rank = [f"sigma {_format_numbers(noise.sigma)}"], np.ndim(noise.sigma)
    if noise.spectrum is None:
        parts.append("white")
    else:
        correlations = compute_neighbour_correlations(
            np.asarray(noise.spectrum), np.ndim(noise.spectrum) - rank
        )
        parts.append(f"coloured, with neighbours correlated {' x '.join(map(_format_numbers, correlations))}")
    if noise.gain is not None:
        offset = np.where(
            np.abs(noise.offset) > 1e-5 * np.square(noise.sigma), noise.offset, 0
        )  # not rounding
        parts.append(f"variance {_format_numbers(noise.gain)} * signal + {_format_numbers(offset)}")
    if noise.profile is not None:
        low, high = map(_format_numbers, (np.min(noise.profile), np.max(noise.profile)))
        parts.append(f"from {low} to {high} times sigma by position")
    if noise.mixing is not None:
        rows, columns = np.triu_indices(np.shape(noise.mixing)[-1], 1)
        parts.append(f"channels correlated {_format_numbers(noise.correlation[..., rows, columns])}")
    return "; ".join(parts).replace("+ -", "- ")


def compute_sample_std(noise: NoiseModel, signal: Any) -> Any:
    """The standard deviation at each sample of a clean `signal`, which has the leading axes of `noise`."""
    xp = get_array_namespace((noise, signal))

    def expand(values: Any) -> Any:
        return xp.expand_dims(values, tuple(range(np.ndim(noise.sigma), signal.ndim)))

    std = xp.broadcast_to(expand(noise.sigma), signal.shape)
    if noise.gain is not None:
        excess = signal if noise.reference is None else signal - expand(noise.reference)
        std = xp.sqrt(xp.maximum(std**2 + expand(noise.gain) * excess, 0))
    if noise.profile is None or noise.mixing is None:
        return std if noise.profile is None else std * noise.profile
    components = xp.expand_dims(noise.profile, np.ndim(noise.sigma) - 1)
    weights = xp.expand_dims(noise.mixing, tuple(range(noise.mixing.ndim, components.ndim)))
    return std * xp.linalg.norm(weights * components, axis=np.ndim(noise.sigma))


def drop_neutral_fields(noise: NoiseModel) -> NoiseModel:
    """`noise` with None for each concrete field that has no effect."""

    def is_equal(field: Any, neutral: Any) -> bool:
        return not validation.is_traced(field) and bool((np.asarray(field) == neutral).all())

    neutral: dict[str, Any] = {"gain": 0, "spectrum": 1, "profile": 1}
    if noise.mixing is not None:
        neutral["mixing"] = np.eye(np.shape(noise.mixing)[-1])
    noise = replace(
        noise, **{name: None for name, value in neutral.items() if is_equal(getattr(noise, name), value)}
    )
    return replace(noise, reference=None) if noise.gain is None else noise


def transform_units(noise: NoiseModel, centre: Any, scale: Any) -> NoiseModel:
    """The model of `centre + scale * x`, from that of `x`."""
    xp = get_array_namespace((noise, centre, scale))
    sigma, gain, reference = (
        None if v is None else xp.asarray(v) * scale for v in (noise.sigma, noise.gain, noise.reference)
    )
    return replace(noise, sigma=sigma, gain=gain, reference=None if reference is None else centre + reference)


def _format_numbers(values: Any) -> str:
    """One number, a list of up to four, or the range of more."""
    values = np.ravel(values)
    if len(values) > 4:
        return f"[{np.min(values):.3g} to {np.max(values):.3g}]"
    text = ", ".join(f"{value:.3g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
