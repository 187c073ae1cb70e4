"""`reconstruct`: an unknown array from any linear measurements."""

from collections.abc import Callable, Sequence
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Inexact

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.denoising.prior import Prior
from jaxhmt.inverse import solver
from jaxhmt.inverse.denoiser import Denoiser, build_denoiser
from jaxhmt.inverse.operators import LinearOperator, draw_probe, measure_gain, trace_operator
from jaxhmt.noise.axes import Axes, resolve_axes

SCHEDULE = solver.Schedule(
    step_count=32, dual_decay=0.9, penalty=0.9, first_level=1.3, min_last_level=0.03, last_level=4
)
SMOOTHNESS = 0.1  # of the start
# The noise over the residual, and its rise with the measured fraction: the solution absorbs some noise.
RESIDUAL_FACTOR, RESIDUAL_SLOPE = 1.2, 0.45


def reconstruct(
    y: ArrayLike,
    forward: Callable[[Array], ArrayLike],
    shape: int | Sequence[int],
    sigma: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    ndim: int | None = None,
    channel_axis: int | None = None,
    prior: str | Prior = "auto",
) -> Inexact[Array, "*shape"]:
    """The `x` for which `y` is `forward(x)` plus white noise.

    It works under `jit`, `vmap` and `grad`. A function that is not linear, infinity in `y` or a bad `sigma`
    is an error; under tracing, the result is all NaN.

    Args:
        y: The measurements, real or complex, in any shape. NaN marks a missing one.
        forward: Any linear JAX function, such as a mask, Fourier samples or a matrix product. Its adjoint is
            found automatically.
        shape: That of `x`. `ndim` and `channel_axis` describe it, as in `denoise`.
        sigma: The noise's standard deviation; if complex, that of its real part. It may be zero. By default
            it is estimated, which errs high and smooths more. If it varies,
            divide `y` and `forward` by it, and pass 1.
        dtype: That of `x`; by default real, with the precision of `y`.
        prior: As in `denoise`: `"auto"`, `"fit"` or a `Prior`.

    Example:
        >>> steps = np.repeat([0.0, 9.0, 3.0, 6.0], 64)
        >>> matrix = np.random.default_rng(0).normal(size=(64, 256))
        >>> x = hmt.reconstruct(matrix @ steps, lambda x: matrix @ x, (256,), 0)
        >>> bool(abs(x - steps).max() < 0.1)
        True
    """
    data = validation.as_inexact("y", y)
    if validation.violates(lambda xp, values: xp.isinf(values), data):
        raise ValueError("y must not hold an infinite value; NaN marks a missing measurement")
    real_dtype = np.finfo(data.dtype).dtype
    dtype = real_dtype if dtype is None else jax.dtypes.canonicalize_dtype(dtype)
    if dtype not in (np.float32, np.float64, np.complex64, np.complex128):
        raise ValueError(f"dtype must be float32, float64, complex64 or complex128, not {dtype}")
    shape = tuple(
        validation.require_count("each size in shape", size) for size in np.atleast_1d(shape).tolist()
    )
    axes = resolve_axes(shape, ndim, channel_axis, dtype.kind == "c")
    working = jax.eval_shape(axes.arrange, jax.ShapeDtypeStruct(shape, dtype))
    batch, space = working.shape[: -axes.ndim], working.shape[-axes.ndim :]
    channel_count = batch[-1] if axes.has_channels else 1
    unknown = jax.ShapeDtypeStruct((prod(batch) // channel_count, channel_count, *space), working.dtype)

    def measure(x: Array) -> Array:
        values = jnp.asarray(forward(jnp.asarray(axes.restore(x.reshape(working.shape)))))
        if values.shape != data.shape or (jnp.iscomplexobj(values) and not jnp.iscomplexobj(data)):
            raise ValueError(
                f"forward returns {values.dtype}{list(values.shape)}, but y is {data.dtype}{list(data.shape)}"
            )
        return _split_parts(values, jnp.iscomplexobj(data)).astype(unknown.dtype)

    if not callable(forward):
        raise ValueError(
            f"forward must be a function, not {type(forward).__name__}; try lambda x: matrix @ x"
        )
    if sigma is not None:
        sigma = validation.as_non_negative_scalar("sigma", sigma, unknown.dtype)
    denoiser = build_denoiser(unknown.shape[1:], prior, "reflect")
    operator = trace_operator(measure, unknown)
    measurements, weights = _prepare_measurements(data, dtype=unknown.dtype)
    gain = measure_gain(operator, weights)
    return _reconstruct(
        measurements, weights, sigma, operator, gain, denoiser, axes=axes, shape=working.shape
    )


def _split_parts(values: Array, is_complex: bool) -> Array:
    return jnp.stack([values.real, values.imag]) if is_complex else values


@compilation.jit
def _prepare_measurements(y: Array, *, dtype: DTypeLike) -> tuple[Array, Array]:
    """Real values, which are zero where they are missing, and weights, which are zero there too."""
    values = _split_parts(y, jnp.iscomplexobj(y)).astype(dtype)
    is_known = jnp.broadcast_to(~jnp.isnan(y), values.shape)
    return jnp.where(is_known, values, 0), is_known.astype(dtype)


@compilation.jit
@sharding.run_on_any_mesh()
def _reconstruct(
    y: Array,
    weights: Array,
    sigma: Array | None,
    operator: LinearOperator,
    gain: Array,
    denoiser: Denoiser,
    *,
    axes: Axes,
    shape: tuple[int, ...],
) -> Array:
    unit = lax.stop_gradient(jnp.abs(y).max())
    unit = jnp.where(unit == 0, 1, unit)

    def project_back(values: Array) -> Array:
        return operator.apply_adjoint(weights * values) / gain

    data = solver.LeastSquares(
        lambda x: project_back(operator.apply(x) / gain),
        lambda x: project_back(y / unit - operator.apply(x) / gain),
    )
    start = solver.find_smooth_solution(data, operator.zeros, SMOOTHNESS)
    centred = start - start.mean(range(2, start.ndim), keepdims=True)
    scale = solver.compute_scale(centred, tuple(range(start.ndim)))

    response = weights * operator.apply(draw_probe(start)) / gain
    is_measured = response != 0  # a mask in `forward` leaves rows of zeros
    # The more of the unknown is measured, the more noise reaches it, and the lower the last level must be.
    measured_fraction = jnp.square(response).sum() / start.size
    schedule = SCHEDULE._replace(last_level=lax.rsqrt(measured_fraction).clip(1, SCHEDULE.last_level))

    def estimate_sigma(x: Array) -> Array:
        residual = y / unit - operator.apply(x) / gain
        variance = jnp.square(residual).mean(where=is_measured) + float(jnp.finfo(x.dtype).eps) ** 2
        return jnp.full_like(
            scale, (RESIDUAL_FACTOR + RESIDUAL_SLOPE * measured_fraction) * jnp.sqrt(variance)
        )

    noise = estimate_sigma if sigma is None else jnp.full_like(scale, sigma / unit)
    x = solver.solve(data, start, scale, noise, denoiser, schedule) * (unit / gain)
    is_valid = jnp.isfinite(x).all() & (True if sigma is None else jnp.isfinite(sigma))
    return jnp.asarray(axes.restore(jnp.where(is_valid, x, jnp.nan).reshape(shape)))
