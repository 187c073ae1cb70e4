"""Most tests share one training shape and a few sets of options, and so their compiled programs."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest

import jaxhmt as hmt
from experiments.problems import generate_nonlinearity_data
from jaxhmt.recognition import calibration
from jaxhmt.recognition.features import FeatureGroups
from tests import cases

CLASS_SIZE, LENGTH = 12, 30  # the length is not divisible by 2**levels
TIME = np.arange(LENGTH)


def generate_pulse(position):
    return 4 * np.exp(-np.square((TIME - position) / 1.5))


CLASS_DIFFERENCES = {
    "variance": lambda noise, label, position: noise * (1 + 2 * label),
    "sign": lambda noise, label, position: noise / 2 + (2 * label - 1) * generate_pulse(position),
    "offset": lambda noise, label, position: noise + 1.2 * label,
    "position": lambda noise, label, position: noise + generate_pulse(8 + 12 * label),
}


def generate_signals(difference="variance", seed=0, class_sizes=(CLASS_SIZE, CLASS_SIZE)):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(class_sizes)), class_sizes)
    noise, positions = rng.normal(size=(len(labels), LENGTH)), rng.integers(4, 26, (len(labels), 1))
    return CLASS_DIFFERENCES[difference](noise, labels[:, None], positions).astype(np.float32), labels


def measure_accuracy(classifier, difference="variance"):
    x, labels = generate_signals(difference, 1, (200, 200))
    return np.mean(hmt.classify(classifier, x) == labels)


def compute_probabilities(classifier, x):
    return np.exp(hmt.class_log_probabilities(classifier, x))


fit_likelihood_rule = partial(hmt.fit_classifier, method="likelihood", levels=2)
X, LABELS = generate_signals()


@pytest.mark.parametrize("difference", CLASS_DIFFERENCES)
def test_default_classifier_detects_each_class_difference(difference):
    classifier = hmt.fit_classifier(*generate_signals(difference))
    assert measure_accuracy(classifier, difference) > 0.93
    assert (classifier.weights[1] > 0) == (difference != "variance")
    assert classifier.models.params.structure.levels == 4


def test_likelihood_rule_is_bayes_rule_on_the_class_models():
    classifier = fit_likelihood_rule(X, LABELS, priors=[1, 999])
    x = generate_signals(seed=1, class_sizes=(200, 200))[0]
    standardized = (x - classifier.frame.centre[0]) / classifier.frame.scale[0]
    coeffs = hmt.dwt(np.pad(standardized, [(0, 0), (0, 2)], "symmetric"), "haar", 2, ndim=1)
    models = [jax.tree.map(lambda leaf, k=k: np.asarray(leaf)[k], classifier.models.params) for k in (0, 1)]
    log_ratio = np.subtract(hmt.log_likelihood(models[1], coeffs), hmt.log_likelihood(models[0], coeffs))
    assert np.any((log_ratio > 0) != (log_ratio > -np.log(999)))
    np.testing.assert_array_equal(hmt.classify(classifier, x), log_ratio > -np.log(999))


@pytest.mark.parametrize("method", ["auto", "likelihood"])
def test_class_with_zero_prior_has_zero_probability(method):
    fit = hmt.fit_classifier if method == "auto" else fit_likelihood_rule
    probabilities = compute_probabilities(fit(X, LABELS, priors=[0, 1]), X)
    np.testing.assert_array_equal(probabilities, np.tile([0, 1], (len(X), 1)))


def fit_untied_two_channel_rule(x, labels):
    options = {"tying": "none", "means": True, "model": "independent", "states": 3, "scaling": "mixture"}
    return fit_likelihood_rule(x, labels, channel_axis=1, **options)


def test_untied_means_detect_a_position_that_tied_zero_mean_states_cannot():
    def generate_two_channels(seed):
        return np.stack([generate_signals("position", seed + channel)[0] for channel in (0, 1)], 1)

    assert measure_accuracy(fit_likelihood_rule(*generate_signals("position")), "position") < 0.9
    classifier = fit_untied_two_channel_rule(generate_two_channels(0), LABELS)
    assert np.mean([hmt.classify(classifier, generate_two_channels(s)) == LABELS for s in (2, 4, 6)]) > 0.95


def test_scaling_coefficients_detect_opposite_channel_offsets():
    x = cases.randn(2, len(LABELS), 2, LENGTH) + (LABELS[:, None, None] * np.array([[5], [-5]]))
    np.testing.assert_array_equal(hmt.classify(fit_untied_two_channel_rule(x[0], LABELS), x[1]), LABELS)


@pytest.mark.parametrize(("scale", "offset", "dtype"), [(1e-20, 0, "f4"), (1e20, 1e23, "f4"), (1, 5e8, "f8")])
def test_probabilities_are_invariant_to_units(scale, offset, dtype):
    x = np.stack([generate_signals("offset", seed)[0] for seed in (0, 1)])
    expected, actual = (
        compute_probabilities(hmt.fit_classifier(train, LABELS), test)
        for train, test in (x, (scale * x.astype(float) + offset).astype(dtype))
    )
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize(
    "names",
    [
        [-1, 1],
        ["tremor", "é"],
        [2**40, 7],
        [True, False],
        [2.0, 1.0],
        np.uint8([9, 3]),
        np.array(["a", "b"], "O"),
        np.array(["a", "bc"], np.dtypes.StringDType()),
    ],
)
def test_labels_keep_their_values_and_dtype_after_save_and_load(names, tmp_path):
    x, indices = generate_signals("position")
    labels = np.asarray(names)[indices]
    classifier = hmt.fit_classifier(x, labels)
    hmt.save(tmp_path / "classifier", classifier)
    loaded = hmt.load(tmp_path / "classifier")
    np.testing.assert_array_equal(hmt.classify(loaded, x), labels, strict=True)
    np.testing.assert_array_equal(compute_probabilities(loaded, x), compute_probabilities(classifier, x))


@pytest.mark.parametrize(
    "class_sizes", [(1, 23), *(pytest.param(s, marks=pytest.mark.exhaustive) for s in [(1, 1), (5, 500)])]
)
def test_small_and_unequal_classes_are_classified(class_sizes):
    classifier = hmt.fit_classifier(*generate_signals(class_sizes=class_sizes), priors=[1, 1])
    assert measure_accuracy(classifier) > 0.85


def test_one_example_of_each_class_keeps_both_rules():
    groups = FeatureGroups(*np.float32(cases.randn(5, 2, 3)))
    decision = calibration.fit_decision(np.eye(2, dtype="f4"), groups, np.int32([0, 1]), np.ones(2, "f4"))
    assert np.all(np.asarray(decision.weights) > 0)


def test_constant_examples_give_the_priors():
    x = np.full_like(X, 3)
    np.testing.assert_allclose(compute_probabilities(hmt.fit_classifier(x, LABELS), x), 0.5, atol=0.01)


def test_colour_images_of_odd_size_are_classified():
    labels = np.arange(36) % 3
    x = np.random.default_rng(0).integers(0, 100, (36, 7, 9, 3), dtype=np.uint8)
    x[np.arange(36), :, :, labels] += 60
    classifier = hmt.fit_classifier(x[:18], labels[:18], channel_axis=-1, method="statistics")
    np.testing.assert_array_equal(hmt.classify(classifier, x[18:]), labels[18:])


def test_traced_fit_equals_concrete_fit_and_invalid_members_give_nan():
    x, test = (generate_signals("offset", seed)[0] for seed in (0, 1))

    def fit_and_query(x, labels):
        return hmt.class_log_probabilities(hmt.fit_classifier(x, labels, num_classes=2), test)

    members = np.stack([x, x, x])
    members[1, 3, 3] = np.nan
    actual = np.asarray(jax.jit(jax.vmap(fit_and_query))(members, np.stack([LABELS, LABELS, 2 * LABELS])))
    np.testing.assert_allclose(np.exp(actual[0]), np.exp(fit_and_query(x, LABELS)), atol=5e-3)
    assert np.isnan(actual[1:]).all()


def test_traced_classify_marks_nonfinite_examples_in_any_batch():
    classifier = fit_likelihood_rule(X, 2 * LABELS - 1)
    x = generate_signals(seed=1, class_sizes=(200, 200))[0]  # two batches
    expected = hmt.classify(classifier, x)
    x[[2, 390], 5], expected[[2, 390]] = np.inf, -2
    np.testing.assert_array_equal(jax.jit(hmt.classify)(classifier, x), expected)


def test_traced_labels_must_be_integers_with_a_given_count():
    with pytest.raises(ValueError, match="num_classes=K"):
        jax.eval_shape(fit_likelihood_rule, X, LABELS)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(hmt.classify, fit_likelihood_rule(X, np.array(["a", "b"])[LABELS]), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_query_dtype_decides_the_result_dtype(dtype):
    classifier = fit_likelihood_rule(X, LABELS)
    with jax.enable_x64():
        wide = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), classifier)
        for model in (classifier, wide):
            assert jax.eval_shape(partial(hmt.class_log_probabilities, model, X.astype(dtype))).dtype == dtype


def test_fine_tuning_corrects_swapped_class_models():
    fitted = fit_likelihood_rule(X, LABELS)
    swapped = replace(fitted, models=jax.tree.map(lambda leaf: np.asarray(leaf)[::-1], fitted.models))
    tuned, history = hmt.fine_tune(swapped, X, LABELS, optax.adam(0.1), max_steps=60)
    initial_objective = np.log(compute_probabilities(swapped, X))[np.arange(len(X)), LABELS].mean()
    assert history[0] == pytest.approx(initial_objective, 1e-4)
    assert measure_accuracy(swapped) < 0.1 < 0.9 < measure_accuracy(tuned)


def test_fine_tuning_checks_its_last_update():
    classifier = hmt.fit_classifier(X, LABELS, method="statistics")
    with pytest.raises(ValueError, match="not finite"):
        hmt.fine_tune(classifier, X, LABELS, optax.sgd(np.inf), max_steps=1)


def test_fine_tuning_improves_the_default_classifier():
    x, labels = generate_signals("offset")
    history = hmt.fine_tune(hmt.fit_classifier(x, labels), x, labels, optax.adam(0.02), max_steps=5)[1]
    assert history[-1] > history[0]


def test_log_probabilities_are_differentiable():
    x, labels = generate_signals("offset")
    classifier = hmt.fit_classifier(x, labels)
    gradient = jax.jit(jax.grad(lambda x: hmt.class_log_probabilities(classifier, x)[0, 1]))(x[:1])
    assert np.sum(gradient) > 0  # class 1 has the higher offset


def test_features_are_informative_and_independent_of_other_examples(tmp_path):
    x, labels = generate_signals("sign")
    model = hmt.fit_features(x)
    features = np.asarray(hmt.extract_features(model, x))
    np.testing.assert_allclose(hmt.extract_features(model, x[5:7]), features[5:7], atol=1e-5)
    assert abs(np.corrcoef(features.T, labels)[-1, :-1]).max() > 0.9
    hmt.save(tmp_path / "features", model)
    cases.assert_identical(hmt.load(tmp_path / "features"), model)


def test_extract_features_rejects_the_model_of_a_classifier():
    with pytest.raises(ValueError, match="use fit_features"):
        hmt.extract_features(hmt.fit_classifier(X, LABELS).features, X)


@pytest.mark.parametrize(
    ("x", "labels", "options", "message"),
    [
        ([X[0], X[1, :20]], [0, 1], {}, "ragged"),
        (np.array([X[0], X[1, :20]], object), [0, 1], {}, "ragged"),
        (np.where(TIME == 3, np.nan, X), LABELS, {}, r"NaN at index \(0, 3\)"),
        (X[0], LABELS, {}, "first axis"),
        (X + 1j, LABELS, {}, "complex"),
        (np.ones((2, 8, 8, 3)), [0, 1], {}, "channel_axis"),
        (X, LABELS, {"channel_axis": 0}, "channel_axis"),
        (X, 0 * LABELS, {}, "only one class"),
        (X, LABELS[1:], {}, "each of the 24 examples"),
        (X[:2], [0, "a"], {}, "all integers or all strings"),
        (X[:2], [0, np.nan], {}, "NaN"),
        (X, LABELS + 1, {"num_classes": 2}, "not among the classes"),
        (X, LABELS, {"method": "ridge"}, "method must be one of"),
        (X, LABELS, {"method": "statistics", "states": 3}, "states is an option of the likelihood rule"),
        (X, LABELS, {"priors": [1, 1, 1]}, "each of 2 classes"),
        (X, LABELS, {"priors": [0, 0]}, "all zero"),
        (X, LABELS, {"priors": [-1, 2]}, "zero or positive"),
        (X, LABELS, {"tying": [0, 1], "levels": 2}, "tying must be one of"),
        (X, LABELS, {"levels": 9}, "levels must be from 1 to 4"),
    ],
)
def test_invalid_training_input_raises(x, labels, options, message):
    with pytest.raises(ValueError, match=message):
        hmt.fit_classifier(x, labels, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:, 1:], r"trained on shape \(30,\)"),
        (X[0], r"x\[None\]"),
        (np.ones((LENGTH, 3)), "channel_axis=-1"),
        (X[:0], "no examples"),
        (X * np.inf, "finite"),
    ],
)
def test_invalid_query_input_raises(x, message):
    with pytest.raises(ValueError, match=message):
        hmt.classify(fit_likelihood_rule(X, LABELS), x)


@pytest.mark.slow
def test_probabilities_are_calibrated():
    def generate_overlapping_classes(seed, class_size):
        labels = np.repeat([0, 1], class_size)
        return np.float32(cases.randn(len(labels), LENGTH, seed=seed) + 0.3 * labels[:, None]), labels

    # Each classifier gets its own test set, so that the sampling errors average out.
    classifiers = [hmt.fit_classifier(*generate_overlapping_classes(seed, 100)) for seed in range(10)]
    x, labels = map(
        np.array, zip(*(generate_overlapping_classes(s, 1000) for s in range(50, 60)), strict=True)
    )
    probabilities = np.array(list(map(compute_probabilities, classifiers, x)))[..., 1]
    for low in (0, 0.25, 0.5, 0.75):
        in_bin = (probabilities >= low) & (probabilities < low + 0.25)
        assert abs(labels[in_bin].mean() - probabilities[in_bin].mean()) < 0.05


@pytest.mark.optimized  # last, since changing the optimization level discards the compiled programs
def test_eight_examples_solve_the_papers_nonlinearity_problem():
    rng = np.random.default_rng(0)
    x, labels = generate_nonlinearity_data(rng, 1000)
    predictions = [
        hmt.classify(hmt.fit_classifier(*generate_nonlinearity_data(rng, 8)), x) for _ in range(10)
    ]
    assert np.mean(np.array(predictions) != labels) < 0.005
