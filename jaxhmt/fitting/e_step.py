"""The E step over a whole data set, on one device or several."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax

from jaxhmt.inference import semirings
from jaxhmt.models import partitioning
from jaxhmt.models.data_scale import DataScale, measure_scale
from jaxhmt.models.inputs import SweepConfig
from jaxhmt.models.layout import Layout
from jaxhmt.models.params import Params
from jaxhmt.models.partitioning import Weights
from jaxhmt.models.statistics import Statistics, compute_statistics
from jaxhmt.wavelets.pyramid import Pyramid


class EStep:
    """A data set laid out once for any number of passes. It is valid within one trace.

    The semiring is chosen for the starting `params`; the floors keep later probabilities in its range.
    """

    def __init__(self, params: Params, coeffs: Pyramid, weights: Weights, config: SweepConfig) -> None:
        def lay_out(coeffs: Pyramid, weights: Weights) -> tuple[Layout, Weights]:
            coeffs, weights = partitioning.move_trees_to_batch(params.structure, coeffs, weights)
            return config.build_layout(params, coeffs), weights

        self._choice = config.resolve_semiring(params)
        self._is_partitioned = prod(config.partition_counts) > 1
        if self._is_partitioned:
            self._data = jax.vmap(lay_out)(*partitioning.partition(coeffs, weights, config.partition_counts))
        else:
            self._data = lay_out(coeffs, weights)

    def compute_statistics(self, params: Params) -> Statistics:
        """One pass at `params`."""
        return semirings.dispatch(
            self._choice, lambda semiring: self._sum_over_partitions(compute_statistics, params, semiring)
        )

    def measure_scale(self) -> DataScale:
        return self._sum_over_partitions(measure_scale)

    def _sum_over_partitions[Sums](self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        layout, weights = self._data
        if not self._is_partitioned:
            return function(layout, *arguments, weights)
        sums = jax.vmap(lambda layout, weights: function(layout, *arguments, weights))(layout, weights)
        return jax.tree.map(lambda leaf: leaf.sum(0), sums)
