import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxhmt.sklearn import HMTClassifier, HMTFeatures


@pytest.mark.exhaustive  # each check compiles for another shape
@parametrize_with_checks([HMTClassifier(), HMTFeatures()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [HMTClassifier(), make_pipeline(HMTFeatures(), StandardScaler(), RidgeClassifier())]
)
def test_estimator_works_in_cross_validation(estimator):
    labels = np.array(["low", "high"] * 18)
    x = np.random.default_rng(0).normal(size=(36, 30)) * np.where(labels == "high", 3, 1)[:, None]
    assert cross_val_score(estimator, x, labels, cv=3).mean() > 0.9


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in Python 3.15")
def test_public_functions_import_neither_scikit_learn_nor_optax():
    code = """
import sys
import jaxhmt

for name in set(jaxhmt.__all__) - {"train_prior"}:  # the only function that needs optax itself
    getattr(jaxhmt, name)  # resolves the lazy import
assert "jaxhmt.recognition.fine_tuning" in sys.modules
assert not {"sklearn", "optax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])
