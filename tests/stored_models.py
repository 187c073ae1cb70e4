"""One small model of each storable type, and the query whose output is stored beside it.

`python -m tests.stored_models DIRECTORY` writes the fixtures of a format version. Run it once, with the
release that introduces the version, and never regenerate them.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxhmt as hmt

EXAMPLE_COUNT = 12


class StoredModel(NamedTuple):
    fit: Callable
    query: Callable
    channel_count: int = 0


def generate_examples(channel_count):
    """Signals of 64 samples in two alternating classes: white noise, and its cumulative sum."""
    noise = np.random.default_rng(0).normal(size=(EXAMPLE_COUNT, 64, max(channel_count, 1)))
    noise[1::2] = noise[1::2].cumsum(1)
    return np.float32(noise if channel_count else noise[..., 0])


def transform(x):
    if x.ndim == 2:
        return hmt.dwt(x, "db2", 2, ndim=1)
    channels = hmt.dwt(np.moveaxis(x, -1, 0), "db2", 2, ndim=1)
    return hmt.Pyramid([np.moveaxis(level, 0, -1) for level in channels.details], ndim=1, features=2)


def fit_params(x, **options):
    coeffs = transform(x)
    return hmt.fit(hmt.init(coeffs, **options), coeffs, max_steps=3).params


def compute_log_likelihood(params, x):
    return hmt.log_likelihood(params, transform(x))


def compute_detector_outputs(detector, x):
    scores = hmt.detection_scores(detector, x)
    return np.column_stack([scores, hmt.detect(detector, x, 0.2), hmt.anomaly_map(detector, x)])


LABELS = ["white", "brown"] * (EXAMPLE_COUNT // 2)
MODELS = {
    "gaussian": StoredModel(partial(fit_params, means=True, scaling="parent"), compute_log_likelihood),
    "student_t": StoredModel(
        partial(fit_params, emission="student_t", model="chain"), compute_log_likelihood
    ),
    "vector_gaussian": StoredModel(fit_params, compute_log_likelihood, 2),
    "label_tying": StoredModel(partial(fit_params, tying=[np.arange(16) % 2, 2]), compute_log_likelihood),
    "classifier": StoredModel(
        partial(hmt.fit_classifier, labels=LABELS, levels=2), hmt.class_log_probabilities
    ),
    "features": StoredModel(hmt.fit_features, lambda model, x: hmt.extract_features(model, x)[:2]),
    "anomaly_detector": StoredModel(
        partial(hmt.fit_detector, channel_axis=-1, levels=2), compute_detector_outputs, 2
    ),
    "signal_detector": StoredModel(
        lambda x: hmt.fit_detector(x[::2], x[1::2], levels=2), compute_detector_outputs
    ),
    "segmenter": StoredModel(partial(hmt.fit_segmenter, labels=LABELS), hmt.segment_log_probabilities),
    "prior": StoredModel(
        lambda x: hmt.train_prior(x, jax.random.key(0), steps=20, stages=1, states=2),
        lambda prior, x: hmt.denoise(x[1], 1.0, prior=prior),
    ),
}


def write_fixtures(directory):
    arrays = {}
    for name, stored in MODELS.items():
        x = generate_examples(stored.channel_count)
        model = stored.fit(x)
        hmt.save(directory / f"{name}.npz", model, notes={"name": name})
        arrays |= {f"{name}.input": x, f"{name}.output": np.asarray(stored.query(model, x))}
    np.savez_compressed(directory / "expected.npz", **arrays)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
