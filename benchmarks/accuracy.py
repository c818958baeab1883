"""`cbr backtest --all-methods` on several logs, each on a core: `learned` with boosting in
brackets, and then `graph` with `igsl`.

python benchmarks/accuracy.py LOG...
"""

import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import cbr

KINDS = "at_events", "at_moments"
MEASURES = "AUC", "Brier", "Error, days", "With open cases", "In range"
DIGITS = 3, 3, 1, 1, 2
OTHERS = "kaplan_meier", "precedents", "trees", "boosting_plus"  # shown by their Brier scores


def figures(scores):
    auc = np.nan if scores.auc is None else scores.auc
    errors = scores.mae_s / 86_400, scores.censored_mae_s / 86_400
    return np.array([auc, scores.brier, *errors, scores.coverage], float)


def pairs(row, ours, theirs):
    both = zip(row[ours], row[theirs], DIGITS, strict=True)
    return [f"{a:.{n}f} ({b:.{n}f})" for a, b, n in both]


def print_table(headers, rows):
    print(f"\n| Log | {' | '.join(headers)} |\n{'|---' * (len(headers) + 1)}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |".replace("nan", "-"))


def with_mean(scores):
    """For each log and for their mean, each method's figures."""
    rows = {
        log: {name: figures(row) for name, row in methods.items()}
        for log, methods in scores.items()
    }
    names = next(iter(rows.values()))
    return rows | {"**mean**": {n: np.nanmean([r[n] for r in rows.values()], 0) for n in names}}


def report(scores):
    rows = {
        log: [
            *pairs(row, "learned", "boosting"),
            *(f"{row[name][1]:.3f}" for name in OTHERS),
        ]
        for log, row in with_mean(scores).items()
    }
    print_table([*MEASURES, *(f"`{name}`" for name in OTHERS)], rows)
    ratios = [methods["learned"].mae_s / methods["boosting"].mae_s for methods in scores.values()]
    print(f"\nThe error over boosting's: {np.mean(ratios):.2f}, and at most {max(ratios):.2f}")


if __name__ == "__main__":
    results = Parallel(-1)(delayed(cbr.backtest)(log, all_methods=True) for log in sys.argv[1:])
    logs = [Path(log).name.partition(".")[0] for log in sys.argv[1:]]
    graph = {}
    for kind in KINDS:
        print(f"\n{kind}")
        report(
            scores := {
                log: getattr(result, kind) for log, result in zip(logs, results, strict=True)
            }
        )
        for log, row in with_mean(scores).items():
            graph.setdefault(log, []).extend(pairs(row, "graph", "igsl")[:3])
    print_table(["At events: AUC", *MEASURES[1:3], "At moments: AUC", *MEASURES[1:3]], graph)
