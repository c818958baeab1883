"""A large batch is cut into jobs and spans, and may stay on the GPU. No verdict shows it."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from making import table, tickets, until
from twins import CUDA, simulated

import cbr
from cbr.kernels import vote
from cbr.kernels.backends import BackendError
from cbr.kernels.vote import GpuArray
from cbr.retrieve import search

GPU = pytest.param("cuda", marks=CUDA)


def asked(count):
    """Finished and running tickets, some of which the base has too."""
    events = table(*tickets(count))
    cut = pc.and_(pc.equal(events["activity"], "close"), pc.ends_with(events["case"], "3"))
    return events.filter(pc.invert(cut))


@pytest.mark.parametrize("how", [{}, {"measure": "igsl", "top": 50}, {"at": "2024-01-20"}])
def test_jobs_and_spans_change_no_verdict(base, monkeypatch, how):
    base.load(table(*tickets(60)), end="close", deadline="20h")
    base.revise(base.classify(asked(3))[0].precedents[0].case, note="called them")
    whole = base.classify(asked(90), **how).to_arrow()
    monkeypatch.setattr("cbr.service.scoring.JOB_CASES", (17, 17))
    monkeypatch.setattr("cbr.cases.verdicts.SPAN_ROWS", 7)
    monkeypatch.setattr("cbr.cases.verdicts._COMPARED", 9)
    monkeypatch.setattr("cbr.kernels.events.EVENTS_PER_THREAD", 10)
    monkeypatch.setattr("cbr.kernels.events.count_threads", lambda: 3)
    assert len(whole) > 20 and base.classify(asked(90), **how).to_arrow().equals(whole)
    assert not any(map(pa.types.is_dictionary, whole.schema.types))


@pytest.fixture
def on_gpu(monkeypatch):
    """Even a few queries stay on the device. The simulator would take minutes for the search."""
    monkeypatch.setattr("cbr.kernels.vote.cuda.FROM_QUERIES", 2)
    if simulated("cuda"):
        for name in ("find_nearest", "find_nearest_chains"):
            real = getattr(search, name)
            monkeypatch.setattr(search, name, lambda *given, real=real: real(*given[:-1], "cpu"))
        monkeypatch.setattr(search, "find_nearest_on_device", lambda *_: False)
        monkeypatch.setattr("cbr.service.scoring.map_in_threads", map)  # it bears one thread


@pytest.mark.parametrize("backend", [GPU])
@pytest.mark.parametrize("pause", [None, "work"])
def test_a_batch_on_the_gpu_gets_the_same_verdicts(base, on_gpu, monkeypatch, backend, pause):
    base.load(table(*tickets(30)), end="close", deadline="20h", pause=pause)
    log, tallied = asked(14 if simulated(backend) else 900), []
    ask = partial(base.classify, log, at="last-event")
    base.revise(ask()[0].precedents[0].case, barred=True)
    real = vote.get_processor
    monkeypatch.setattr("cbr.kernels.vote.get_processor", lambda *x: tallied.append(x) or real(*x))
    for measure in ("igsl", "learned", "graph"):
        ask(measure=measure, backend=backend)  # sends the index
        on_cpu = ask(measure=measure, backend="cpu").to_arrow()
        assert ask(measure=measure, backend=backend).to_arrow().equals(on_cpu)
    assert any(len(x) == 3 and isinstance(x[0], GpuArray) for x in tallied)
    assert base.similar(None, log, backend=backend).equals(base.similar(None, log, backend="cpu"))


@pytest.mark.parametrize("backend", [GPU])
def test_so_do_open_cases_with_trees_pauses_and_two_index_parts(base, on_gpu, backend):
    events = until(tickets(260), 500)
    events += [("quiet", "open", 100)]  # silence has ended it, so it is in a part of its own
    rules = {"deadline": "20h", "pause": "work", "hours": "Mon-Sat 6-22", "quiet_after": "60h"}
    base.load(table(*events), end="close", **rules)
    assert base.info().self_test.trees_share
    for ask in (base.classify, base.outlook):
        assert list(ask(backend=backend)) == list(ask(backend="cpu"))


@pytest.mark.parametrize("backend", [GPU])
def test_so_do_a_user_s_measure_and_adaptation(base, on_gpu, backend):
    base.load(table(*tickets(30)), end="close", deadline="20h", pause="work")
    progress = cbr.FeatureMeasure("progress", lambda features: features.select(["events"]))
    log = asked(14 if simulated(backend) else 900)
    ask = partial(base.classify, log, at="last-event", measure=progress)
    ask(backend=backend)  # sends the index
    for how in ({}, {"adapt": lambda given: (1.5 * given.remaining_s, given.similarity)}):
        on_cpu = ask(backend="cpu", **how).to_arrow()
        assert ask(backend=backend, **how).to_arrow().equals(on_cpu)


@pytest.mark.parametrize("backend", [GPU])
def test_auto_goes_on_with_the_cpu_when_the_vote_fails(base, on_gpu, monkeypatch, backend, caplog):
    base.load(table(*tickets(30)), end="close", deadline="20h")
    ask = partial(base.classify, table(*tickets(8)), measure="igsl")
    monkeypatch.setattr("cbr.kernels.nearest._failed", set())
    monkeypatch.setattr("cbr.kernels.nearest._estimate_search_saving_s", lambda *_: 9)
    assert ask().backend == "cuda"
    monkeypatch.setattr("cbr.kernels.vote.device.tally_votes", None)
    with pytest.raises(BackendError, match="the GPU failed"):
        ask(backend=backend)
    assert ask().to_arrow().equals(ask(backend="cpu").to_arrow())
    assert ask().backend == "cpu" and caplog.text.count("the CPU goes on") == 1
