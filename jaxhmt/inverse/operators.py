"""A caller's linear function as a pytree: its arrays are leaves, and its code is static.

So every call of `reconstruct` with the same code shares one compiled program, though its function is a new
closure, and none sees the arrays of an earlier call.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr

from jaxhmt._utils import compilation, validation
from jaxhmt.wavelets.pyramid import STATIC

# Saturation shows on so large a probe. The tolerance admits an accelerator's default precision.
PROBE_SCALE, LINEARITY_TOLERANCE = 2.0**20, 0.02


@dataclass(frozen=True)
class _Code:
    identity: object
    jaxpr: Jaxpr = field(compare=False)
    argument: jax.ShapeDtypeStruct = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearOperator:
    """A linear map between real arrays."""

    constants: list[Any]
    code: _Code = field(metadata=STATIC)

    @property
    def zeros(self) -> Array:
        """In the shape of the argument."""
        return jnp.zeros(self.code.argument.shape, self.code.argument.dtype)

    def apply(self, x: Array) -> Array:
        return eval_jaxpr(self.code.jaxpr, self.constants, x)[0]

    def apply_adjoint(self, y: Array) -> Array:
        """`jax.linear_transpose` of the derivative, which also serves loops and custom rules."""
        return jax.linear_transpose(jax.linearize(self.apply, self.zeros)[1], self.zeros)(y)[0]


def trace_operator(function: Callable[[Array], Array], argument: jax.ShapeDtypeStruct) -> LinearOperator:
    """Two operators have equal code if they and their adjoints lower to the same text."""
    try:
        closed = jax.make_jaxpr(function)(argument)
    except jax.errors.TracerArrayConversionError as error:
        raise ValueError("forward passes its argument to NumPy or SciPy; write it with jax.numpy") from error
    constants = list(closed.consts)

    def apply_both(constants: list[Any], x: Array) -> tuple[Array, Array]:
        operator = LinearOperator(constants, _Code(None, closed.jaxpr, argument))
        return (y := operator.apply(x)), operator.apply_adjoint(y)

    shapes = [jax.ShapeDtypeStruct(jnp.shape(value), jnp.result_type(value)) for value in constants]
    text = jax.jit(apply_both, keep_unused=True).lower(shapes, argument).as_text()
    # The text omits the code of a callback, and the arrays that a nested `jit` has captured.
    is_complete = "callback" not in text and "jax.const" not in text
    identity = hashlib.sha256(text.encode()).digest() if is_complete else object()
    return LinearOperator(constants, _Code(identity, closed.jaxpr, argument))


def measure_gain(operator: LinearOperator, weights: Array) -> Array:
    """The typical nonzero singular value of the operator times `weights`; NaN if traced and not linear."""
    gain, is_linear = _probe_operator(operator, weights)
    if validation.violates(lambda _, flag: ~flag, is_linear):
        raise ValueError(
            "forward is not linear, or not finite: forward(a * u + b * v) must be a * forward(u) + b *"
            " forward(v). Subtract any constant term from y instead"
        )
    if validation.violates(lambda _, value: ~(value > 0), gain):
        raise ValueError("forward is zero at every measurement that y holds")
    return jnp.where(is_linear, gain, jnp.nan)


def draw_probe(like: Array) -> Array:
    """Fixed white noise."""
    return jax.random.normal(jax.random.key(0), like.shape, like.dtype)


@compilation.jit
def _probe_operator(operator: LinearOperator, weights: Array) -> tuple[Array, Array]:
    probe = draw_probe(operator.zeros)
    other = jnp.flip(probe)
    image, other_image, offset, difference = jax.lax.map(
        operator.apply, jnp.stack([probe, other, operator.zeros, PROBE_SCALE * (probe - other)])
    )
    deviation, peak = jnp.abs(difference / PROBE_SCALE - (image - other_image)), jnp.abs(image).max()
    is_linear = (deviation.max() <= LINEARITY_TOLERANCE * peak) & (offset == 0).all()
    peak = jax.lax.stop_gradient(peak)
    image = weights * image / peak  # so that no square overflows
    # The mean of the squared singular values, each weighted by itself.
    gain = (
        peak * jnp.linalg.norm(operator.apply_adjoint(image).ravel() / peak) / jnp.linalg.norm(image.ravel())
    )
    return gain, is_linear
