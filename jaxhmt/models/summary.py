"""How parameters print: their kind, and a short table where each level has one row."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxhmt._utils import validation
from jaxhmt.models.emissions.family import get_fields

MAX_ROWS = 24


def format_params(params: Any) -> str:
    """The text of a `Params`."""
    structure, leaves = params.structure, jax.tree.leaves(params)
    attributes = [structure.model, f"{structure.levels} levels", f"tying={structure.tying!r}"]
    attributes += [
        f"{name}={value!r}"
        for name in ("ndim", "bands", "classes", "features", "scaling")
        if (value := getattr(structure, name)) is not None
    ]
    title = f"Params({', '.join(attributes)}, {type(params.emission).__name__})"
    # JAX also prints parameters that are traced, stacked by vmap, or have leaves that are not arrays.
    if (
        not leaves
        or validation.is_traced(leaves)
        or not all(isinstance(v, jax.Array | np.ndarray) for v in leaves)
    ):
        return title
    try:
        columns = _format_columns(params) if structure.tying == "scale" else None
    except (ValueError, IndexError, AttributeError):
        columns = None
    if columns is None:
        return f"{title} with transitions of shape {np.shape(params.transitions)}"
    widths = [max(map(len, column)) for column in columns]
    lines = (
        "  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in zip(*columns, strict=True)
    )
    return "\n".join([title, *lines])


def _format_columns(params: Any) -> list[list[str]]:
    """Each column, with its heading first. Shapes that are not one model's raise an error."""
    rows = params.structure.row_shape
    levels, states = rows[0], params.state_count
    bands = rows[1] if len(rows) > 1 else 1
    shown_bands = bands if levels * bands <= MAX_ROWS else 1

    def format_column(
        heading: str, values: Float[np.ndarray, "..."], spec: str, depth: int = levels
    ) -> list[str]:
        table = np.asarray(values, float).reshape(depth, bands, states)[:, :shown_bands].reshape(-1, states)
        cells = [[format(value, spec) for value in row] for row in table]
        width = max((len(cell) for row in cells for cell in row), default=0)
        lines = [" ".join(cell.rjust(width) for cell in row) for row in cells]
        return [heading, *[""] * ((levels - depth) * shown_bands), *lines]

    columns = [["level", *(str(level) for level in range(levels) for _ in range(shown_bands))]]
    if bands > 1:
        columns.append(["band", *map(str, list(range(shown_bands)) * levels)])
    for name, values in get_fields(params.emission).items():
        if np.shape(values) == (*rows, states):
            columns.append(format_column(name, values, ".3g"))
    depth = levels if params.structure.model == "chain" else levels - 1
    diagonal = np.diagonal(np.asarray(params.transitions), axis1=-2, axis2=-1)
    heading = "P(state)" if params.structure.model == "independent" else "P(same as parent)"
    return [*columns, format_column(heading, diagonal, ".2f", depth)]
