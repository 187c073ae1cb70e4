"""The meaning of an array's axes, and its working layout: real, with any channels just before space."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace

type HostOrTraced = Array | np.ndarray


class Axes(NamedTuple):
    """In the working layout, the real and the imaginary part of a channel are two adjacent channels."""

    ndim: int
    channel_axis: int | None
    is_complex: bool

    @property
    def has_channels(self) -> bool:
        """Whether the working layout has a channel axis."""
        return self.is_complex or self.channel_axis is not None

    def arrange(self, x: HostOrTraced) -> HostOrTraced:
        """`x` in the working layout. A complex sample with a NaN is missing in both parts."""
        xp = get_array_namespace(x)
        x = xp.asarray(x) if self.channel_axis is None else xp.moveaxis(x, self.channel_axis, -self.ndim - 1)
        if not self.is_complex:
            return x
        parts = xp.stack([xp.where(xp.isnan(x), np.nan, part) for part in (x.real, x.imag)], -self.ndim - 1)
        end = x.ndim - self.ndim
        return parts if self.channel_axis is None else parts.reshape(*x.shape[: end - 1], -1, *x.shape[end:])

    def restore(self, values: HostOrTraced) -> HostOrTraced:
        """The inverse of `arrange`."""
        xp = get_array_namespace(values)
        if self.is_complex:
            real, imaginary = (values[..., part::2, *(slice(None),) * self.ndim] for part in (0, 1))
            values = real + 1j * imaginary
            values = values.squeeze(-self.ndim - 1) if self.channel_axis is None else values
        return values if self.channel_axis is None else xp.moveaxis(values, -self.ndim - 1, self.channel_axis)

    def restore_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that `restore` gives."""
        sizes, axis = list(shape), len(shape) - self.ndim - 1
        count = sizes.pop(axis) // (1 + self.is_complex) if self.has_channels else 1
        if self.channel_axis is not None:
            sizes.insert(self.channel_axis % len(shape), count)
        return tuple(sizes)

    def arrange_level(self, std: HostOrTraced) -> HostOrTraced:
        """`arrange` for a standard deviation, which both parts of a complex sample have."""
        return self.arrange(std + 1j * std if self.is_complex else std)

    def restore_level(self, std: HostOrTraced) -> HostOrTraced:
        """The inverse of `arrange_level`: the root mean square of the two parts."""
        return abs(self.restore(std)) * 0.5**0.5 if self.is_complex else self.restore(std)

    def drop_space(self) -> "Axes":
        """The axes of one value for each signal and channel, with the channels last."""
        return Axes(0, None if self.channel_axis is None else -1, self.is_complex)


def resolve_axes(
    shape: tuple[int, ...], ndim: int | None, channel_axis: int | None, is_complex: bool
) -> Axes:
    """The options `ndim` and `channel_axis`, checked against `shape`."""
    if channel_axis is not None:
        if validation.require_count("channel_axis", channel_axis, -len(shape)) >= len(shape) or 0 in shape:
            raise ValueError(f"channel_axis={channel_axis} is not a non-empty axis of x, of shape {shape}")
        if len(shape) == 1:
            raise ValueError("x has one axis, which leaves no space axis; omit channel_axis")
        shape = tuple(np.delete(shape, channel_axis).tolist())
    return Axes(validation.resolve_ndim(shape, ndim), channel_axis, is_complex)
