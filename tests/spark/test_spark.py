"""Spark, in local mode, gives what one machine gives."""

import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest
import ticketing
from desks import SETTINGS, desk_events
from listing import MONDAY, TUESDAY, past, saved
from making import at, table, tickets, until
from planted import RULES, invented, wall

import cbr

pyspark = pytest.importorskip("pyspark")
pytestmark = [
    pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java 17"),
    pytest.mark.xdist_group("spark"),
]

EVENTS = [*until(tickets(330), 640), ("stuck", "open", 615), ("dormant", "open", 3)]
RUNNING = table(("new", "open", 630, {"kind": "hard"}), ("stuck", "work", 639))


@pytest.fixture(scope="module")
def spark():
    from cbr.spark.cluster import Cluster

    java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # a short life does not repay the optimiser
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"{java} -Dspark.python.daemon.module=spark_daemon")
        patch.setenv("PYTHONPATH", str(Path(ticketing.__file__).parent), prepend=os.pathsep)
        cluster = Cluster("local[2]")
    yield pyspark.sql.SparkSession.getActiveSession()
    cluster.close()


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Files that overlap, and part cases between them."""
    folder = tmp_path_factory.mktemp("history")
    for name, events in [("a", EVENTS[::2]), ("b", EVENTS[1::2]), ("c", EVENTS[:200])]:
        pyarrow.parquet.write_table(table(*events), folder / f"{name}.parquet")
    return folder


@pytest.fixture(scope="module")
def single(history, tmp_path_factory):
    base = cbr.CaseBase(tmp_path_factory.mktemp("single") / "base.db")
    base.load(history, end="close")
    return base


def test_a_folder_that_spark_wrote_gives_the_same_verdicts(spark, single, history, tmp_path):
    frame = spark.createDataFrame(pyarrow.parquet.read_table(history))
    frame.distinct().write.partitionBy("activity").parquet(str(folder := tmp_path / "written"))
    (folder / "_temporary").mkdir()
    pyarrow.parquet.write_table(RUNNING, folder / "_temporary" / "part-0.parquet")
    with cbr.SparkHistory(folder, spark=spark, end="close") as many:
        assert list(many.classify()) == list(single.classify())


@pytest.mark.parametrize("partitions", [1, 3])
def test_verdicts_equal_those_of_one_machine(partitions, spark, history, single):
    with cbr.SparkHistory(history, spark=spark, partitions=partitions, end="close") as many:
        own = {"measure": "graph"} if partitions > 1 else {"weights": {"kind": 5}}
        for logs, asking in [([], {}), ([RUNNING], {"measure": "igsl", "k": 7}), ([], own)]:
            wanted = single.classify(*logs, **asking)
            assert list(many.classify(*logs, **asking)) == list(wanted)
            assert any(verdict.precedents for verdict in wanted)
        assert many.explain("stuck").reasons == single.explain("stuck").reasons


def test_the_sample_of_a_larger_history_is_the_same(spark, base, tmp_path):
    cbr.generate(tmp_path / "orders", 21_000, files=2, running=20)
    base.load(tmp_path / "orders", end="Deliver", label="delay")
    rules = {"end": "Deliver", "label": "delay"}
    with cbr.SparkHistory(tmp_path / "orders", spark=spark, partitions=3, **rules) as many:
        assert list(many.classify(measure="igsl")) == list(base.classify(measure="igsl"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_data_frame_at_a_past_moment(spark, single):
    with cbr.SparkHistory(spark.createDataFrame(table(*EVENTS)), end="close") as many:
        assert list(many.classify(at=at(200))) == list(single.classify(at=at(200)))


def test_kept_partitions_serve_the_next_run_until_damaged(spark, history, single, run, tmp_path):
    asking = "--measure", "igsl", "--format", "json"
    command = "classify", "--spark", "local[2]", history, "--end", "close", "--keep", tmp_path
    wanted, part = run("classify", single.path, *asking).out, tmp_path / "igsl.index.1"
    assert run(*command, *asking).out == wanted
    written = part.stat().st_mtime_ns
    assert run(*command, *asking).out == wanted and part.stat().st_mtime_ns == written
    part.write_bytes(part.read_bytes()[:-99])
    assert run(*command, *asking).out == wanted


def test_discovery_sums_the_counts(spark, history, run, tmp_path):
    asking = "--end", "close", "--out", tmp_path / "net.pnml", "--format", "json"
    many = json.loads(run("discover", history, "--spark", "local[2]", *asking).out)
    single = cbr.discover(history, end="close", backend="cpu")
    assert many | {"backend": "cpu"} == single.to_dict()
    assert (tmp_path / "net.pnml").read_text(encoding="utf-8") == single.to_pnml()


def test_an_executor_names_a_bad_row(spark, run, tmp_path):
    (tmp_path / "bad.csv").write_text("case,activity,time\na,open,2024-01-01\na,close,soon\n")
    ran = run("classify", "--spark", "local[2]", tmp_path, "--end", "close")
    assert ran.status == 2 and "bad.csv: line 3: cannot read the time 'soon'" in ran.err


def test_slas_and_the_outlook_equal_those_of_one_machine(spark, base, tmp_path):
    pyarrow.parquet.write_table(desk_events(9), tmp_path / "desk.parquet")
    rules = SETTINGS | {"hours": "Priority: P1=24/7, *=Mon-Fri 9-17", "keep_paused": "Reopened"}
    again = {"from": ["Open", "Waiting for customer"], "to": "Status=In Progress & Team!=Apps"}
    rules |= {"sla": {"response": SETTINGS["sla"]["response"] | again | {"repeat": True}}}
    rules |= {"holidays": "2025-01-07 13:00..2025-01-08"}
    base.load(tmp_path / "desk.parquet", config=rules)
    with cbr.SparkHistory(tmp_path / "desk.parquet", spark=spark, config=rules) as many:
        wanted = list(base.classify(sla="all"))
        assert list(many.classify(sla="all")) == wanted
        assert many.outlook(by="Team") == base.outlook(by="Team")
    assert len({(verdict.sla, verdict.paused) for verdict in wanted}) == 4


def test_lists_of_cases_give_what_a_base_gives(spark, base, tmp_path):
    files = saved(tmp_path, a=TUESDAY, b=past(), c=MONDAY)
    base.load(files)
    wanted = list(base.classify(measure="igsl"))
    assert {verdict.case for verdict in wanted} == {"reopened", "gone"}
    with cbr.SparkHistory(files, spark=spark, partitions=3) as history:
        assert list(history.classify(measure="igsl")) == wanted


def test_no_partition_takes_its_share_of_a_history_for_a_list(spark, tmp_path):
    days = {"Open": "2024-03-14", "Done": "2024-03-15"}
    rows = [(f"P-{i}", step, days[step], *days.values()) for step in days for i in range(20)]
    names = ["Issue key", "Status", "Updated", "Created", "Resolved"]
    frame = spark.createDataFrame([("new", *rows[0][1:]), *rows], names).repartition(2, "Status")
    with cbr.SparkHistory(frame) as history:
        assert [verdict.case for verdict in history.classify(measure="igsl")] == ["new"]


def test_queues_text_and_other_targets_equal_those_of_one_machine(spark, base, tmp_path):
    events = invented(0)[1]
    events[events.Updated <= wall(70 * 8)].to_csv(tmp_path / "desk.csv", index=False)
    base.load(tmp_path / "desk.csv", **RULES)
    assert base.info().self_test.groups["queues"]
    with cbr.SparkHistory(tmp_path / "desk.csv", spark=spark, partitions=2, **RULES) as many:
        assert list(many.classify()) == list(base.classify())
        assert many.predict(target="next") == base.predict(target="next")


def test_statuses_and_moved_keys_give_what_a_base_gives(spark, base, tmp_path):
    steps = {f"P-{i}": "Open,In Progress,Done" for i in range(20)}
    steps |= {"back": "Open,Done,In Progress", "twin": "Open,Duplicate", "OLD-1": "Open"}
    events = ticketing.history(**steps)
    events.loc[len(events)] = "NEW-1", "In Progress", events["Updated"].max()
    events["Issue id"] = events["Issue key"].replace({"OLD-1": "NEW-1"}).factorize()[0]
    events.to_csv(path := tmp_path / "history.csv", index=False)
    base.load(path)
    wanted = list(base.classify(measure="igsl"))
    assert {verdict.case for verdict in wanted} == {"back", "NEW-1"}
    with cbr.SparkHistory(path, spark=spark, partitions=3) as many:
        assert list(many.classify(measure="igsl")) == wanted


def test_missing_tickets_need_the_same_answer_as_in_a_base(spark, base, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in ("finished", "monday", "tuesday")]
    ticketing.export(ticketing.LIST, *ticketing.finished()).to_csv(files[0], index=False)
    for file, keys, hour in zip(files[1:], ["abc", "ab"], [1, 24], strict=True):
        rows = [(key, "Open", "red", 0, hour, None) for key in keys]
        ticketing.export(ticketing.LIST, *rows).to_csv(file, index=False)
    with pytest.raises(cbr.InputError, match="missing='closed'"):
        cbr.SparkHistory(files, spark=spark)
    base.load(files, missing="closed")
    wanted = list(base.classify(measure="igsl"))
    assert {verdict.case for verdict in wanted} == {"a", "b"}
    with cbr.SparkHistory(files, spark=spark, partitions=2, missing="closed") as many:
        assert list(many.classify(measure="igsl")) == wanted


def test_the_end_is_inferred_as_in_a_base(spark, base, tmp_path):
    cbr.generate(path := tmp_path / "orders.csv", 400, running=40)
    base.load(path)
    wanted = list(base.classify(measure="igsl"))
    assert len(wanted) == 40
    with cbr.SparkHistory(path, spark=spark, partitions=2) as many:
        assert list(many.classify(measure="igsl")) == wanted
