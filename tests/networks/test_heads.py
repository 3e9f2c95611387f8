import numpy as np
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from medkin.networks import SVM, Forest, Tree


def problem(classes):
    x, y = make_classification(300, 8, n_informative=5, n_classes=classes, random_state=0)
    return (10 + 3 * x).astype("f4"), y


def reloaded(head, x, y, device):
    head.fit(torch.tensor(x[:200], device=device), torch.tensor(y[:200], device=device))
    fresh = type(head)().to(device)
    fresh.load_state_dict(head.state_dict())
    return fresh(torch.tensor(x[200:], device=device)).cpu().numpy()


@pytest.mark.parametrize(
    ("head", "oracle"),
    [
        (Forest(20), RandomForestClassifier(20, class_weight="balanced", random_state=0)),
        (Tree(), DecisionTreeClassifier(class_weight="balanced", random_state=0)),
    ],
)
def test_trees_as_tensors_predict_as_scikit_learn_does(head, oracle, device):
    x, y = problem(3)
    np.testing.assert_allclose(
        reloaded(head, x, y, device), oracle.fit(x[:200], y[:200]).predict_proba(x[200:]), atol=1e-6
    )
    np.testing.assert_allclose(head.importances.cpu(), oracle.feature_importances_)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_svm_as_tensors_predicts_as_scikit_learn_does(classes, device):
    x, y = problem(classes)
    oracle = make_pipeline(StandardScaler(), LinearSVC(C=0.5, class_weight="balanced")).fit(x[:200], y[:200])
    np.testing.assert_array_equal(reloaded(SVM(0.5), x, y, device).argmax(1), oracle.predict(x[200:]))


def support_vector_regression(c):
    svr = LinearSVR(C=c, epsilon=0.1, loss="squared_epsilon_insensitive", dual=False)
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), svr), transformer=StandardScaler())


@pytest.mark.parametrize(
    ("head", "oracle"),
    [
        (Forest(20), RandomForestRegressor(20, random_state=0)),
        (Tree(), DecisionTreeRegressor(random_state=0)),
        (SVM(0.5), support_vector_regression(0.5)),
    ],
)
def test_a_numeric_target_is_predicted_as_scikit_learn_does_in_its_own_units(head, oracle, device):
    x, y = make_regression(300, 4, noise=5, random_state=0)
    x, days = (10 + 3 * x).astype("f4"), (900 + y).astype("f4")
    predicted = reloaded(head, x, days, device)
    np.testing.assert_allclose(predicted, oracle.fit(x[:200], days[:200]).predict(x[200:])[:, None], rtol=1e-5)
    assert np.abs(predicted[:, 0] - days[200:]).mean() < 0.5 * days.std()
