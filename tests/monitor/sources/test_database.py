"""`--follow` on a database: SQLite, and a real PostgreSQL."""

import re

import pytest
import sqlalchemy as sa
from making import at, exported
from monitoring import activities, eventually, running, sources
from postgres import postgres
from sqlalchemy.dialects import mssql

from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.data.sources.cursors import CursorTable
from cbr.data.sources.subqueries import wrap_query
from cbr.db.snapshot import open_snapshot

HISTORY = "CREATE TABLE history (id integer, ticket text, activity text, time timestamp)"


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


class Database:
    def __init__(self, url):
        self.url, self.engine = url, sa.create_engine(url, poolclass=sa.NullPool)
        self.run("DROP TABLE IF EXISTS history", HISTORY, 'DROP TABLE IF EXISTS "My tickets"')

    def run(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def add(self, *rows):
        self.run(*(insert(*row) for row in rows))

    def followed(self, base, cursor="id", look_back_s=300, **reading):
        reading = ReadOptions(**reading or {"table": "history"})
        follow = (f"db={self.url}",)
        return running(
            base, follow=follow, cursor=cursor, look_back=f"{look_back_s}s", reading=reading
        )


def stamp(hours):
    return f"'{at(hours):%Y-%m-%d %H:%M:%S}'"


def insert(number, case, activity, hours):
    return f"INSERT INTO history VALUES ({number}, '{case}', '{activity}', {stamp(hours)})"


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    on_disk = f"sqlite:///{tmp_path / 'desk.sqlite'}"
    return Database(on_disk if request.param == "sqlite" else request.getfixturevalue("server"))


@pytest.mark.parametrize("cursor", ["ID", "time"])
def test_a_history_arrives_once_with_ties_repeats_and_late_rows(
    desk, database, cursor, monkeypatch
):
    monkeypatch.setattr("cbr.data.sources.cursors.PAGE_ROWS", 3)
    database.add(*[(10 + i, f"a{i}", "open", 400) for i in range(7)], (20, "a0", "work", 402))
    with database.followed(desk, cursor) as client:
        eventually(lambda: activities(client, "a0") == ["open", "work"])
        database.add((21, "a0", "work", 402))
        eventually(lambda: activities(client, "a0") == ["open", "work", "work"])
        database.add((18, "a1", "work", 401))
        eventually(lambda: activities(client, "a1") == ["open", "work"])
    database.add((19, "a2", "work", 401), (22, "a2", "close", 402))
    with database.followed(desk, cursor) as client:
        eventually(lambda: activities(client, "a2") == ["open", "work", "close"])
        assert "pa55word" not in client.get("/healthz").text
    found = exported(desk)
    assert [len(found[f"a{i}"]) for i in range(7)] == [3, 2, 3, 1, 1, 1, 1]
    assert b"pa55word" not in desk.path.read_bytes()


def test_a_row_for_each_case_replaces_its_earlier_state(desk, database):
    database.run(
        'CREATE TABLE "My tickets" (ticket text, open timestamp, close timestamp, kind text,'
        " version integer)",
        f"""INSERT INTO "My tickets" VALUES ('x', {stamp(400)}, NULL, 'easy', 1)""",
    )
    reading = {"table": "My tickets", "case": "ticket", "milestone": ["open", "close"]}
    with database.followed(desk, "version", **reading) as client:
        eventually(lambda: activities(client, "x") == ["open"])
        database.run(
            f"""UPDATE "My tickets" SET open = {stamp(399)}, close = {stamp(405)}, version = 2"""
        )
        eventually(lambda: activities(client, "x") == ["open", "close"])
    assert [event["time"] for event in exported(desk)["x"]] == [at(399), at(405)]


def test_a_query_is_followed_and_a_failure_heals(desk, database):
    query = "SELECT * FROM history WHERE ticket LIKE 'x:y%' -- ours;"
    database.run("DROP TABLE history")
    with database.followed(desk, query=query) as client:
        assert "history" in eventually(lambda: sources(client)["db"]["error"])
        database.run(HISTORY)
        database.add((1, "other", "open", 400), (2, "x:y", "open", 400))
        eventually(lambda: activities(client, "x:y") and sources(client)["db"]["ok"])
        assert not activities(client, "other")


def test_a_transaction_that_commits_late_is_read_but_not_for_ever(desk, server):
    database = Database(server)
    database.add((1, "old", "open", 400))
    with database.followed(desk, look_back_s=0.01) as client:
        eventually(lambda: activities(client, "old"))
        database.add((5, "old", "work", 401))
        eventually(lambda: len(activities(client, "old")) == 2)
        eventually(lambda: lowest_mark(desk) == 5)
    with database.engine.connect() as slow:
        slow.exec_driver_sql(insert(6, "slow", "open", 402))
        database.add((7, "quick", "open", 402), (2, "too late", "open", 402))
        with database.followed(desk) as client:
            eventually(lambda: activities(client, "quick"))
            slow.commit()
            eventually(lambda: activities(client, "slow"))
            assert not activities(client, "too late")


def lowest_mark(base):
    with open_snapshot(base.path) as snapshot:
        return snapshot.get_setting("monitor:follow:db")["marks"][0][1][1]


def test_a_database_needs_a_cursor(desk, run):
    ran = run("serve", desk.path, "--port", 0, "--follow", "postgresql://me:p@ss/w0rd@127.0.0.1/x")
    assert ran.status == 2 and "--cursor" in ran.err and "w0rd" not in ran.err


@pytest.mark.parametrize("look_back_s", [0.01, 300])
def test_no_restart_brings_back_a_forgotten_case(desk, tmp_path, look_back_s):
    database = Database(f"sqlite:///{tmp_path / 'desk.sqlite'}")
    database.add((1, "kept", "open", 400), (2, "gone", "open", 400))
    with database.followed(desk, look_back_s=look_back_s) as client:
        eventually(lambda: activities(client, "gone"))
    desk.forget("gone")
    for number in (3, 4):
        database.add((number, f"new{number}", "open", 401))
        with database.followed(desk, look_back_s=look_back_s) as client:
            eventually(lambda case=f"new{number}": activities(client, case))
            assert activities(client, "kept") and not activities(client, "gone")


def test_a_later_row_without_a_cursor_value_is_read_once(desk, database):
    database.add((1, "a", "open", 400))
    with database.followed(desk, look_back_s=0.01) as client:
        eventually(lambda: activities(client, "a"))
        eventually(lambda: lowest_mark(desk) == 1)
        database.add(("NULL", "b", "open", 401))
        eventually(lambda: activities(client, "b"))
    database.add(("NULL", "b", "work", 402))
    with database.followed(desk, look_back_s=0.01) as client:
        eventually(lambda: "work" in activities(client, "b"))
        assert activities(client, "b") == ["open", "work"]


def test_a_cursor_in_local_time_loses_no_row_when_the_clocks_go_back(desk, database):
    database.run("INSERT INTO history VALUES (1, 'a', 'open', '2024-10-27 02:59:00')")
    reading = {"table": "history", "timezone": "Europe/Berlin"}
    with database.followed(desk, "time", look_back_s=0.01, **reading) as client:
        eventually(lambda: activities(client, "a") and lowest_mark(desk))
        database.run("INSERT INTO history VALUES (2, 'b', 'open', '2024-10-27 02:00:00')")
        eventually(lambda: activities(client, "b") == ["open"])
        assert activities(client, "a") == ["open"]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql"])
def test_a_materialized_view_with_infinite_times_is_loaded_and_followed(server, scheme):
    Database(server).run(
        f"""CREATE MATERIALIZED VIEW {scheme}_view AS
        SELECT ticket, 'open' AS activity, {stamp(1)}::timestamp AS time, changed::timestamp,
            changed::date AS day, changed::timestamptz AS instant
        FROM (VALUES ('a', 'infinity'), ('b', '2024-01-01'), ('c', '-infinity')) v(ticket, changed)
        """
    )
    url = server.replace("postgresql+psycopg", scheme)
    options = ReadOptions(table=f"{scheme}_view")
    assert read_log([url], options).ids.to_pylist() == ["a", "b", "c"]
    for cursor in ("changed", "day", "instant"):
        pages = CursorTable(url, options, cursor).pages(None, with_nulls=True)
        assert [[row[0] for row in rows] for rows in pages] == [["a", "c"], ["b"]]


@pytest.mark.parametrize(
    ("query", "before", "inner", "after"),
    [
        ("SELECT * FROM t ORDER BY id; -- ours", "", "SELECT * FROM t", ""),
        ("select top 9 * from t order by id", "", "select top 9 * from t order by id", ""),
        (
            "SELECT a FROM t ORDER BY a OFFSET 1 ROWS",
            "",
            "SELECT a FROM t ORDER BY a OFFSET 1 ROWS",
            "",
        ),
        ("SELECT offset FROM t ORDER BY 1", "", "SELECT offset FROM t", ""),
        (
            "SELECT [order], 'order by :x', RANK() OVER (ORDER BY a) r /* /* ( */ order */ FROM t",
            "",
            "SELECT [order], 'order by :x', RANK() OVER (ORDER BY a) r /* /* ( */ order */ FROM t",
            "",
        ),
        (
            ";WITH a (x) AS (SELECT ':)'), b AS (SELECT x FROM a) SELECT * FROM b WITH (NOLOCK) "
            "ORDER BY x OPTION (MAXRECURSION 0);",
            "WITH a (x) AS (SELECT ':)'), b AS (SELECT x FROM a) ",
            "SELECT * FROM b WITH (NOLOCK)",
            " OPTION (MAXRECURSION 0)",
        ),
    ],
)
def test_a_query_is_wrapped_as_sql_server_allows(query, before, inner, after):
    dialect, cursor = mssql.dialect(), sa.column("id")

    def to_sql(select):
        text = str(select.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
        return re.sub(r"\s+", " ", text).strip()

    wrapped, source = wrap_query(query, dialect), f"* FROM ({inner} ) AS followed"
    assert to_sql(wrapped.where(sa.false())) == f"{before}SELECT {source} WHERE 0 = 1{after}"
    page = wrapped.where(sa.true(), cursor >= 5).order_by(cursor).limit(3)
    assert to_sql(page) == f"{before}SELECT TOP 3 {source} WHERE id >= 5 ORDER BY id{after}"
