"""The backtest of `graph` on several logs, with `igsl` in brackets, and without the slow rivals.

python benchmarks/accuracy_graph.py LOG...
"""

import sys
from pathlib import Path

import numpy as np

from cbr.api.keywords import split_options
from cbr.data.infer.mapping.ends import evidence
from cbr.data.reading.read import read_log
from cbr.evaluate.backtest.methods import rivals
from cbr.evaluate.backtest.methods.asking import by_measure
from cbr.evaluate.backtest.protocol import splits
from cbr.evaluate.backtest.scores import score
from cbr.fitting.memory import MemoryPrecedents
from cbr.measures.registry import GRAPH, IGSL
from cbr.model.rules import Rules
from cbr.model.survey import usual_rules

HEADERS = "AUC", "Brier", "Error, days"


def figures(path):
    """[kind of question, figure, measure], as `cbr backtest` with no flags gives them."""
    rules, reading = Rules(), split_options({}, Rules())[0]
    log = read_log([path], reading)
    if products := reading.memory.products:
        rules = rules.changed(usual_rules(products, evidence(products, log), {}))
    (past,) = splits(log, rules, 1)
    history, found = MemoryPrecedents([past.known], rules), []
    for train, test, watch in past.trials(3000).values():
        methods = (by_measure(history, m, "cpu", rivals.elapsed(train)) for m in (GRAPH, IGSL))
        scores = [score(test, one(test), watch, one(watch).p_late, 0.8) for one in methods]
        found += zip(*((s.auc, s.brier, s.mae_s / 86_400) for s in scores), strict=True)
    return np.array(found, float)


def print_row(name, pairs):
    cells = (f"{a:.{n}f} ({b:.{n}f})" for (a, b), n in zip(pairs, (3, 3, 2) * 2, strict=True))
    print(f"| {name} | {' | '.join(cells)} |".replace("nan", "-"), flush=True)


if __name__ == "__main__":
    print(f"| Log | At events: {' | '.join(HEADERS)} | At moments: {' | '.join(HEADERS)} |")
    print("|---" * 7 + "|")
    rows = []
    for log in sys.argv[1:]:
        rows.append(figures(log))
        print_row(Path(log).name.partition(".")[0], rows[-1])
    print_row("**mean**", np.nanmean(rows, axis=0))
