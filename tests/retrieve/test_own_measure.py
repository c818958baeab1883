"""A researcher's weights, and her own function for the retrieved cases."""

import json

import numpy as np
import pytest
from making import table, tickets, until

import cbr
from cbr.measures.weights import as_bytes


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Each ticket has a colour, which says nothing about its time."""
    events = [
        (*e[:3], e[3] | {"colour": "rgb"[int(e[0][1:]) % 3]}) for e in until(tickets(90), 170)
    ]
    base = cbr.CaseBase(tmp_path_factory.mktemp("desk") / "base.db")
    base.load(table(*events), end="close", deadline="20h")
    return base


def nearest(base, case, **asking):
    found = base.similar(case, **asking)
    return dict(zip(found["precedent"].to_pylist(), found["similarity"].to_pylist(), strict=True))


def test_the_weights_of_links_decide_who_is_nearest(base, run, tmp_path):
    hours = {"q": (0, 1, 2), "early": (0, 1, 9), "late": (0, 8, 9)}
    base.load(table(*((c, s, h) for c in hours for s, h in zip("abc", hours[c], strict=True))))
    usual = nearest(base, "q", measure="igsl")
    gap = 2 * (1 - usual["early"])
    assert gap > 0 and nearest(base, "q", weights={"a -> b": 2, "b → c": 2}) == usual
    assert nearest(base, "q", weights={("b", "c"): 0}) == pytest.approx(
        {"early": 1, "late": 1 - gap}
    )
    files = {
        "w.toml": '\ufeff[igsl]\n"B->C" = 3\n[graph]\ntime = 0',
        "w.json": '{"a->b": 1, "*": 3}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
        asking = "--measure", "igsl", "--weights", tmp_path / name, "--format", "json"
        rows = json.loads(run("similar", base.path, "q", *asking).out)
        assert [row["precedent"] for row in rows] == ["late", "early"]
        assert [row["similarity"] for row in rows] == pytest.approx([1 - gap / 4, 1 - 3 * gap / 4])


def test_weights_bring_in_a_feature_and_no_cache_mixes_them(desk):
    def colours(base, **asking):
        return {int(case[1:]) % 3 for case in nearest(base, "t4", k=15, **asking)}

    usual = nearest(desk, "t4")
    for base in (desk, cbr.CaseBase(desk.path)):
        assert colours(base, weights={"Colour": 1, "*": 0}) == {1}
        assert len(colours(base, weights={"colour": 0, "time since the start": 1})) == 3
        assert nearest(base, "t4") == usual
    features = desk.explain("t4", weights={"colour": 3, "events": 1, "*": 0}).features
    assert {one.feature: one.weight for one in features if one.weight} == {
        "colour": 0.75,
        "events": 0.25,
    }


@pytest.mark.parametrize(
    ("measure", "text", "said"),
    [
        ("graph", "insret = 1", "'insret' is no cost: did you mean 'insert'?"),
        ("igsl", '"open -> wrok" = 1', "is no link: did you mean 'open → work'?"),
        ("learned", "color = 1", "'color' is no feature: did you mean 'colour'?"),
        ("graph", "time = -1", "'time' takes a number from 0 up, not '-1'"),
        ("graph", "time = nan", "takes a number"),
        ("graph", 'time = "2"', "takes a number"),
        ("graph", "time = true", "takes a number"),
        ("graph", '"*" = 0', "at least one cost"),
        ("graph", "Time = 1\ntime = 2", "stands twice"),
        ("graph", '{"time": 1, "time": 2}', "stands twice"),
        ("graph", "[grpah]\ntime = 1", "is no measure: did you mean 'graph'?"),
        ("igsl", "[graph]\ntime = 1", "has no table for the measure igsl"),
        ("graph", "time: 1", "no TOML or JSON"),
        ("graph", "", "no names"),
    ],
)
def test_bad_weights_get_one_line(measure, text, said, desk, run, tmp_path):
    (tmp_path / "w").write_text(text)
    ran = run("classify", desk.path, "--measure", measure, "--weights", tmp_path / "w")
    assert ran.status == 2 and said in ran.err and "--weights" in ran.err.splitlines()[-1]


def test_any_weights_fit_the_kernel_in_proportion():
    rng = np.random.default_rng(0)
    for width in (1, 3, 40, 256):
        given = rng.lognormal(0, 3, (50, width)) * (rng.random((50, width)) < 0.8)
        coded = as_bytes(given).astype(int)
        assert coded.sum(axis=1).max() <= 256 and ((coded > 0) == (given > 0)).all()
        assert (np.diff(np.take_along_axis(coded, given.argsort(axis=1), 1)) >= 0).all()


def test_a_function_reranks_and_the_vote_follows_it(desk):
    def longest_of_its_colour(case, candidates):
        assert all(one.events["case"][0].as_py() == one.case for one in candidates)
        return [
            len(one.events) / 5 if one.events["colour"][0] == case["colour"][0] else None
            for one in candidates
        ]

    ids = [verdict.case for verdict in desk.classify(measure="graph")][::-1]
    asking = {"measure": "graph", "k": 12}
    usual, found = (
        desk.similar(ids, **asking),
        desk.similar(ids, rerank=longest_of_its_colour, **asking),
    )
    assert list(dict.fromkeys(usual["case"].to_pylist())) == ids and len(ids) > 3
    lengths = desk.events()["case"].to_pylist()
    for verdict in desk.classify(rerank=longest_of_its_colour, **asking):
        mine = [row["precedent"] for row in usual.to_pylist() if row["case"] == verdict.case]
        mine = [case for case in mine if (int(case[1:]) - int(verdict.case[1:])) % 3 == 0]
        wanted = sorted(((case, lengths.count(case) / 5) for case in mine), key=lambda x: -x[1])
        rows = [row for row in found.to_pylist() if row["case"] == verdict.case]
        assert [(row["precedent"], row["similarity"]) for row in rows] == wanted
        assert [(one.case, one.similarity) for one in verdict.precedents] == wanted[:5]


@pytest.mark.parametrize("answer", [[0.5], None, ["a", "b"], [2, 0]])
def test_a_function_that_gives_no_similarities_is_told_so(answer, desk):
    with pytest.raises(cbr.InputError, match=r"rerank= must give each candidate .* case 't4'"):
        desk.similar("t4", measure="graph", k=2, rerank=lambda *_: answer)


def test_costs_too_far_apart_for_whole_numbers_are_refused(desk):
    with pytest.raises(cbr.InputError, match="at most 25 times"):
        desk.similar(weights={"graph": {"insert": 1000}})
