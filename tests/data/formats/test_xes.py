"""XES and OCEL 1, in and out."""

import json

import pytest
from making import at, exported, read, table

import cbr
from cbr.data.formats import chunks
from cbr.db import segments, snapshot


def event(hour, more=""):
    time = f'<date key="time:timestamp" value="{at(hour).isoformat()}"/>'
    return f'<event><string key="concept:name" value="x"/>{time}{more}</event>'


def trace(name, *events):
    named = "" if name is None else f'<string key="concept:name" value="{name}"/>'
    return f"<trace>{named}{''.join(events)}</trace>"


@pytest.fixture(params=[("", 1 << 20), ("", 300), ("<!-- for expat -->", 1 << 20), ("<!---->", 9)])
def log(request, monkeypatch):
    between, size = request.param
    monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
    return lambda *traces: f"<log>{between.join(traces)}</log>"


def test_unnamed_traces_are_cases_of_their_own(log, tmp_path, caplog):
    both = event(1), event(2)
    found = read(tmp_path, log(trace(None, *both), trace("1", *both), trace(" ", *both)))
    first = at(1).isoformat()
    lengths = {case: len(events) for case, events in found.items()}
    assert lengths == {f"trace 1 {first}": 2, "1": 2, f"trace 3 {first}": 2}
    assert "named 2 unnamed traces" in caplog.text and "same name" not in caplog.text
    assert not read(tmp_path, log(trace(None, event(5)))).keys() & found.keys()


def test_two_traces_of_one_name_are_reported(log, tmp_path, caplog):
    names = ["a", "a", "b", "c", "d", "b"]
    found = read(tmp_path, log(*(trace(name, event(i)) for i, name in enumerate(names))))
    assert [len(found[name]) for name in "abcd"] == [2, 2, 1, 1]
    assert caplog.text.rstrip().endswith("the same name count as one case: 'a', 'b'")


def test_unnamed_instances_of_mxml(tmp_path):
    entry = "<WorkflowModelElement>x</WorkflowModelElement><Timestamp>2024-01-01</Timestamp>"
    case = f"<ProcessInstance><AuditTrailEntry>{entry}</AuditTrailEntry></ProcessInstance>"
    assert len(read(tmp_path, f"<WorkflowLog><Process>{case * 3}</Process></WorkflowLog>")) == 3


def test_the_start_timestamp_of_pm4py(log, tmp_path):
    start = f'<date key="start_timestamp" value="{at(1).isoformat()}"/>'
    text = log(trace("z", event(0)), trace("a", event(2, start), event(3)))
    steps = [(each["time"], each.get("lifecycle")) for each in read(tmp_path, text)["a"]]
    assert steps == [(at(1), "start"), (at(2), "complete"), (at(3), "complete")]
    assert len(read(tmp_path, text, start_time="none")["a"]) == 2
    assert len(read(tmp_path, text, start_time="start_timestamp")["a"]) == 3


def test_an_export_has_typed_case_attributes_and_loads_the_same(base, tmp_path, monkeypatch):
    import pm4py

    monkeypatch.setattr(segments, "EVENTS", 4)
    monkeypatch.setattr(snapshot, "CHUNK_EVENTS", 4)
    events = []
    for i in range(8):
        shared = {"n": str(i), "cost": f"{i}.50", "vip": "true", "zip": f"0{i}", "case:area": "é<"}
        shared |= {"due": "2024-02-01T10:00:00Z", "org:resource": "x", "start_timestamp": "soon"}
        shared |= {"late_text": "1" if i < 7 else "many"} | ({"rare": "5"} if i == 3 else {})
        events.append((f"c{i}", "open", i, shared | {"moves": "1", "first": "2"}))
        events.append((f"c{i}", "close", i + 1, shared | {"moves": "1" if i < 7 else "2"}))
    base.load(table(*events), end="close", resource="none", start_time="none")
    base.export(path := tmp_path / "out.xes")
    found = {t.attributes["concept:name"]: t for t in pm4py.read_xes(str(path), "iterparse", True)}
    wanted = {"n": 3, "cost": 3.5, "vip": True, "zip": "03", "area": "é<", "late_text": "1"}
    wanted |= {"rare": 5, "due": at(31 * 24 + 10)}
    for name, value in wanted.items():
        theirs = found["c3"].attributes[name]
        assert theirs == value and isinstance(theirs, type(value)) and name not in found["c3"][0]
    assert (found["c3"][0]["moves"], found["c3"][0]["first"]) == (1, 2)
    again = cbr.CaseBase(tmp_path / "again.db")
    again.load(path, end="close")
    assert exported(again) == exported(base)


@pytest.mark.parametrize("kind", ["jsonocel", "xmlocel"])
def test_ocel_1_as_pm4py_writes_it(kind, tmp_path):
    import pm4py

    def happened(activity, hour, *objects, **values):
        said = [activity, at(hour).isoformat(), objects, values]
        return {
            f"ocel:{k}": v
            for k, v in zip(("activity", "timestamp", "omap", "vmap"), said, strict=True)
        }

    document = {f"ocel:global-{scope}": {} for scope in ("log", "event", "object")}
    document["ocel:events"] = {
        "1": happened("open", 0, "o", "i", price=5.5),
        "2": happened("pick", 1, "i"),
    }
    document["ocel:objects"] = {
        "o": {"ocel:type": "order", "ocel:ovmap": {}},
        "i": {"ocel:type": "item", "ocel:ovmap": {"color": "red"}},
    }
    (tmp_path / "a.jsonocel").write_text(json.dumps(document))
    pm4py.write_ocel(pm4py.read_ocel(str(tmp_path / "a.jsonocel")), str(tmp_path / f"b.{kind}"))
    saved = (tmp_path / f"b.{kind}").read_bytes()
    with pytest.raises(cbr.InputError, match="object_type=: 'item', 'order'"):
        read(tmp_path, saved)
    assert read(tmp_path, saved, object_type="item") == {
        "i": [
            {"activity": "open", "time": at(0), "price": "5.5", "color": "red"},
            {"activity": "pick", "time": at(1), "color": "red"},
        ]
    }
