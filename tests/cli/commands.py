"""Sample data for the tests of the commands, and the outcome of running one."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import jaxhmt as hmt
from jaxhmt.cli import segments
from tests import cases

SIGNAL = np.repeat([0.0, 9, 2, 7], 256)
NOISY = SIGNAL + cases.randn(1024)


class Outcome(NamedTuple):
    exit_code: int
    results: list[dict[str, Any]]
    errors: str
    skipped: list[str]
    stderr: str


def replace_denoiser(monkeypatch, compute_mean):
    """Replaces the denoiser, which would compile. The noise is the given model, or 1."""

    def compute_posterior(x, needs_noise, needs_std, **options):
        noise = options.get("noise")
        if not isinstance(noise, hmt.NoiseModel):
            shape = (
                x.shape if options["channel_axis"] is None else np.moveaxis(x, -1, -options["ndim"] - 1).shape
            )
            noise = hmt.NoiseModel(np.ones(shape[: -options["ndim"]]))
        return SimpleNamespace(mean=compute_mean(x, **options), std=np.ones(x.shape), noise=noise)

    monkeypatch.setattr(hmt, "denoise", compute_mean)
    monkeypatch.setattr(segments, "run_denoising", compute_posterior)


def save_table(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")
