"""Prints the benchmark's tables. Run it on an otherwise idle machine."""

import argparse
import os
from functools import partial
from pathlib import Path

import jax

from experiments.benchmark import (
    command,
    convergence,
    denoising,
    em_pass,
    functions,
    latency,
    model_variants,
    streaming,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "sections", nargs="*", help="by default, all but functions, tasks and memory, which are slow"
)
parser.add_argument(
    "--pictures", dest="image_directory", type=Path, help="a directory of greyscale PNG files, such as Set12"
)
parser.add_argument("--dynamax-python", help="the interpreter of an environment that has dynamax")
arguments = parser.parse_args()

sections = {
    "passes": em_pass.compare_with_c,
    "convergence": partial(convergence.count_passes, arguments.image_directory),
    "streaming": streaming.benchmark_streaming,
    "functions": functions.benchmark_model_functions,
    "tasks": functions.benchmark_task_functions,
    "growth": em_pass.benchmark_scaling,
    "memory": em_pass.benchmark_memory,
    "chains": partial(model_variants.benchmark_chains, arguments.dynamax_python),
    "questions": model_variants.benchmark_queries,
    "tyings": model_variants.benchmark_tyings,
    "states": model_variants.benchmark_state_counts,
    "first-calls": latency.benchmark_first_calls,
    "transforms": latency.benchmark_transforms,
    "network": denoising.compare_with_network,
    "denoising": denoising.compare_with_peers,
    "large-inputs": denoising.benchmark_large_inputs,
    "command": command.benchmark_startup,
    "long-recording": command.benchmark_long_recording,
}
if unknown := set(arguments.sections) - set(sections):
    parser.error(f"unknown section {', '.join(unknown)}; choose from {', '.join(sections)}")
print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {os.cpu_count()} host cores")
for name in arguments.sections or [name for name in sections if name not in ("functions", "tasks", "memory")]:
    sections[name]()
