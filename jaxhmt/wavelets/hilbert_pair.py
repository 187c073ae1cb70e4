"""The design of the dual tree's filters, by Selesnick's common-factor method (2002).

Two orthonormal wavelets are a Hilbert pair if one scaling filter is the other delayed by half a sample. The
filters are `F(z) D(z)` and `F(z) D(1/z)`, where `D(1/z) / D(z)` is an all-pass filter with that delay, and
the common factor `F` makes both orthonormal.
"""

from functools import cache
from itertools import product
from math import comb

import numpy as np

from jaxhmt.wavelets.filters import FilterBank, as_filter_bank

VANISHING_MOMENT_COUNT, ALL_PASS_DEGREE = 8, 3  # 22 taps; with fewer, shifts change the energy more


@cache
def design_hilbert_pair() -> tuple[FilterBank, FilterBank]:
    """The filter banks of the real and of the imaginary tree."""
    steps = np.arange(ALL_PASS_DEGREE)  # Thiran's maximally flat all-pass filter
    ratios = (ALL_PASS_DEGREE - steps) * (ALL_PASS_DEGREE - steps - 0.5) / ((steps + 1) * (steps + 1.5))
    delay = np.cumprod([1, *ratios])
    binomial = [comb(VANISHING_MOMENT_COUNT, k) for k in range(VANISHING_MOMENT_COUNT + 1)]
    known = np.convolve(binomial, delay), np.convolve(binomial, delay[::-1])
    pairs = [[np.convolve(factor, part) for part in known] for factor in _list_remaining_factors(known[0])]

    def measure_spread(pair: list[np.ndarray]) -> float:
        """About the centre, so that a node lies above its children."""
        energy = np.square(pair).sum(0)
        return np.average(np.linspace(-1, 1, len(energy)) ** 2, weights=energy).round(9)

    real, imaginary = min(pairs, key=lambda pair: (measure_spread(pair), abs(pair[0][0] / pair[0].sum())))
    return as_filter_bank(real), as_filter_bank(imaginary)


def _list_remaining_factors(known: np.ndarray) -> list[np.ndarray]:
    """All the shortest real filters whose convolution with `known` is orthogonal to its own even shifts."""
    correlation, size = np.correlate(known, known, "full"), 2 * len(known) - 3
    matrix = np.array([np.convolve(correlation, impulse)[1::2] for impulse in np.eye(size)]).T
    roots = np.roots(np.linalg.solve(matrix, np.eye(size)[size // 2]))
    # Each root has a reciprocal twin. A factor takes one of the two, with its conjugate.
    inner = sorted((root for root in roots if abs(root) < 1 and root.imag >= 0), key=abs)
    groups = [np.array([root, root.conjugate()] if root.imag else [root]) for root in inner]
    return [np.poly(np.concatenate(choice)).real for choice in product(*((g, 1 / g) for g in groups))]
