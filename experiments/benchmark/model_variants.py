"""Run time of the queries, and of the EM pass for chains, other tyings and more states."""

from functools import partial
from math import prod
from pathlib import Path

import jax
import numpy as np
import optax

import jaxhmt as hmt
from experiments.benchmark.timing import generate_pyramid, run_in_subprocess, time_interleaved
from experiments.tables import print_header, print_row

PASS_COUNT = 30


def _make_fit_call(coeffs: hmt.Pyramid, **options: object) -> partial:
    return partial(hmt.fit, hmt.init(coeffs, **options), coeffs, max_steps=PASS_COUNT, tol=0)


def benchmark_chains(dynamax_python: str | None) -> None:
    print_header("Chain EM pass, ns per coefficient", "One level", "Five levels", "dynamax", "Speed-up")
    for count, length in ((1, 2**16), (256, 256)):
        # The finest level alone is `count` chains of `length`; five levels have about as many nodes.
        pyramids = generate_pyramid((count, 2 * length), 1), generate_pyramid((count, length), 5)
        node_counts = [sum(level.size for level in coeffs.details) for coeffs in pyramids]
        seconds = time_interleaved(*(_make_fit_call(coeffs, model="chain") for coeffs in pyramids))
        jaxhmt_ns, dynamax_ns = seconds / PASS_COUNT / node_counts * 1e9, float("nan")
        if dynamax_python:
            script = Path(__file__).with_name("dynamax_pass.py").read_text()
            (dynamax_ns,) = run_in_subprocess(
                f"{script}\nprint(time_em_pass({count}, {length}))", dynamax_python
            )
        print_row(f"{count} x {length}", *jaxhmt_ns, dynamax_ns, dynamax_ns / jaxhmt_ns.max())


def benchmark_queries() -> None:
    calls = hmt.em_step, hmt.log_likelihood, jax.jit(jax.grad(hmt.log_likelihood)), hmt.posterior, hmt.viterbi
    names = "em_step", "log_likelihood", "jit(grad)", "posterior", "viterbi", "sample", "Random numbers only"
    print_header("ns per coefficient", "Pass of fit", "Step of fit_gradient", *names)
    key, adam = jax.random.key(0, impl="philox4x32"), optax.adam(0.01)
    for model, shape, levels in (
        ("tree", (2**16,), 10),
        ("tree", (2**20,), 12),
        ("tree", (512, 512), 5),
        ("chain", (2**16,), 8),
    ):
        coeffs = generate_pyramid(shape, levels, len(shape))
        params = hmt.init(coeffs, model=model)
        seconds = time_interleaved(
            _make_fit_call(coeffs, model=model),
            partial(hmt.fit_gradient, params, coeffs, adam, max_steps=PASS_COUNT, tol=0),
            *(partial(call, params, coeffs) for call in (*calls, partial(hmt.sample, key))),
            partial(_draw_random_numbers, key, shape),
        )
        seconds[:2] /= PASS_COUNT
        print_row(f"{model}, {' x '.join(map(str, shape))}", *(seconds / prod(shape) * 1e9))


@partial(jax.jit, static_argnums=1)
def _draw_random_numbers(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    state_key, value_key = jax.random.split(key)
    return jax.random.uniform(state_key, shape), jax.random.normal(value_key, shape)


def benchmark_tyings() -> None:
    print_header("EM pass time relative to scale tying", "trees", "none", "8 random labels")
    for shape in ((256, 2**10), (2**18,)):
        coeffs, rng = generate_pyramid(shape, 7), np.random.default_rng(0)
        labels = [rng.integers(8, size=level.shape[-1]) for level in coeffs.details]
        scale_seconds, *other_seconds = time_interleaved(
            *(_make_fit_call(coeffs, tying=tying) for tying in ("scale", "trees", "none", labels)),
            round_count=5,
        )
        print_row(" x ".join(map(str, shape)), *(seconds / scale_seconds for seconds in other_seconds))


def benchmark_state_counts() -> None:
    counts, coeffs = (2, 3, 4, 8, 16), generate_pyramid((2**18,), 12)
    print_header("States", *map(str, counts))
    seconds = time_interleaved(*(_make_fit_call(coeffs, states=count) for count in counts), round_count=3)
    print_row("EM pass at 2^18, ns per coefficient", *(seconds / PASS_COUNT / 2**18 * 1e9))
