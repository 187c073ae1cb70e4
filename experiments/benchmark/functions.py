"""First-call and warm times of the public functions: plain, and under `jit`, `vmap` and `grad`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxhmt as hmt
from experiments.benchmark.timing import generate_heavy_tailed, time_interleaved
from experiments.tables import print_header, print_row

BATCH_SIZE = 4


class Case(NamedTuple):
    """A call `function(data)`. `vmap` maps over copies of `data`; `grad` is taken with respect to it."""

    function: Callable[[Any], Any]
    data: Any
    has_gradient: bool = True


def benchmark_model_functions() -> None:
    x, key, adam = jnp.asarray(generate_heavy_tailed((2**14,))), jax.random.key(0), optax.adam(0.01)
    transforms = {name: partial(getattr(hmt, name), wavelet="db2", levels=7) for name in ("dwt", "swt")}
    coeffs, undecimated = transforms["dwt"](x), transforms["swt"](x)
    params, log_transitions = hmt.init(coeffs), np.log(np.full((6, 2, 2), 0.5, np.float32))
    evidence = [jnp.stack([level[0], -level[0]], -1) for level in coeffs.details]

    def make_model_case(function: Callable[..., Any], has_gradient: bool = True) -> Case:
        return Case(lambda pair: function(*pair), (params, coeffs), has_gradient)

    def make_evidence_case(function: Callable[..., Any], has_gradient: bool = True) -> Case:
        return Case(partial(function, log_transitions[0, 0], log_transitions, ndim=1), evidence, has_gradient)

    _print_table(
        "2^14 samples, 7 levels",
        x.size,
        {name: Case(function, x) for name, function in transforms.items()}
        | {
            "idwt": Case(hmt.idwt, coeffs),
            "iswt": Case(hmt.iswt, undecimated),
            "estimate_noise": Case(hmt.estimate_noise, x, False),
            "init": Case(hmt.init, coeffs, False),
            "log_likelihood": make_model_case(hmt.log_likelihood),
            "posterior": make_model_case(hmt.posterior),
            "state_probabilities": make_model_case(hmt.state_probabilities, False),
            "predict": make_model_case(hmt.predict, False),
            "viterbi": make_model_case(hmt.viterbi, False),
            "sample": make_model_case(partial(hmt.sample, key), False),
            "shrink": make_model_case(partial(hmt.shrink, sigma=1.0)),
            "em_step": make_model_case(hmt.em_step),
            "fit, 10 steps": make_model_case(partial(hmt.fit, max_steps=10, tol=0), False),
            "fit_gradient, 10 steps": make_model_case(
                partial(hmt.fit_gradient, optimizer=adam, max_steps=10), False
            ),
            "bic": make_model_case(hmt.bic, False),
            "kl_bound": make_model_case(partial(hmt.kl_bound, params), False),
            "tree_posterior": make_evidence_case(hmt.inference.tree_posterior, False),
            "chain_posterior": Case(
                partial(hmt.inference.chain_posterior, log_transitions[0, 0], log_transitions[0]),
                jnp.concatenate(evidence),
                False,
            ),
        },
    )


def benchmark_task_functions() -> None:
    labels = np.arange(64) % 2
    x = jnp.asarray(generate_heavy_tailed((64, 256)) * np.float32(1 + labels[:, None]))
    classifier, segmenter = hmt.fit_classifier(x, labels), hmt.fit_segmenter(x, labels)
    detector, features = hmt.fit_detector(x), hmt.fit_features(x)
    _print_table(
        "64 signals of 256",
        x.size,
        {
            "denoise": Case(partial(hmt.denoise, ndim=1), x),
            "fit_classifier": Case(partial(hmt.fit_classifier, labels=labels), x, False),
            "class_log_probabilities": Case(partial(hmt.class_log_probabilities, classifier), x),
            "fit_detector": Case(hmt.fit_detector, x, False),
            "detection_scores": Case(partial(hmt.detection_scores, detector), x, False),
            "anomaly_map": Case(partial(hmt.anomaly_map, detector), x, False),
            "fit_features": Case(hmt.fit_features, x, False),
            "extract_features": Case(partial(hmt.extract_features, features), x, False),
            "fit_segmenter": Case(partial(hmt.fit_segmenter, labels=labels), x, False),
            "segment_log_probabilities": Case(partial(hmt.segment_log_probabilities, segmenter), x, False),
        },
    )


def _print_table(title: str, sample_count: int, cases: dict[str, Case]) -> None:
    print_header(f"{title}: warm ns per sample (first call, s)", "Plain", "jit", "jit(vmap)", "jit(grad)")
    for name, (function, data, has_gradient) in cases.items():
        batch = jax.tree.map(lambda leaf: jax.device_put(np.stack([leaf] * BATCH_SIZE)), data)
        cells = [
            _measure_call(partial(function, data), sample_count),
            _measure_call(partial(jax.jit(function), data), sample_count),
            _measure_call(partial(jax.jit(jax.vmap(function)), batch), BATCH_SIZE * sample_count),
            _measure_call(
                partial(jax.jit(jax.grad(partial(_sum_squared_outputs, function))), data), sample_count
            )
            if has_gradient
            else "",
        ]
        print_row(f"`{name}`".replace(", 10 steps`", "`, 10 steps"), *cells)


def _sum_squared_outputs(function: Callable[[Any], Any], data: Any) -> jax.Array:
    """Reduce the outputs to a scalar. A plain sum has a constant derivative, which lets XLA skip work."""
    return jnp.stack([jnp.square(leaf).sum() for leaf in jax.tree.leaves(function(data))]).sum()


def _measure_call(call: Callable[[], Any], sample_count: int) -> str:
    jax.clear_caches()
    start = time.perf_counter()
    jax.block_until_ready(call())
    first_seconds = time.perf_counter() - start
    warm_ns = time_interleaved(call, round_count=5)[0] / sample_count * 1e9
    return f"{float(f'{warm_ns:.3g}'):g} ({first_seconds:.1f})"
