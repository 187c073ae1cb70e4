"""The boundary for class labels: from the user's values to class indices, and back."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxhmt._utils import validation
from jaxhmt._utils.arrays import get_array_namespace

type ClassIndices = Int[Array | np.ndarray, " examples"]


class Classes(NamedTuple):
    """The distinct labels in sorted order, and the NumPy dtype that they were given in."""

    names: tuple[Any, ...]
    dtype: str


def fit_classes(labels: Any, example_count: int, num_classes: int | None) -> tuple[Classes, ClassIndices]:
    """The classes of the training labels, and each example's class index."""
    if num_classes is None and validation.is_traced(labels):
        raise ValueError("traced labels must be 0 to K - 1, with their count given as num_classes=K")
    labels = _check_labels(labels, example_count)
    if num_classes is None:
        names = np.array(np.unique(labels).tolist()).tolist()
        if len(names) < 2:
            raise ValueError(
                f"labels hold only one class, {names[0]!r}, but at least two are needed; to learn from normal"
                " examples alone, use fit_detector"
            )
    else:
        names = range(validation.require_count("num_classes", num_classes, 2))
        if labels.dtype.kind not in "iu":
            raise ValueError(f"with num_classes, labels must be integers from 0, not {labels.dtype}")
    # NumPy cannot parse the `str` of a StringDType.
    classes = Classes(tuple(names), "T" if labels.dtype.kind == "T" else labels.dtype.str)
    return classes, encode_labels(classes, labels, example_count)


def encode_labels(classes: Classes, labels: Any, example_count: int) -> ClassIndices:
    """Each label's index in `classes`. An unknown label is refused, or gets -1 if it is traced."""
    labels = _check_labels(labels, example_count)
    if validation.is_traced(labels):
        matches = labels[:, None] == _get_integer_labels(classes)[None]
        return jnp.where(matches.any(1), matches.argmax(1), -1).astype(jnp.int32)
    indices = {name: index for index, name in enumerate(classes.names)}
    try:
        return np.array([indices[label] for label in labels.tolist()], np.int32)
    except KeyError as error:
        raise ValueError(f"labels hold {error}, which is not among the classes {classes.names}") from None


def decode_labels(classes: Classes, scores: Float[Array, "*batch classes"]) -> Array | np.ndarray:
    """The label with the highest score: a NumPy array of the labels' dtype, unless `scores` is traced."""
    if validation.is_traced(scores):
        labels = _get_integer_labels(classes)[scores.argmax(-1)]
        return jnp.where(jnp.isnan(scores).any(-1), min(0, *classes.names) - 1, labels)
    values = np.asarray(scores)
    if np.isnan(values).any():
        raise ValueError("the model gives NaN: it was fitted under jit or vmap to invalid samples or labels")
    return np.array(classes.names, classes.dtype)[values.argmax(-1)]


def get_max_class_size(indices: ClassIndices) -> int:
    """A static upper bound on the number of examples in one class."""
    return len(indices) if validation.is_traced(indices) else int(np.bincount(np.asarray(indices)).max())


def _get_integer_labels(classes: Classes) -> Int[Array, " classes"]:
    if any(isinstance(name, str) or abs(name) >= np.iinfo(np.int32).max for name in classes.names):
        raise ValueError(
            f"labels such as {classes.names[-1]!r} cannot be traced. Under jit or vmap, take the argmax of"
            " the log-probabilities, and look it up in .classes.names"
        )
    return jnp.asarray(classes.names, jnp.int32)


def _check_labels(labels: Any, example_count: int) -> Array | np.ndarray:
    array = get_array_namespace(labels).asarray(labels)
    if array.shape != (example_count,):
        raise ValueError(
            f"labels has shape {array.shape}, but needs one label for each of the {example_count} examples"
            " along the data's first axis. If the data are a single example x, use x[None]"
        )
    values = [] if validation.is_traced(array) else np.asarray(labels, object).tolist()
    if not (all(map(_is_integer, values)) or all(isinstance(value, str) for value in values)):
        raise ValueError("labels must be all integers or all strings, with none missing, NaN or fractional")
    return array


def _is_integer(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating | np.bool_) and float(value).is_integer()
