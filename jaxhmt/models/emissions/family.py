"""The registry that ties an emission's parameter type to the functions that act on it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NoReturn, Protocol

from jax import Array

type Emission = Any  # an instance of a registered type


class Expect(Protocol):
    """Sums over the nodes that share parameters, weighted by the state's posterior."""

    def __call__(self, values: Array, other: Array | None = None, /) -> Array:
        """The weighted sum of `values`, or of the outer product of two vectors at each node."""
        ...


@dataclass(frozen=True)
class _Unsupported:
    """Stands for a function that a family lacks: it is false, and calling it raises `ValueError`."""

    name: str
    needed_by: str

    def __bool__(self) -> bool:
        return False

    def __call__(self, emission: Emission, *_: Any) -> NoReturn:
        raise ValueError(
            f"{type(emission).__name__} emissions have no {self.name} function, which {self.needed_by} needs"
        )


@dataclass(frozen=True)
class EmissionFamily[E]:
    """The functions of the emission type `E`; `register_emission` describes them."""

    tag: str
    log_density: Callable[[E, Array], Array]
    statistics: Callable[[E, Array, Expect], Any]
    maximize: Callable[[E, Any, frozenset[str]], E]
    draw: Callable[[E, Array, tuple[int, ...]], Array]
    moments: Callable[[E], tuple[Array, Array]]
    divergence: Callable[[E, E], Array]
    pseudo_statistics: Callable[[E, E], Any]
    add_variance: Callable[[E, Array], E]
    estimate: Callable[[E, E, Array], Array]
    floored: Callable[[E, Array], E]
    to_free: Callable[[E], E]
    from_free: Callable[[E], E]


FAMILIES: dict[type, EmissionFamily] = {}


def ignore_floor[E](emission: E, floor: Array) -> E:
    return emission


def register_emission[E](
    kind: type[E],
    *,
    log_density: Callable[[E, Array], Array],
    statistics: Callable[[E, Array, Expect], Any] | None = None,
    maximize: Callable[[E, Any, frozenset[str]], E] | None = None,
    draw: Callable[[E, Array, tuple[int, ...]], Array] | None = None,
    moments: Callable[[E], tuple[Array, Array]] | None = None,
    divergence: Callable[[E, E], Array] | None = None,
    pseudo_statistics: Callable[[E, E], Any] | None = None,
    add_variance: Callable[[E, Array], E] | None = None,
    estimate: Callable[[E, E, Array], Array] | None = None,
    floored: Callable[[E, Array], E] = ignore_floor,
    to_free: Callable[[E], E] = lambda emission: emission,
    from_free: Callable[[E], E] = lambda emission: emission,
    tag: str | None = None,
) -> None:
    """Make `kind`, a NamedTuple or registered dataclass of arrays, usable as `params.emission`.

    Each leaf has shape `(*rows, states, *event)`. The functions get leaves that broadcast against the
    coefficients `w`, so write them elementwise. Padding and masked nodes hold `w = 0` and carry no weight.
    Only `log_density` is required; it is enough for likelihoods, posteriors, Viterbi and `fit_gradient`.
    Start a fit with `init(coeffs, emission=convert)`, where `convert` makes a `kind` from a `Gaussian`.

    Args:
        kind: The parameter type.
        log_density: `(emission, w)`, the log-density at each node.
        statistics: `(emission, w, expect)`, any pytree of `expect(f(w))`; for EM.
        maximize: `(emission, averages, frozen)`, the best parameters given the statistics divided by the
            state's expected count; for EM. The fields named in `frozen` are restored afterwards.
        draw: `(emission, key, shape)`, one coefficient for each node of `shape`; for `sample`.
        moments: `(emission)`, the mean and variance; for `predict`, and to order states after a fit.
        divergence: `(p, q)`, the Kullback-Leibler divergence; for `kl_bound` and regularizers.
        pseudo_statistics: `(emission, centre)`, the mean `statistics` of data drawn from `centre`.
        add_variance: `(emission, amount)`, the emission after adding white Gaussian noise.
        estimate: `(clean, noisy, w)`, the mean of the clean coefficient given the noisy one; for `shrink`.
        floored: `(emission, floor)`, with every variance at least `floor`. Without it no floor applies,
            and in a fit a state can collapse onto repeated values.
        to_free: The parameters as unconstrained numbers in the same fields; by default they already are.
        from_free: The inverse of `to_free`.
        tag: The type's name in model files; by default, that of the class. Keep it when you rename the class.
    """
    FAMILIES[kind] = EmissionFamily(
        tag or kind.__name__,
        log_density,
        statistics or _Unsupported("statistics", "EM (but not fit_gradient)"),
        maximize or _Unsupported("maximize", "EM (but not fit_gradient)"),
        draw or _Unsupported("draw", "sampling"),
        moments or _Unsupported("moments", "prediction"),
        divergence or _Unsupported("divergence", "kl_bound or a regularizer"),
        pseudo_statistics or _Unsupported("pseudo_statistics", "a regularizer or fit_online"),
        add_variance or _Unsupported("add_variance", "noise_variance or shrink"),
        estimate or _Unsupported("estimate", "shrink"),
        floored,
        to_free,
        from_free,
    )


def get_family[E](emission: E) -> EmissionFamily[E]:
    """The functions that were registered for the type of `emission`."""
    if type(emission) not in FAMILIES:
        raise ValueError(f"{type(emission).__name__} is not an emission; see register_emission")
    return FAMILIES[type(emission)]


def get_fields(record: Any) -> dict[str, Any]:
    """The fields of a NamedTuple or a dataclass, by name."""
    names = [field.name for field in fields(record)] if is_dataclass(record) else record._fields
    return {name: getattr(record, name) for name in names}
