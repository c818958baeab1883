"""The scikit-learn estimators, against scikit-learn's checks and a plain search."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator
from twins import BACKENDS, CUDA, simulated

from cbr.sklearn import CaseBasedClassifier, CaseBasedRegressor


@pytest.mark.parametrize("estimator", [CaseBasedClassifier(), CaseBasedRegressor()], ids=str)
def test_scikit_learn_s_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("backend", BACKENDS)
def test_neighbours_of_bytes_are_exactly_those_of_a_plain_search(backend):
    rng = np.random.default_rng(0)
    x, queries = rng.integers(2, size=(300, 5)) * 3.0, rng.integers(2, size=(3, 5)) * 3.0
    model = CaseBasedRegressor(backend=backend).fit(x, np.arange(300))
    distances, rows = model.kneighbors(queries, 20)
    plain = np.abs(queries[:, None] - x).sum(axis=2)
    assert rows.tolist() == np.argsort(plain, kind="stable")[:, :20].tolist()
    assert distances == pytest.approx(np.sort(plain)[:, :20], rel=0.01)


@pytest.mark.parametrize("backend", [pytest.param("cuda", marks=CUDA)])
@pytest.mark.parametrize(("columns", "neighbours"), [(1, 15), (16, 1), (40, 300), (256, 15)])
def test_a_model_from_the_gpu_predicts_the_same_and_pickles(backend, columns, neighbours):
    if simulated(backend):
        pytest.skip("a batch of this size needs a real GPU")
    rng = np.random.default_rng(columns)
    x, queries = rng.normal(size=(60_000, columns)), rng.normal(size=(5000, columns))
    on_cpu, on_gpu = (
        CaseBasedClassifier(neighbours, backend=name).fit(x, x[:, 0] > 0)
        for name in ("cpu", backend)
    )
    expected = on_cpu.predict_proba(queries)
    assert np.array_equal(on_gpu.predict_proba(queries), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(on_gpu)).predict_proba(queries), expected)


@pytest.mark.parametrize("seed", range(5))
def test_distances_are_manhattan_ones_within_the_coding_s_steps(seed):
    rng = np.random.default_rng(seed)
    columns = int(rng.choice([1, 3, 40, 256]))
    x = rng.random((400, columns)) * rng.lognormal(0, 1, columns) + rng.normal(0, 100, columns)
    x[:, 1:2] = 7
    distances, rows = CaseBasedRegressor().fit(x, x[:, 0]).kneighbors(n_neighbors=5)
    plain = np.abs(x[:, None] - x).sum(axis=2) + np.diag(np.full(400, np.inf))
    error = np.ptp(x, axis=0).max() / 255 * columns
    assert np.abs(distances - np.take_along_axis(plain, rows, 1)).max() <= error
    assert np.abs(distances - np.sort(plain)[:, :5]).max() <= error


def test_outliers_do_not_blur_the_other_values():
    x = np.random.default_rng(0).random((5000, 1))
    x[0] = 1e9
    assert CaseBasedRegressor().fit(x, x[:, 0] > 0.5).predict(
        [[0.45], [0.55]]
    ).round().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("ours", "theirs", "data"),
    [
        (CaseBasedClassifier, KNeighborsClassifier, make_classification(1500, 8, random_state=0)),
        (CaseBasedRegressor, KNeighborsRegressor, make_friedman1(1500, 6, random_state=0)),
    ],
)
def test_a_grid_search_does_as_well_as_with_scikit_learn_s_and_pickles(ours, theirs, data):
    grid = {"n_neighbors": [1, 15]}
    search, rival = (GridSearchCV(x, grid, cv=3).fit(*data) for x in (ours(), theirs(p=1)))
    assert search.best_params_ == {"n_neighbors": 15}
    assert search.best_score_ > rival.best_score_ - 0.01
    assert (pickle.loads(pickle.dumps(search)).predict(data[0]) == search.predict(data[0])).all()


def test_limits_are_named():
    with pytest.raises(ValueError, match="at most 256"):
        CaseBasedClassifier().fit(np.eye(257), np.arange(257) % 2)
    with pytest.raises(ValueError, match="n_neighbors == 4, must be <= 3"):
        CaseBasedClassifier().fit(np.eye(3), [0, 1, 1]).kneighbors(np.eye(3), 4)


def test_a_far_query_has_far_neighbours():
    model = CaseBasedRegressor(2).fit(np.arange(10)[:, None], np.arange(10))
    assert [x.tolist() for x in model.kneighbors([[100]])] == [[[91, 92]], [[9, 8]]]


def test_a_skewed_column_keeps_its_small_values_apart():
    x = np.random.default_rng(0).lognormal(0, 3, (3000, 1))
    assert CaseBasedClassifier().fit(x[500:], x[500:, 0] > 1).score(x[:500], x[:500, 0] > 1) > 0.98
