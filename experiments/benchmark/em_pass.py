"""One EM pass of `fit`: compared with scalar C, and as a function of data size and tree depth."""

import re
from collections.abc import Callable
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

import jaxhmt as hmt
from experiments.benchmark import c_baseline
from experiments.benchmark.timing import generate_pyramid, run_in_subprocess, time_interleaved
from experiments.tables import print_header, print_row

CASES = {
    "2^20": ((2**20,), 16, 1),
    "1024 x 1024": ((1024, 1024), 7, 2),
    "256 x 2^10 by vmap": ((256, 2**10), 7, 1),
    "3 x 2^17": ((3 * 2**17,), 14, 1),
    "384 x 640": ((384, 640), 6, 2),
    "64^3": ((64, 64, 64), 4, 3),
    "2^16": ((2**16,), 12, 1),
    "2^10": ((2**10,), 7, 1),
}

# Minimum memory traffic: the coefficient is read in each direction, and the belief is written and read once.
BYTES_PER_NODE = 16


def compare_with_c() -> None:
    columns = (
        "Scalar C",
        "Speed-up",
        "One exp and log",
        f"{BYTES_PER_NODE} bytes of memory traffic",
        "Lower bound / jaxhmt",
    )
    print_header("Pass of `fit`, ns per coefficient", "jaxhmt", *columns)
    for name, (shape, levels, ndim) in CASES.items():
        coeffs, size = generate_pyramid(shape, levels, ndim), prod(shape)
        pass_count, c_pass_count = max(40, min(2**23 // size, 1000)), max(4, min(2**21 // size, 100))
        init, fit = hmt.init, partial(hmt.fit, max_steps=pass_count, tol=0)
        if len(shape) > ndim:
            init, fit = jax.vmap(init), jax.jit(jax.vmap(fit))
        params = init(coeffs)
        run_c_passes = c_baseline.make_em_runner(params, coeffs)
        # The first two passes must match C's E and M steps; later passes of `fit` are accelerated.
        history = np.asarray(fit(params, coeffs).history, float).reshape(-1, pass_count).sum(0)
        c_history = run_c_passes(8)
        np.testing.assert_allclose(history[:2], c_history[:2], rtol=1e-6)
        assert history[-1] >= c_history[-1] - 1e-6 * abs(c_history[-1])
        lower_bound_calls = [
            partial(_repeat_step, step, jnp.ones(size), pass_count)
            for step in (_apply_exp_and_log, _increment_values)
        ]
        seconds = time_interleaved(
            partial(fit, params, coeffs),
            partial(run_c_passes, c_pass_count),
            *lower_bound_calls,
            round_count=7,
        )
        jaxhmt_ns, c_ns, arithmetic_ns, copy_ns = (
            seconds / (pass_count, c_pass_count, pass_count, pass_count) / size * 1e9
        )
        traffic_ns = copy_ns * BYTES_PER_NODE / 8
        print_row(
            name,
            jaxhmt_ns,
            c_ns,
            c_ns / jaxhmt_ns,
            arithmetic_ns,
            traffic_ns,
            f"{max(arithmetic_ns, traffic_ns) / jaxhmt_ns:.0%}",
        )


@partial(jax.jit, static_argnums=(0, 2))
def _repeat_step(step: Callable[[jax.Array], jax.Array], values: jax.Array, repeat_count: int) -> jax.Array:
    return jax.lax.fori_loop(0, repeat_count, lambda _, values: step(values), values)


def _apply_exp_and_log(values: jax.Array) -> jax.Array:
    return jnp.log(1 + jnp.exp(-values))


def _increment_values(values: jax.Array) -> jax.Array:
    return values + 1


def benchmark_scaling() -> None:
    print_header("Samples", "Levels", "EM pass, ns per coefficient")
    for power in (16, 20, 22, 24):
        coeffs = generate_pyramid((2**power,), power - 4)
        # Not interleaved: a large fit's memory is released during the next call, which would slow it.
        (seconds,) = time_interleaved(
            partial(hmt.fit, hmt.init(coeffs), coeffs, max_steps=20, tol=0), round_count=3
        )
        print_row(f"2^{power}", power - 4, seconds / 20 / 2**power * 1e9)

    print_header("Levels, 2^20 samples", "Kernels in the compiled fit's loop")
    for levels in (8, 12, 20):
        coeffs = generate_pyramid((2**20,), levels)
        hlo_text = jax.jit(partial(hmt.fit, hmt.init(coeffs))).lower(coeffs).compile().as_text()
        print_row(levels, re.sub(r"(?ms)^ENTRY.*?^}", "", hlo_text).count(" fusion("))


def benchmark_memory() -> None:
    print_header("Peak process memory during `fit`, MB", "2^20", "2^22", "2^24")
    code = """
import jaxhmt as hmt
from experiments.benchmark.timing import generate_pyramid, get_peak_megabytes
coeffs = generate_pyramid((2**{power},), 16)
hmt.fit(hmt.init(coeffs, {options}), coeffs, max_steps=3).history.block_until_ready()
print(get_peak_megabytes())
"""
    for options in ("model='tree'", "model='chain'"):
        print_row(
            options,
            *(round(run_in_subprocess(code.format(power=p, options=options))[0]) for p in (20, 22, 24)),
        )
