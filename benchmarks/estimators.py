"""Compare `cbr.sklearn` with scikit-learn's k-NN under the Manhattan metric, on all cores.

python benchmarks/estimators.py [ROWS]
"""

import sys
import time

from sklearn.datasets import make_classification, make_friedman1
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from cbr.sklearn import CaseBasedClassifier, CaseBasedRegressor

COLUMNS, QUERIES, NEIGHBOURS = 16, 3000, 15


def measure(model, x, y):
    """Return the seconds to fit and to predict, and the accuracy or R²."""
    model.fit(x[:1000], y[:1000]).predict(x[:100])  # compile first
    start = time.perf_counter()
    model.fit(x[QUERIES:], y[QUERIES:])
    fitted = time.perf_counter()
    score = model.score(x[:QUERIES], y[:QUERIES])
    return fitted - start, time.perf_counter() - fitted, score


if __name__ == "__main__":
    rows = QUERIES + (int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    tables = {
        "classes, 16 informative columns": (
            make_classification(
                rows, COLUMNS, n_informative=COLUMNS, n_redundant=0, n_classes=5, random_state=0
            ),
            CaseBasedClassifier,
            KNeighborsClassifier,
        ),
        "Friedman 1, uniform columns": (
            make_friedman1(rows, COLUMNS, noise=1, random_state=0),
            CaseBasedRegressor,
            KNeighborsRegressor,
        ),
    }
    print("| Table | Fit, s | Predict, s | Times as fast | Accuracy or R² |\n" + "|---" * 5 + "|")
    for name, (data, ours, theirs) in tables.items():
        fit_s, predict_s, score = zip(
            measure(ours(NEIGHBOURS), *data),
            measure(theirs(NEIGHBOURS, metric="manhattan", n_jobs=-1), *data),
            strict=True,
        )
        cells = "{:.1f} ({:.1f}) | {:.2f} ({:.1f}) | {:.0f} | {:.4f} ({:.4f})"
        print(
            f"| {name} | {cells.format(*fit_s, *predict_s, predict_s[1] / predict_s[0], *score)} |"
        )
