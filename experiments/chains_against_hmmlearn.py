"""Checks the chain model against hmmlearn, level by level, in float64."""

import jax
import numpy as np
from hmmlearn.hmm import GaussianHMM

import jaxhmt as hmt
from experiments.signals import generate_noisy_copies, load_test_signal


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    coeffs = hmt.dwt(generate_noisy_copies(load_test_signal("Bumps", 8192), 1, 1)[0].astype(float), "db2", 6)
    params = hmt.fit(hmt.init(coeffs, model="chain", states=3, means=True), coeffs, max_steps=10).params
    posterior, path = hmt.posterior(params, coeffs), hmt.viterbi(params, coeffs)

    peer_log_likelihood, max_posterior_error, state_mismatch_count = 0.0, 0.0, 0
    for level, details in enumerate(coeffs.details):
        peer = GaussianHMM(3, covariance_type="diag")
        peer.startprob_, peer.transmat_ = (
            np.asarray(params.initial[level, 0]),
            np.asarray(params.transitions[level, 0]),
        )
        peer.means_, peer.covars_ = (
            np.asarray(params.emission.means[level]).T,
            np.asarray(params.emission.variances[level]).T,
        )
        sequence = np.asarray(details).T
        score, states = peer.score_samples(sequence)
        peer_log_likelihood += score
        posterior_error = abs(states - np.asarray(posterior.states[level][0])).max()
        max_posterior_error = max(max_posterior_error, posterior_error)
        state_mismatch_count += (peer.predict(sequence) != np.asarray(path.states[level][0])).sum()
    relative_error = abs(peer_log_likelihood / float(posterior.log_likelihood) - 1)
    print(
        f"Differences: log-likelihood {relative_error:.1e} (relative), "
        f"posteriors {max_posterior_error:.1e}, Viterbi states {state_mismatch_count}"
    )
    if relative_error > 1e-10 or max_posterior_error > 1e-10 or state_mismatch_count:
        raise SystemExit("The chain model differs from hmmlearn by more than 1e-10, or in a Viterbi state")


if __name__ == "__main__":
    main()
