"""`cbr backtest` with its defaults on several logs: `learned`, and boosting in brackets.

python benchmarks/accuracy.py LOG...
"""

import sys
from pathlib import Path

import numpy as np

import cbr


def figures(scores):
    return [scores.auc, scores.brier, scores.mae_s / 86_400, scores.coverage]


def main():
    results = {Path(log).name.partition(".")[0]: cbr.backtest(log) for log in sys.argv[1:]}
    for kind in ("at_events", "at_moments"):
        print(f"\n| {kind} | AUC | Brier | Error, days | In range | `igsl` AUC | `elapsed` AUC |")
        rows = {}
        for name, result in results.items():
            methods = getattr(result, kind)
            rows[name] = [figures(methods[m]) for m in ("learned", "boosting", "igsl", "elapsed")]
        ratio = np.mean([ours[2] / theirs[2] for ours, theirs, *_ in rows.values()])
        rows["mean"] = np.mean(list(rows.values()), axis=0)
        for name, (ours, theirs, igsl, elapsed) in rows.items():
            pairs = zip(ours, theirs, (3, 3, 2, 2), strict=True)
            cells = [f"{a:.{n}f} ({b:.{n}f})" for a, b, n in pairs]
            print(f"| {name} | {' | '.join(cells)} | {igsl[0]:.3f} | {elapsed[0]:.3f} |")
        print(f"mean ratio of the errors: {ratio:.3f}")


if __name__ == "__main__":
    main()
