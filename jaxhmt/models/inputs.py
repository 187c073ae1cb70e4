"""The boundary of every function of a model and coefficients: above it arguments are checked on the host, and
below it they are JAX arrays with one static `SweepConfig`."""

from typing import NamedTuple

from jaxhmt._utils import validation, xla
from jaxhmt.inference import semirings
from jaxhmt.inference.graph import Semiring
from jaxhmt.inference.semirings import SemiringChoice
from jaxhmt.models.layout import Layout, build_layout
from jaxhmt.models.params import Params, Structure, check_compatible
from jaxhmt.models.partitioning import PartitionCounts, count_device_partitions
from jaxhmt.wavelets.pyramid import Pyramid


class SweepConfig(NamedTuple):
    """How a sweep is compiled. None of it changes the result beyond rounding.

    Attributes:
        semiring: None where the probabilities are traced, so that the choice is made at run time.
    """

    semiring: Semiring | None
    unrolled_octaves: int = xla.DEFAULT_UNROLLED_OCTAVES
    partition_counts: PartitionCounts = ()

    def build_layout(self, params: Params, coeffs: Pyramid, is_prior: bool = False) -> Layout:
        return build_layout(params.structure, params.labels, coeffs, self.unrolled_octaves, is_prior=is_prior)

    def resolve_semiring(self, params: Params) -> SemiringChoice:
        return semirings.resolve_sum_product(self.semiring, params.probabilities)


def validate_inputs(
    params: Params, coeffs: Pyramid, pass_count: int = 1
) -> tuple[Params, Pyramid, SweepConfig]:
    """Checked arguments, and the configuration for `pass_count` sweeps over them."""
    params, coeffs = check_compatible(params, coeffs)
    require_finite_data(params.structure, coeffs)
    return params, coeffs, configure_sweep(params, coeffs, pass_count)


def configure_sweep(params: Params, coeffs: Pyramid, pass_count: int = 1) -> SweepConfig:
    """The configuration for checked arguments. The values of `coeffs` are not read."""
    size = sum(level.size for level in coeffs.details)
    if is_traced := validation.is_traced((params, coeffs)):
        size *= xla.count_vmap_members((params.initial, params.emission, coeffs.details[0]))
    return SweepConfig(
        semirings.select_sum_product(params.probabilities, params.initial.dtype),
        xla.choose_unrolled_octaves(size, pass_count, is_traced),
        count_device_partitions(params.structure, coeffs),
    )


def require_finite_data(structure: Structure, coeffs: Pyramid) -> None:
    """Refuse concrete NaN and infinity in the unmasked coefficients that the model describes."""
    for level, values in enumerate(coeffs.details):
        is_observed = True if coeffs.mask is None else coeffs.mask[level]
        if coeffs.mask is not None and coeffs.features is not None:
            is_observed = coeffs.mask[level][..., None]
        validation.require_finite(f"coeffs.details[{level}]", values, is_observed)
    if structure.scaling is not None:
        validation.require_finite("coeffs.approx", coeffs.approx)


def require_decimated(function_name: str, coeffs: Pyramid) -> None:
    """Refuse `swt` coefficients, whose shifts share no one set of states."""
    if not coeffs.decimated:
        raise ValueError(
            f"{function_name} needs decimated coefficients, since each shift has states of its own; use dwt"
        )
