"""`cbr backtest` with its defaults on several logs: `learned`, and boosting in brackets.

python benchmarks/accuracy.py LOG...
"""

import sys
from pathlib import Path

import numpy as np

import cbr

HEADERS = "AUC", "Brier", "Error, days", "In range", "`precedents` AUC", "`elapsed` Brier"


def figures(scores):
    auc = np.nan if scores.auc is None else scores.auc
    return [auc, scores.brier, scores.mae_s / 86_400, scores.coverage]


def print_table(rows):
    """For each log, the figures of `learned`, `boosting`, `precedents` and `elapsed`."""
    print(f"\n| Log | {' | '.join(HEADERS)} |\n{'|---' * (len(HEADERS) + 1)}|")
    ratio = np.mean([ours[2] / theirs[2] for ours, theirs, *_ in rows.values()])
    rows = rows | {"**mean**": np.nanmean(list(rows.values()), axis=0)}
    for name, (ours, theirs, alone, elapsed) in rows.items():
        pairs = zip(ours, theirs, (3, 3, 2, 2), strict=True)
        cells = [*(f"{a:.{n}f} ({b:.{n}f})" for a, b, n in pairs), f"{alone[0]:.3f}"]
        print(f"| {name} | {' | '.join(cells)} | {elapsed[1]:.3f} |".replace("nan", "-"))
    print(f"\nThe error is {ratio:.2f} of boosting's, as a mean of the logs' ratios.")


if __name__ == "__main__":
    results = {Path(log).name.partition(".")[0]: cbr.backtest(log) for log in sys.argv[1:]}
    methods = "learned", "boosting", "precedents", "elapsed"
    for kind in ("at_events", "at_moments"):
        print(f"\n{kind}")
        print_table(
            {
                name: [figures(getattr(one, kind)[m]) for m in methods]
                for name, one in results.items()
            }
        )
