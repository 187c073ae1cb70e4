"""The tests share two training shapes, and so their compiled programs."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases

EXAMPLE_COUNT, LENGTH = 199, 124  # the length is not divisible by 2**levels


def generate_noise(seed, example_count=EXAMPLE_COUNT):
    return np.float32(cases.randn(example_count, LENGTH, seed=seed))


def generate_channels(seed, example_count=EXAMPLE_COUNT):
    """Short examples with two channels, for the tests that fit many detectors."""
    return np.float32(cases.randn(example_count, 16, 2, seed=seed))


fit_channel_detector = partial(hmt.fit_detector, channel_axis=-1, levels=1)


@pytest.fixture(scope="module")
def detector():
    return hmt.fit_detector(generate_noise(0))


@pytest.mark.slow
@pytest.mark.parametrize("with_signal", [False, True])
def test_false_alarm_rate_is_met_on_new_data(with_signal):
    signals = [1.3 * generate_channels(seed + 50) if with_signal else None for seed in range(12)]
    detectors = [fit_channel_detector(generate_channels(seed), signal) for seed, signal in enumerate(signals)]
    x = generate_channels(99, 4000)
    for rate in (0.01, 0.05):
        measured = np.mean([hmt.detect(detector, x, rate) for detector in detectors])
        assert abs(measured - rate) < 3 * np.sqrt(rate / (len(detectors) * EXAMPLE_COUNT) + rate / len(x))


def test_likelihood_ratio_has_nearly_the_power_of_the_optimal_test():
    gain, x = 1.43, generate_channels(2, 4000)  # the optimal test's power is 0.89
    detector = fit_channel_detector(generate_channels(0), gain * generate_channels(1))
    threshold = hmt.detection_threshold(hmt.detection_scores(detector, x), 0.05)
    power, energy = np.mean(hmt.detection_scores(detector, gain * x) > threshold), np.square(x).sum((1, 2))
    assert power > np.mean(gain**2 * energy > np.quantile(energy, 0.95)) - 0.03


@pytest.mark.parametrize(("scale", "offset"), [(2, 0), (0.3, 0), (1, 2)])
def test_normal_examples_alone_detect_changes_of_scale_and_offset(detector, scale, offset):
    assert np.mean(hmt.detect(detector, scale * generate_noise(1) + offset)) > 0.95


def test_opposite_deviations_of_levels_do_not_cancel(detector):
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (EXAMPLE_COUNT, 1))
    sine, autoregressive = np.sin(0.5 * np.arange(LENGTH) + phases), generate_noise(1)
    for t in range(1, LENGTH):
        autoregressive[:, t] = 0.9 * autoregressive[:, t - 1] + np.sqrt(1 - 0.9**2) * autoregressive[:, t]
    for x in (np.zeros_like(sine), np.ones_like(sine), np.sqrt(2) * sine, np.sign(sine), autoregressive):
        assert np.mean(hmt.detect(detector, x)) > 0.95


def test_opposite_offsets_of_channels_do_not_cancel(tmp_path):
    hmt.save(tmp_path / "detector", fit_channel_detector(generate_channels(0)))
    detector, x = hmt.load(tmp_path / "detector"), generate_channels(1)
    assert np.mean(hmt.detect(detector, x)) < 0.12
    assert np.all(hmt.detect(detector, x + np.float32([5, -5])))


def test_anomaly_map_locates_a_burst_in_any_units(detector, tmp_path):
    x = generate_noise(1, 50)
    x[:, 40:46] *= 8
    scores = np.asarray(hmt.anomaly_map(detector, x))
    assert scores.shape == x.shape
    assert np.mean(abs(scores.argmax(1) - 43) < 9) > 0.9
    hmt.save(tmp_path / "detector", hmt.fit_detector(1e20 * (generate_noise(0) + 100)))
    rescaled = hmt.anomaly_map(hmt.load(tmp_path / "detector"), 1e20 * (x + 100))
    np.testing.assert_allclose(rescaled, scores, rtol=0.02)


def test_anomaly_map_of_normal_data_has_unit_mean_square(detector):
    assert np.square(hmt.anomaly_map(detector, generate_noise(2))).mean() == pytest.approx(1, abs=0.1)


def test_threshold_is_an_order_statistic():
    assert hmt.detection_threshold(np.arange(99.0), 0.01) == 98
    assert hmt.detection_threshold(np.arange(99.0), 0.05) == 94
    with pytest.raises(ValueError, match="at least 99 normal examples"):
        hmt.detection_threshold(np.arange(98.0), 0.01)
    with pytest.raises(ValueError, match="between 0 and 1"):
        hmt.detection_threshold(np.arange(99.0), 5)


def test_traced_nonfinite_example_is_detected(detector):
    x = generate_noise(1, 8)
    expected = np.array(hmt.detect(detector, x))
    assert not expected[3]
    x[3, 0], expected[3] = np.nan, True
    np.testing.assert_array_equal(jax.jit(hmt.detect)(detector, x), expected)


def test_invalid_input_raises(detector):
    x = generate_noise(0)
    with pytest.raises(ValueError, match="at least two examples"):
        hmt.fit_detector(x[:1])
    with pytest.raises(ValueError, match="signal has examples of shape"):
        hmt.fit_detector(x, x[:, 1:])
    with pytest.raises(ValueError, match="from fit_detector"):
        hmt.detect(None, x)
    with pytest.raises(ValueError, match=r"normal\[None\]"):
        hmt.fit_detector(x[0])
    with pytest.raises(ValueError, match="channel_axis=-1"):
        hmt.detect(detector, np.ones((5, LENGTH, 2)))
