"""Score the morning list beside Kaplan-Meier, on real logs and on hard ones made from them.

python benchmarks/mornings.py LOG...
python benchmarks/mornings.py --hard LOG...

At several past moments, a model is trained on the log as it stood, and asked about every open case
that was not yet due. A case counts as late even if it never finished. The deadline is the time
within which 70% of the finished cases ended.
"""

import argparse
import logging

import hard_logs
import numpy as np
from hard_logs import RULES, starts_us
from joblib import Parallel, delayed

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cycle import Moment, forecast
from cbr.evaluate.metrics import compute_auc
from cbr.retrieve.search import LocalIndex
from cbr.sla.clock import FOREVER
from cbr.training.curve import Lifetimes, kaplan_meier, read_steps
from cbr.training.train import train

LEAST_CASES = 40  # on the lists of a hard log, or it is left out


def score_mornings(log, mornings):
    """Return [our chance, Kaplan-Meier's, whether it was late] for the cases of all lists."""
    logging.getLogger("cbr").setLevel(logging.ERROR)
    whole, start_us, rows = Cases.at(log, RULES, FOREVER), starts_us(log), [np.empty((3, 0))]
    allowed_us = int(np.quantile(whole.duration_us[whole.finished], 0.7))
    late = ~whole.finished | (whole.duration_us > allowed_us)
    is_decided = start_us + allowed_us <= log.time_us.max()
    for at_us in np.quantile(start_us, np.linspace(0.55, 0.9, mornings)).astype(int).tolist():
        known, begun = Cases.at(log, RULES, at_us), start_us <= at_us
        listed = ~known.finished & (is_decided & (start_us + allowed_us >= at_us))[begun]
        if not listed.any() or not known.finished.any():
            continue
        model = train([known], RULES)
        moment = Moment(at_us, Deadline(allowed_us), queues=model.observe_queues(known))
        ours = forecast(model, LocalIndex.build(model.encoder, [known]), known.take(listed), moment)
        lives = Lifetimes.from_cases(known, at_us)
        curve = kaplan_meier(lives.lasted_us, lives.ended)
        now = read_steps(*curve, lives.lasted_us[listed])
        rival = read_steps(*curve, np.array([allowed_us])) / np.maximum(now, 1e-9)
        rows.append(np.array([ours.outcome.p_late, rival, late[begun][listed]]))
    return np.hstack(rows)


def score_log(path, options):
    log, name = hard_logs.read_with_named_end(path), hard_logs.log_name(path)
    if not options.hard:
        return {name: score_mornings(log, options.mornings)}
    variants = {
        f"{name}, {kind}": make(log, np.random.default_rng(options.seed))
        for kind, make in hard_logs.VARIANTS.items()
    }
    scored = {name: score_mornings(log, options.mornings) for name, log in variants.items()}
    return {name: rows for name, rows in scored.items() if rows.shape[1] >= LEAST_CASES}


def report(results):
    print("| Log | Cases | Late | Mean chance | Brier | Ratio | AUC |\n" + "|---" * 7 + "|")
    ratios, gains = [], []
    for name, (ours, rival, late) in results.items():
        briers = [np.mean((chance - late) ** 2) for chance in (ours, rival)]
        aucs = [compute_auc(late > 0, x, np.ones(len(late))) or np.nan for x in (ours, rival)]
        ratios.append(briers[0] / briers[1])
        gains.append(aucs[0] - aucs[1])
        cells = [
            f"{len(late):,} | {late.mean():.2f} | {ours.mean():.2f} ({rival.mean():.2f})",
            "{:.3f} ({:.3f}) | {:.2f} | {:.2f} ({:.2f})".format(*briers, ratios[-1], *aucs),
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    print(
        f"\n{len(ratios)} logs. Brier score over Kaplan-Meier's: {np.nanmean(ratios):.2f} in the "
        f"mean, {np.nanmax(ratios):.2f} at worst. Gain in AUC: {np.nanmean(gains):+.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--hard", action="store_true", help="score seven hard variants of each")
    parser.add_argument("--mornings", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = Parallel(-1)(delayed(score_log)(path, options) for path in options.logs)
    report({name: rows for result in results for name, rows in result.items()})
