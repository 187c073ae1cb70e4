import jax
import numpy as np
import pytest

import jaxhmt as hmt
from jaxhmt.denoising.training import api, crops
from tests.cases import assert_identical, randn
from tests.denoising.cases import add_noise, compute_coverage, compute_mse


def make_steps(seed, length=512):
    return np.repeat(5 * randn(20, length // 16, seed=seed), 16, axis=1)


def test_crops_have_one_channel_count_and_start_with_the_principal_axis():
    source = 50 * randn(40, 40, 1)
    examples = [source, source * np.arange(1, 6).reshape(1, 1, 5) + randn(40, 40, 5, seed=1)]
    sampler = crops.CropSampler(crops.validate_examples(examples, None, -1), np.array([2, 2]), 32)
    batches = {
        batch.shape: batch for batch in (sampler.sample_batch(np.random.default_rng(s), 4) for s in range(9))
    }
    assert set(batches) == {(4, 1, 32, 32), (2, 3, 32, 32)}
    expected_stds = np.array([50 * np.linalg.norm(np.arange(1, 6)), 1, 1]) / 2
    np.testing.assert_allclose(batches[2, 3, 32, 32].std((0, 2, 3)), expected_stds, rtol=0.1)


@pytest.mark.slow
def test_a_trained_prior_denoises_its_signals_after_save_and_load(tmp_path):
    errors = []
    options = {"sigma": 1.0, "steps": 250, "stages": 1, "states": 4}
    prior = hmt.train_prior(
        make_steps(1), jax.random.key(0), progress=lambda _, e: errors.append(e), **options
    )
    assert np.mean(errors[-20:]) < 0.7 * np.mean(errors[:5])
    assert not prior.stages.guide_gains.any()
    hmt.save(tmp_path / "prior.npz", prior)
    posterior = hmt.signal_posterior(
        add_noise(make_steps(2)), 1.0, ndim=1, prior=hmt.load(tmp_path / "prior.npz")
    )
    assert compute_mse(posterior.mean, make_steps(2)) < 0.25
    assert compute_coverage(posterior, make_steps(2)) > 0.9


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_prior(tmp_path, monkeypatch):
    def train(seed=0, **options):
        examples = make_steps(1, 64)
        return hmt.train_prior(
            examples, jax.random.key(seed), steps=9, stages=1, states=2, model="independent", **options
        )

    def interrupt(step, _):
        if step == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(api, "CHECKPOINT_INTERVAL", 4)
    path, steps = tmp_path / "run.npz", []
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=path, progress=interrupt)
    resumed = train(checkpoint=path, progress=lambda step, _: steps.append(step))
    assert steps == [5, 6, 7, 8, 9]
    assert_identical(resumed, train())
    logits = np.asarray(resumed.stages.transition_logits)
    assert logits.any()
    np.testing.assert_array_equal(logits[:, :, 0], logits[:, :, 1])  # the parent is ignored

    content = path.read_bytes()
    with pytest.raises(ValueError, match="another key"):
        train(seed=1, checkpoint=path)
    assert path.read_bytes() == content
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        train(checkpoint=path)
    assert path.read_text() == "notes"
