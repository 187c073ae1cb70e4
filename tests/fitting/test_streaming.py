from dataclasses import replace
from itertools import cycle, islice

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

pytestmark = cases.x64

COEFFS = cases.make_pyramid(levels=2, batch=(40,))
BATCHES = [cases.get_member(COEFFS, slice(start, start + 8)) for start in range(0, 40, 8)]


def compute_log_likelihood(params):
    return reference.solve_by_recursion(reference.Model(params, COEFFS).forest).log_likelihood.sum()


def test_uneven_batches_equal_full_batch_em_and_resume_from_a_file(tmp_path):
    batches, params, history = (
        [*BATCHES[:3], cases.get_member(COEFFS, slice(24, None))],
        cases.make_tree_params(2),
        [],
    )
    for _ in range(4):
        reference_model = reference.Model(params, COEFFS)
        solution = reference.solve_by_recursion(reference_model.forest)
        history.append(solution.log_likelihood.sum())
        params = hmt.tree_params(*reference_model.compute_em_update(solution))
    options = {"max_steps": 2, "tol": 0, "accelerate": False}
    first = hmt.fit_stream(cases.make_tree_params(2), batches, **options)
    hmt.save(tmp_path / "model.npz", first.params)
    second = hmt.fit_stream(hmt.load(tmp_path / "model.npz"), lambda: iter(batches), **options)
    assert (second.steps, second.status) == (2, hmt.Status.OUT_OF_STEPS)
    assert_close((second.params, np.append(first.history, second.history)), (params, np.array(history)))


def test_accelerated_fit_stream_equals_fit_with_the_same_options():
    start, reports = cases.make_tree_params(2), []
    options = {
        "tol": 1e-5,
        "noise_variance": 0.5,
        "regularizer": hmt.ConjugatePrior(start),
        "frozen": "initial",
    }
    result = hmt.fit_stream(start, BATCHES, progress=lambda *report: reports.append(report), **options)
    assert result.status == hmt.Status.CONVERGED
    assert_close(result, hmt.fit(start, COEFFS, **options), 1e-8)
    assert reports == list(enumerate(result.history[: result.steps].tolist(), start=1))


def test_online_step_interpolates_batch_and_prior_statistics():
    params, step_size = cases.make_tree_params(2), 4**-0.6
    reference_model = reference.Model(params, BATCHES[0])
    prior_forest = reference_model.forest._replace(log_evidence=0 * reference_model.forest.log_evidence)
    posterior, prior, levels = (
        reference.solve_by_recursion(reference_model.forest),
        reference.solve_by_recursion(prior_forest),
        np.eye(2)[reference_model.rows],
    )
    pairs = np.einsum("bnkm,nl->lkm", step_size * posterior.pairs + (1 - step_size) * prior.pairs, levels)[1:]
    batch_counts, prior_counts = (np.einsum("bnm,nl->lm", each.states, levels) for each in (posterior, prior))
    energy = np.einsum("bnm,bn,nl->lm", posterior.states, reference_model.values**2, levels)
    counts = step_size * batch_counts + (1 - step_size) * prior_counts
    result = hmt.fit_online(params, iter(BATCHES[:1]), steps_done=2)
    assert (result.steps, result.status) == (3, hmt.Status.OUT_OF_STEPS)
    assert_close(result.history, posterior.log_likelihood.sum()[None])
    variances = (step_size * energy + (1 - step_size) * prior_counts * params.emission.variances) / counts
    assert_close(
        result.params, (counts[0] / counts[0].sum(), pairs / pairs.sum(-1, keepdims=True), variances)
    )


def test_online_em_approaches_the_optimum_and_resumes_from_steps_done(tmp_path):
    start, stream = cases.make_tree_params(2), cycle(BATCHES)
    uninterrupted = hmt.fit_online(start, islice(stream, 400))
    best = hmt.fit(start, COEFFS).history[-1]
    assert best - compute_log_likelihood(uninterrupted.params) < 0.1 * (best - compute_log_likelihood(start))
    first = hmt.fit_online(start, islice(stream, 150))
    hmt.save(tmp_path / "model.npz", first.params)
    second = hmt.fit_online(hmt.load(tmp_path / "model.npz"), islice(stream, 250), steps_done=first.steps)
    assert_close(
        (second.params, second.steps, second.history),
        (uninterrupted.params, 400, uninterrupted.history[150:]),
        1e-8,
    )


@pytest.mark.parametrize("fit", [hmt.fit_stream, hmt.fit_online])
def test_invalid_streams_are_rejected(fit):
    nan_batch = replace(BATCHES[1], details=[np.full_like(level, np.nan) for level in BATCHES[1].details])
    for batches, message in (
        ([], "batches is empty"),
        (COEFFS, "iterable of Pyramids"),
        ([BATCHES[0], np.ones(8)], "a batch must be one Pyramid"),
        ([BATCHES[0], cases.make_pyramid()], "levels=2, but a batch has levels=3"),
        ([BATCHES[0], cases.make_pyramid(levels=2, dtype=np.float32)], "one type"),
        ([BATCHES[0], nan_batch, BATCHES[2]], "must be finite"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(cases.make_tree_params(2), batches)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(fit)(cases.make_tree_params(2), BATCHES)
    assert (
        fit(replace(cases.make_tree_params(2), initial=np.full(2, np.nan)), BATCHES).status
        == hmt.Status.NOT_FINITE
    )


def test_exhausted_or_changing_stream_is_rejected():
    iterator, sizes = iter(BATCHES), iter([5, 4])
    for batches, message in (
        (iter(BATCHES), "one step would use up"),
        (lambda: iterator, "empty in a later pass"),
        (lambda: BATCHES[: next(sizes)], "240 coefficients and then 192"),
    ):
        with pytest.raises(ValueError, match=message):
            hmt.fit_stream(cases.make_tree_params(2), batches)
    with pytest.raises(ValueError, match="decay must be"):
        hmt.fit_online(cases.make_tree_params(2), BATCHES, decay=2)
