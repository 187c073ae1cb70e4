import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases

MOSAIC = cases.SHARED / "data/textures/mosaic.npz"
LABELS = np.repeat([0, 2, 1, 0], [205, 150, 301, 345])


def generate_noises(seed):
    """White noise, low-pass noise of the same power, and white noise with an offset."""
    a, b, c = cases.randn(3, len(LABELS) + 1, seed=seed)
    return np.float32([a[1:], (b[1:] + b[:-1]) / np.sqrt(2), c[1:] + 1.5])


EXAMPLES, SIGNAL = generate_noises(0), np.choose(LABELS, generate_noises(1))


def test_signal_is_segmented_with_the_given_labels_after_save_and_load(tmp_path):
    names = np.array(["white", "low-pass", "offset"])
    hmt.save(tmp_path / "segmenter", hmt.fit_segmenter(EXAMPLES, names))
    labels = hmt.segment(hmt.load(tmp_path / "segmenter"), SIGNAL)
    assert labels.dtype == names.dtype
    assert np.mean(labels == names[LABELS]) > 0.97


def test_probabilities_are_invariant_to_units():
    def compute_probabilities(scale, offset):
        segmenter = hmt.fit_segmenter(scale * (EXAMPLES + offset), [0, 1, 2])
        return np.exp(hmt.segment_log_probabilities(segmenter, scale * (SIGNAL + offset)))

    expected = compute_probabilities(1, 0)
    np.testing.assert_allclose(expected.sum(-1), 1, atol=1e-4)
    np.testing.assert_allclose(compute_probabilities(1e-20, 1000), expected, atol=0.02)


def test_traced_batch_equals_concrete_call_and_marks_a_nonfinite_member():
    def fit_and_segment(examples, labels, x):
        return hmt.segment(hmt.fit_segmenter(examples, labels, num_classes=3), x)

    x = np.stack([SIGNAL] * 2)
    x[1, 7] = np.nan
    labels = np.asarray(jax.jit(fit_and_segment)(EXAMPLES, np.arange(3), x))
    assert np.mean(labels[0] == fit_and_segment(EXAMPLES, np.arange(3), SIGNAL)) > 0.998
    assert (labels[1] == -1).all()


def test_image_with_channels_may_differ_in_size_from_the_examples():
    rng = np.random.default_rng(0)

    def generate_textures(*shape):  # with independent channels, and with correlated ones
        a, b = rng.normal(size=(2, *shape, 2))
        return np.stack([a, 0.95 * b[..., :1] + 0.3 * b])

    expected = (np.add.outer(np.arange(45), np.arange(70)) > 55).astype(int)
    segmenter = hmt.fit_segmenter(generate_textures(60, 15), [0, 1], channel_axis=-1)
    image = np.choose(expected[..., None], generate_textures(45, 70))
    assert np.mean(hmt.segment(segmenter, image) == expected) > 0.96
    with pytest.raises(ValueError, match=r"must end in \(any, any, 2\)"):
        hmt.segment(segmenter, np.ones((45, 70, 3)))


def test_colour_image_is_not_treated_as_a_batch_of_greyscale_images():
    segmenter = jax.eval_shape(lambda: hmt.fit_segmenter(cases.randn(2, 8, 8), [0, 1]))
    with pytest.raises(ValueError, match=r"x\.mean\(-1\).*channel_axis=-1"):
        hmt.segment(segmenter, np.ones((64, 64, 3)))


@pytest.mark.slow
@pytest.mark.skipif(not MOSAIC.exists(), reason="needs the texture mosaic")
def test_texture_mosaic_is_segmented():
    with np.load(MOSAIC) as data:
        labels = hmt.segment(hmt.fit_segmenter(data["train"], [0, 1, 2]), data["image"])
        assert np.mean(labels == data["labels"]) > 0.975


@pytest.mark.parametrize(
    ("examples", "labels", "options", "message"),
    [
        (EXAMPLES, [0, 1], {}, "each of the 3"),
        (EXAMPLES[0], LABELS, {}, r"examples\[None\].*one label for each example"),
        (np.ones((16, 16)), [0], {}, r"one label for each.*x\[None\]"),
        (EXAMPLES, [1, 1, 1], {}, "one class"),
        (EXAMPLES, [0, 1, 1], {"num_classes": 3}, "each of the num_classes=3"),
        (EXAMPLES[:, :5], [0, 1, 2], {}, "at least 8"),
    ],
)
def test_invalid_input_raises(examples, labels, options, message):
    with pytest.raises(ValueError, match=message):
        hmt.fit_segmenter(examples, labels, **options)
