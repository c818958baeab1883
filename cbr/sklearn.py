"""cbr's exact retrieval and weighted vote as scikit-learn estimators, for any numeric table."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_scalar, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cbr.data.columns import Floats, Ints
from cbr.kernels.backends import Backend, require_backend
from cbr.kernels.nearest import QueryBatch, TiledRows, find_nearest, pack_rows, run_on_best_backend
from cbr.kernels.nearest.rows import MAX_COLUMNS, MAX_WEIGHT_SUM, Codes
from cbr.kernels.vote import compute_similarities, compute_weights

__all__ = ["CaseBasedClassifier", "CaseBasedRegressor"]

_OUTLIERS = 0.0005  # of a column's values at each end, which are coded like the next ones
_SAMPLED_ROWS = 100_000  # about the most rows from which the scale is learned
_LEAST_CODES = 8  # for the middle half of a column's values, or it counts as skewed
_BATCH_CELLS = 2_000_000  # coded at once, which bounds the temporary memory


class _ByteScale(NamedTuple):
    """Codes values so that the weighted distance of codes, times `unit`, is the Manhattan one.

    A column's weight is the number of units from one of its codes to the next. Even steps would
    blur a very skewed column, so that is coded by its `quantiles`, with the same mean deviation.
    """

    low: Floats
    weights: Codes
    unit: float
    quantiles: dict[int, Floats]

    @staticmethod
    def fit(table: NDArray[Any]) -> _ByteScale:
        sample = table[:: -(-len(table) // _SAMPLED_ROWS)].astype(float)
        low = np.quantile(sample, _OUTLIERS, axis=0, method="lower")
        high = np.quantile(sample, 1 - _OUTLIERS, axis=0, method="higher")
        if (is_rare := low == high).any():  # such as a flag that is hardly ever set
            low[is_rare], high[is_rare] = (
                table[:, is_rare].min(axis=0),
                table[:, is_rare].max(axis=0),
            )
        step = (high - low) / 255
        interquartile_range = np.ptp(np.quantile(sample, [0.25, 0.75], axis=0), axis=0)
        skewed = np.flatnonzero(
            (interquartile_range > 0) & (interquartile_range < _LEAST_CODES * step)
        ).tolist()
        quantiles = {
            column: np.quantile(sample[:, column], np.linspace(0, 1, 255)) for column in skewed
        }
        for column in skewed:  # evenly spread values have a range of four mean deviations
            step[column] = 4 * np.abs(sample[:, column] - np.median(sample[:, column])).mean() / 255
        unit = float(step.sum()) / (MAX_WEIGHT_SUM - 1) or 1.0
        while np.ceil(step / unit).sum() > MAX_WEIGHT_SUM or np.ceil(step / unit).max() > 255:
            unit *= 1.02
        return _ByteScale(low, np.ceil(step / unit).astype(np.uint8), unit, quantiles)

    def code(self, table: NDArray[Any]) -> Codes:
        codes, step = np.empty(table.shape, np.uint8), self.unit * np.maximum(self.weights, 1)
        for rows in gen_batches(len(table), _BATCH_CELLS // table.shape[1]):
            codes[rows] = np.rint((table[rows] - self.low) / step).clip(0, 255)
        for column, edges in self.quantiles.items():
            codes[:, column] = (
                edges.searchsorted(table[:, column]) + edges.searchsorted(table[:, column], "right")
            ) // 2
        return codes


class _CaseBasedEstimator(BaseEstimator):
    """The retrieval that both estimators share."""

    def __init__(self, n_neighbors: int = 15, *, backend: Backend = "auto") -> None:
        self.n_neighbors = n_neighbors
        self.backend = backend

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and the numbers of each row's nearest training rows, nearest first.

        The rows are found by their codes, and then ordered by their true Manhattan distances.
        Without `X`, each training row gets its neighbours but itself.
        """
        check_is_fitted(self)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        check_scalar(
            count, "n_neighbors", Integral, min_val=1, max_val=self.n_samples_fit_ - (X is None)
        )
        queries = self._x if X is None else validate_data(self, X, reset=False)
        row = self._search(self._scale.code(queries), count + (X is None))[1]
        if X is None:
            is_other = row != np.arange(len(row))[:, None]
            is_other[is_other.all(axis=1), -1] = False  # its duplicates have crowded it out
            row = row[is_other].reshape(-1, count)
        distance = np.zeros(row.shape)
        for column in range(queries.shape[1]):
            distance += np.abs(self._x[row, column] - queries[:, column, None].astype(float))
        order = np.argsort(distance, axis=1, kind="stable")
        row = np.take_along_axis(row, order, 1)
        return (np.take_along_axis(distance, order, 1), row) if return_distance else row

    def _index(self, table: NDArray[Any]) -> None:
        """Check the parameters, and code and pack the training rows for the search."""
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        require_backend(self.backend)
        if table.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {table.shape[1]} features, but at most {MAX_COLUMNS} can be used"
            )
        self._x, self._scale, self.n_samples_fit_ = table, _ByteScale.fit(table), len(table)
        rank, wait = np.arange(len(table), dtype=np.uint32), np.zeros(len(table), np.uint32)
        self._rows: TiledRows = pack_rows(
            self._scale.code(table), rank, wait, self._scale.weights, self.backend
        )

    def _code(self, X: Any) -> Codes:
        check_is_fitted(self)
        return self._scale.code(validate_data(self, X, reset=False))

    def _search(self, codes: Codes, count: int) -> tuple[NDArray[np.int32], Ints]:
        weights = np.tile(self._scale.weights, (len(codes), 1))
        queries = QueryBatch(codes, weights, np.zeros(len(codes), np.uint32))
        return run_on_best_backend(
            self.backend,
            len(self._rows),
            len(codes),
            lambda backend: find_nearest(self._rows, queries, count, backend),
        )[0]

    def _weigh_neighbours(self, X: Any) -> tuple[Floats, Ints]:
        """Return the neighbours' shares of each row's vote, and their training row numbers."""
        codes, count = self._code(X), min(self.n_neighbors, self.n_samples_fit_)
        distance, row = self._search(codes, count)
        farthest = np.full(len(codes), 255.0 * max(1, int(self._scale.weights.sum())))
        return compute_weights(compute_similarities(distance, farthest), row) / count, row


class CaseBasedClassifier(ClassifierMixin, _CaseBasedEstimator):
    """Classify by the weighted vote of the nearest rows under the Manhattan distance.

    Each value is coded as one byte, and the search among the codes is exact. As for any such
    classifier, bring the columns to similar scales first.

    Args:
        n_neighbors: How many rows vote.
        backend: Where to search: auto, serial, cpu or cuda. All give the same results.

    >>> model = cbr.sklearn.CaseBasedClassifier(n_neighbors=2)
    >>> model.fit([[0], [1], [8], [9]], list("aabb")).predict([[2], [7]]).tolist()
    ['a', 'b']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of `X`, which have the classes `y`."""
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        self._index(X)
        self.classes_, self._labels = np.unique(y, return_inverse=True)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the vote, in the order of `classes_`."""
        share, row = self._weigh_neighbours(X)
        cell = np.arange(len(row))[:, None] * len(self.classes_) + self._labels[row]
        votes = np.bincount(cell.ravel(), share.ravel(), len(row) * len(self.classes_))
        return np.minimum(votes, 1.0).reshape(len(row), -1)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the largest share."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class CaseBasedRegressor(RegressorMixin, _CaseBasedEstimator):
    """Predict the weighted mean of the nearest rows. It is otherwise like `CaseBasedClassifier`.

    >>> model = cbr.sklearn.CaseBasedRegressor(n_neighbors=2).fit([[0], [2], [8]], [10, 20, 90])
    >>> model.predict([[1]]).round().tolist()
    [15.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of `X`, which have the values `y`."""
        X, y = validate_data(self, X, y, y_numeric=True)
        self._index(X)
        self._values = y.astype(float)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the neighbours' weighted mean."""
        share, row = self._weigh_neighbours(X)
        return np.asarray((share * self._values[row]).sum(axis=1))
