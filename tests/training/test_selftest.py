"""A model that tests itself, on logs that would mislead it."""

import numpy as np
import pytest
from making import table, until

import cbr
from cbr.evaluate.backtest import rivals


def arrivals(count, hours, columns=lambda number: {}):
    rng, events = np.random.default_rng(0), []
    for number in range(count):
        events.append((f"t{number}", "open", number, columns(number)))
        events.append((f"t{number}", "close", number + hours(rng)))
    return events


def test_info_says_when_nothing_beats_elapsed_time(base, run):
    noise = np.random.default_rng(1).integers(5, size=800)
    events = arrivals(800, lambda rng: rng.exponential(20), lambda n: {"kind": f"k{noise[n]}"})
    base.load(table(*until(events, 800)), end="close")
    test = base.info().self_test
    assert not test.beats_elapsed and not test.groups["queues"]
    assert "no better than elapsed time" in run("info", base.path).out
    assert (
        "beyond chance" in base.explain("q", table(("q", "open", 800, {"kind": "k1"}))).reasons[-2]
    )


def test_a_column_that_tells_the_date_does_not_mean_never(base):
    events = arrivals(900, lambda rng: rng.gamma(4, 20), lambda n: {"budget": f"b{n // 110}"})
    base.load(table(*until(events, 900)), end="close", deadline="130h")
    verdict = base.classify(table(("q", "open", 900, {"budget": "b8"})))[0]
    assert verdict.p_late < 0.25 and 55 < verdict.remaining_s / 3600 < 95  # truly 0.11, and 73


def test_an_export_of_what_closed_in_a_window_does_not_teach_that_none_end(base):
    events = arrivals(6000, lambda rng: rng.lognormal(3.5, 1.8))
    kept = {case for case, step, hours, *_ in events if step == "close" and 5400 < hours < 6000}
    base.load(table(*[e for e in events if e[0] in kept]), end="close", deadline="300h")
    verdict = base.classify(table(("q", "open", 6000)))[0]
    assert verdict.p_late < 0.25 and 15 < verdict.remaining_s / 3600 < 60  # truly 0.11, and 33
    began = {case: hours for case, step, hours, *_ in events if step == "open"}
    precedents = base.explain("q", table(("q", "open", 6000)), k=1000).precedents
    assert min(began[case] for case in kept) < 4000 < 5350 < min(began[x.case] for x in precedents)


def test_a_few_cases_that_ended_before_the_window_do_not_hide_it(base):
    events = arrivals(6000, lambda rng: rng.lognormal(3.5, 1.8))
    kept = {case for case, step, hours, *_ in events if step == "close" and 5400 < hours < 6000}
    kept |= {f"t{200 * number}" for number in range(25)}
    base.load(table(*[e for e in events if e[0] in kept]), end="close", deadline="300h")
    precedents = base.explain("q", table(("q", "open", 6000)), k=1000).precedents
    assert 5350 < min(int(precedent.case[1:]) for precedent in precedents) < 5450


def test_a_corrected_class_counts_under_learned(base):
    base.load(table(*arrivals(30, lambda rng: rng.uniform(5, 10))), end="close", deadline="20h")
    query = table(("q", "open", 50))
    assert base.classify(query)[0].delay == "none"
    for number in range(5, 30):
        base.revise(f"t{number}", delay="moderate")
    verdict = base.classify(query)[0]
    assert (verdict.delay, verdict.state) == ("moderate", "at_risk")
    assert verdict.expected_finish > verdict.due


def test_the_reasons_say_what_the_on_time_ones_did_otherwise(base):
    events = []
    for n in range(90):
        step, hours = ("escalate", 5) if n % 2 else ("retry", 40)
        events += [(f"t{n}", "open", n), (f"t{n}", step, n + 1), (f"t{n}", "close", n + hours)]
    base.load(table(*events), end="close", deadline="20h")
    reasons = base.explain("q", table(("q", "open", 200))).reasons
    assert (
        "“escalate” came next in 45 of the 45 on-time precedents, and in 0 of the 45 late ones."
        in reasons
    )
    assert any("lost most time before “close”" in x and "at “retry”" in x for x in reasons)


@pytest.mark.parametrize(
    ("texts", "word"),
    [
        (["принтер не работает", "нужен доступ к почте", "ошибка после миграции"], "миграции"),
        (["打印机无法工作", "需要邮箱权限", "迁移以后出错"], "迁移"),
        (["Drucker geht nicht", "Zugang fehlt noch", "Fehler nach {}migration"], "migra"),
    ],
)
def test_text_works_in_any_language(texts, word, base):
    rng, events = np.random.default_rng(0), []
    for n in range(150):
        text = texts[n % 3].format("".join(rng.choice(list("abcdefgh"), 4)))
        events += [(f"t{n}", "open", n, {"Text": f"{text} {n}"})]
        events += [(f"t{n}", "close", n + rng.uniform(5, 15) * (1 + 3 * (n % 3 == 2)))]
    base.load(table(*events), end="close", deadline="18h")
    asked = [(name, "open", 300, {"Text": text}) for name, text in (("a", word), ("b", texts[0]))]
    log = table(*asked, ("c", "open", 300, {"Text": texts[2]}))
    slow, quick = base.classify(log, sort="-p_late")[::2]
    assert slow.p_late > 0.7 > 0.4 > quick.p_late and quick.case == "b"


def test_accuracy_on_a_real_log(shared, monkeypatch):
    """Its budget numbers tell the date, which once tripled the error."""
    monkeypatch.setattr("cbr.evaluate.backtest.scores.RESAMPLES", 2)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.WATCHED_CASES", 10)
    monkeypatch.setattr(
        "cbr.evaluate.backtest.rivals.train_boosting", lambda train, *_: rivals.train_elapsed(train)
    )
    found = cbr.backtest(shared / "logs" / "bpic2020_international.xes.gz", queries=1500)
    ours, elapsed = found.at_events["learned"], found.at_events["elapsed"]
    assert ours.auc > 0.82 and ours.brier < elapsed.brier and 0.72 < ours.coverage < 0.92
    assert ours.mae_s < 14 * 86_400  # boosting has 13.1 days


@pytest.mark.parametrize("shape", ["one batch", "equal times", "mostly instant", "two moments"])
def test_odd_histories_give_a_verdict(shape, base):
    rng, events = np.random.default_rng(0), []
    for n in range(420):
        start, took = {
            "one batch": (0, 50 + rng.uniform(0, 50)),
            "equal times": (n, 24),
            "mostly instant": (n, (n % 2) * 24),
            "two moments": (0, 24),
        }[shape]
        events += [
            (f"t{n}", "open", start, {"team": "AB"[n % 3 > 0]}),
            (f"t{n}", "close", start + took),
        ]
    base.load(table(*events), end="close", deadline="200h")
    verdict = base.classify(table(("q", "open", 600, {"team": "A"})))[0]
    assert verdict.p_late < 0.2 and verdict.remaining_s < 100 * 3600


def test_a_team_that_has_only_just_slowed_counts_on_a_small_desk(base):
    rng, events = np.random.default_rng(0), []
    for n, start in enumerate(np.sort(rng.uniform(0, 3600, 1500))):
        team, taken = str(rng.choice(["A", "B", "C"])), start + rng.exponential(16)
        end = taken + 140 * rng.lognormal(0, 0.4)
        end += 1.5 * max(0, end - max(taken, 3100)) * (team == "B")
        events += [(f"c{n}", "open", start, {"team": team}), (f"c{n}", "work", taken)]
        events += [(f"c{n}", "close", end)]
    base.load(table(*until(events, 3600)), end="close", deadline="220h")
    found = base.classify(state=["at_risk", "on_track"], show="team").to_pandas()
    said = found.groupby("team").p_late.mean()
    assert said["B"] > 0.6 > 0.4 > max(said["A"], said["C"])
    hours = found[found.team == "B"][["remaining_s", "remaining_high_s"]] / 3600
    assert 120 < hours.remaining_s.median() < 400 and hours.remaining_high_s.max() < 2000


def test_durations_without_noise_do_not_hide_what_decides_them(base):
    kinds = [("slow", 41), ("fast", 5)] * 200
    events = [(f"t{n}", "open", 3 * n, {"kind": kind}) for n, (kind, _) in enumerate(kinds)]
    events += [(f"t{n}", "close", 3 * n + hours) for n, (_, hours) in enumerate(kinds)]
    base.load(table(*events), end="close", deadline="24h")
    new = table(*[(kind, "open", 1300, {"kind": kind}) for kind in ("slow", "fast")])
    fast, slow = base.classify(new, sort="case")
    assert fast.p_late < 0.15 and slow.p_late > 0.85
