"""The entry point: from arguments to a command, and from its outcome to an exit code."""

import atexit
import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from jaxhmt.cli import termination
from jaxhmt.cli.options import build_parser
lazy from jaxhmt.cli import cache, deconvolution, denoising, fitting, inspecting, labelling, sampling
lazy from jaxhmt.cli.report import Report

EXIT_FAILURE = 1


def console() -> int:
    """`main` in a process of its own, where it may handle signals and configure JAX globally."""
    termination.install_signal_handlers()
    try:
        arguments = build_parser().parse_args()
        atexit.register(gc.freeze)  # collecting JAX's garbage at exit would take a third of a second
        if arguments.command != "inspect":  # which compiles nothing
            cache.configure_cache()
        return _run_command(arguments)
    except ModuleNotFoundError as error:
        print(
            f"jaxhmt: {error.name} is missing; in the project's directory, run: pip install '.[cli]'",
            file=sys.stderr,
        )
        return EXIT_FAILURE
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILURE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if every file succeeded and 1 if not; a usage error exits with 2."""
    return _run_command(build_parser().parse_args(argv))


def _run_command(arguments: Namespace) -> int:
    commands = {
        "denoise": denoising.run_denoise,
        "deconvolve": deconvolution.run_deconvolve,
        "fit": fitting.run_fit,
        "classify": labelling.run_classify,
        "segment": labelling.run_segment,
        "sample": sampling.run_sample,
        "inspect": inspecting.run_inspect,
    }
    with Report(as_json=arguments.json, quiet=arguments.quiet) as report, report.catch_errors(None):
        commands[arguments.command](arguments, report)
    return EXIT_FAILURE if report.errors else 0
