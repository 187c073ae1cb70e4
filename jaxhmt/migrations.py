"""Conversions of a saved model's nodes and arrays from each older format version to the next."""

from typing import Any

import numpy as np


def migrate_model(version: int, root: Any, arrays: dict[str, np.ndarray]) -> None:
    """Bring `root` and `arrays`, which `storage` describes, to the current version in place."""
    if version < 2 and root["type"] == "Prior":
        _add_context_and_guide(root["fields"], arrays)
    if version < 3 and root["type"] == "Prior":
        _add_pooling(root["fields"], arrays)


def _add_context_and_guide(prior: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """A prior of version 1 has one context feature that is always zero, no guide, and no limit."""
    _, depth, state_count, filter_count = _get_field(prior, arrays, "tails").shape
    shapes_and_values = {
        "response_limits": ((), 1e30),
        "context_inputs": ((filter_count, 1), 0),
        "context_offsets": ((1,), 0),
        "context_kernels": ((3 ** prior["ndim"], 1), 0),
        "context_evidence": ((state_count, 1), 0),
        "context_gains": ((1, filter_count), 0),
        "context_errors": ((1,), 0),
        "guide_context": ((1, 1), 0),
        "guide_weights": ((filter_count,), 0),
        "guide_gains": ((filter_count,), 0),
        "guide_thresholds": ((), 1),
        "gain_errors": ((filter_count,), 0),
    }
    _add_fields(prior, arrays, shapes_and_values)
    prior["margin"] = (prior["width"] + 2) * 2**depth // 4


def _add_pooling(prior: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """In a prior of version 2, only the guide relates the channels."""
    shape = _get_field(prior, arrays, "guide_context").shape[2:]
    _add_fields(prior, arrays, {"pooled_context": (shape, 0), "pooled_evidence": ((), 0)})


def _get_field(prior: dict[str, Any], arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    return arrays[prior["stages"]["fields"][name]["array"]]


def _add_fields(
    prior: dict[str, Any], arrays: dict[str, np.ndarray], shapes_and_values: dict[str, tuple[tuple, float]]
) -> None:
    stages_and_levels = _get_field(prior, arrays, "tails").shape[:2]
    for name, (shape, value) in shapes_and_values.items():
        prior["stages"]["fields"][name] = {"array": f"model.stages.{name}"}
        arrays[f"model.stages.{name}"] = np.full((*stages_and_levels, *shape), value, np.float32)
