"""scikit-learn estimators, for pipelines and model selection. They need the extra `jaxhmt[sklearn]`."""

from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike, Float
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import jaxhmt as hmt

_ARRAY_OPTIONS: dict[str, Any] = {"allow_nd": True, "dtype": [np.float64, np.float32]}


def _validate_query(estimator: BaseEstimator, x: Any) -> Any:
    check_is_fitted(estimator)
    return validate_data(estimator, x, reset=False, **_ARRAY_OPTIONS)


def _validate_training(estimator: Any, x: Any, **y: Any) -> Any:
    # The second axis of a table is space and needs two samples; in other arrays it may be one channel.
    is_table = np.ndim(x) == 2 if hasattr(x, "shape") else True
    return validate_data(estimator, x, **y, ensure_min_features=2 if is_table else 1, **_ARRAY_OPTIONS)


class HMTClassifier(ClassifierMixin, BaseEstimator):
    """`jaxhmt.fit_classifier`, with its options. Each row of `X` is a signal, an image or a volume.

    Attributes:
        classifier_: The fitted `jaxhmt.Classifier`, whose labels are indices into `classes_`.
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        priors: ArrayLike | None = None,
        ndim: int | None = None,
        channel_axis: int | None = None,
        wavelet: str = "haar",
        levels: int | None = None,
        states: int = 2,
        model: str = "tree",
        tying: str = "scale",
        means: bool = False,
        scaling: str | None = None,
    ) -> None:
        self.method, self.priors, self.ndim, self.channel_axis = method, priors, ndim, channel_axis
        self.wavelet, self.levels, self.states, self.model = wavelet, levels, states, model
        self.tying, self.means, self.scaling = tying, means, scaling

    def fit(self, X: Any, y: Any) -> Self:
        X, y = _validate_training(self, X, y=y)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        self.classifier_ = hmt.fit_classifier(X, indices, **self.get_params())
        return self

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "examples classes"]:
        X = _validate_query(self, X)
        scores = np.asarray(hmt.class_log_probabilities(self.classifier_, X), np.float64)
        return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)  # sums to one in float64 too

    def predict_proba(self, X: Any) -> Float[np.ndarray, "examples classes"]:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        indices = self.predict_log_proba(X).argmax(1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class HMTFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`jaxhmt.fit_features` and `extract_features`. Follow it with a `StandardScaler`.

    Attributes:
        model_: The fitted `jaxhmt.FeatureModel`.
    """

    def __init__(self, *, ndim: int | None = None, channel_axis: int | None = None) -> None:
        self.ndim, self.channel_axis = ndim, channel_axis

    def fit(self, X: Any, y: Any = None) -> Self:
        X = _validate_training(self, X)
        self.model_ = hmt.fit_features(X, **self.get_params())
        self._n_features_out = hmt.extract_features(self.model_, X[:1]).shape[1]
        return self

    def transform(self, X: Any) -> Float[np.ndarray, "examples features"]:
        X = _validate_query(self, X)
        return np.array(hmt.extract_features(self.model_, X), X.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
