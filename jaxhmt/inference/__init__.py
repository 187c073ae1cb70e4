"""Sweeps over trees and chains: per-state log-likelihoods in, posteriors out.

Nothing here knows of wavelets or Gaussians, so any emission can sit on the graphs.
"""

from jaxhmt.inference.api import (
    chain_log_likelihood,
    chain_posterior,
    chain_sample,
    chain_viterbi,
    tree_log_likelihood,
    tree_posterior,
    tree_sample,
    tree_viterbi,
)
from jaxhmt.inference.queries import Path, Posterior

__all__ = [
    "Path",
    "Posterior",
    "chain_log_likelihood",
    "chain_posterior",
    "chain_sample",
    "chain_viterbi",
    "tree_log_likelihood",
    "tree_posterior",
    "tree_sample",
    "tree_viterbi",
]
