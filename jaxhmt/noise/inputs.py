"""The boundary between host and traced code: validates a signal and its axes.

Concrete arrays stay in NumPy here, which compiles nothing, so that similar lengths can share a program.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.normalization import Normalization, estimate_normalization
from jaxhmt.noise.axes import Axes, HostOrTraced, resolve_axes


class Signals(NamedTuple):
    """A validated input. Its arrays are `(*batch, *space)`, with any channels as the last batch axis.

    Attributes:
        values: In the working dtype. NaN marks a gap.
        original: The input with all its digits.
        normalization: From `original` to `values`; None unless the working dtype would round the input.
    """

    values: HostOrTraced
    original: HostOrTraced
    normalization: Normalization | None
    axes: Axes

    @property
    def ndim(self) -> int:
        return self.axes.ndim

    @property
    def channel_count(self) -> int:
        return self.batch_shape[-1] if self.axes.has_channels else 1

    @property
    def may_have_gaps(self) -> bool:
        return validation.is_traced(self.values) or bool(np.isnan(np.asarray(self.values)).any())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[: -self.ndim]

    def flatten_batch(self, values: HostOrTraced) -> HostOrTraced:
        """`(*batch, ...)` as `(signals, channels, ...)`."""
        return values.reshape(-1, self.channel_count, *values.shape[len(self.batch_shape) :])

    def restore_batch(self, values: HostOrTraced) -> HostOrTraced:
        """The inverse of `flatten_batch`."""
        return values.reshape((*self.batch_shape, *values.shape[2:]))

    def restore_scale(self, values: HostOrTraced) -> Any:
        """Differences or standard deviations, by channel or by sample, in the units of the input."""
        if self.normalization is None:
            return values
        scale = self.normalization.scale
        return get_array_namespace(values).asarray(values) * scale.reshape(scale.shape[: values.ndim])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the caller's array."""
        return self.axes.restore_shape(self.values.shape)


def validate_signals(x: Any, ndim: int | None, channel_axis: int | None, name: str = "x") -> Signals:
    """Check `x`, and normalize it on the host if the working dtype would round it."""
    x = validation.as_numeric(name, x)
    if not validation.is_traced(x):
        x = np.asarray(x)
        validation.require_finite(name, x, where=~np.isnan(x))
    axes = resolve_axes(x.shape, ndim, channel_axis, x.dtype.kind == "c")
    x, ndim = axes.arrange(x), axes.ndim
    dtype, space = validation.get_working_dtype(x.dtype), tuple(range(-ndim, 0))
    if validation.violates(lambda xp, values: xp.isnan(values).all(space), x):
        raise ValueError(f"{name} has a signal or channel whose samples are all NaN")
    if not isinstance(x, np.ndarray) or np.can_cast(x.dtype, dtype):
        x = x.astype(dtype, copy=False)
        return Signals(x, x, None, axes)
    # Centred on the midrange, one outlier would cost every tile its digits.
    mean = np.mean(x, space, np.float64, keepdims=True, where=~np.isnan(x))
    normalization = estimate_normalization(x, space)._replace(centre=mean)
    return Signals(normalization.apply(x).astype(dtype), x, normalization, axes)
