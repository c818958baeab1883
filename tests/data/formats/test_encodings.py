"""Bytes become the text that was saved, or are refused with their line."""

import json
import random

import pytest
from chunking import in_small_chunks
from making import exported, read

from cbr import InputError
from cbr.data.formats import chunks, encodings
from cbr.data.formats.streams import ByteStream

WORDS = {"cp1252": "prüfen", "cp1250": "příjem", "cp1251": "Приём", "shift_jis": "受付ポ表"}
HEADER = "case,activity,time\n"
ROW = "{},{},2024-01-01\n"
TRACE = (
    '<trace><string key="concept:name" value="{}"/><event><string key="concept:name" value="{}"/>'
    '<date key="time:timestamp" value="2024-01-01T00:00:00Z"/></event></trace>\n'
)


def decoded(data, encoding=None, remembered=None):
    parts = iter([data])
    stream = encodings.to_utf8(ByteStream(lambda _: next(parts, b""), []), encoding, remembered)
    return stream.read_all(1 << 30).decode()


def log_text(kind, last_activity, rows=300):
    """Return a log whose case `z` has this activity, on the line `rows + 2`."""
    events = [*((f"c{i}", "x") for i in range(rows)), ("z", last_activity)]
    if kind == "csv":
        return HEADER + "".join(ROW.format(*event) for event in events)
    if kind == "xes":
        return "<log>\n" + "".join(TRACE.format(*event) for event in events) + "</log>"
    lines = [
        json.dumps({"case": case, "activity": activity, "time": "2024-01-01"}, ensure_ascii=False)
        for case, activity in events
    ]
    return "\n" + "\n".join(lines) if kind == "jsonl" else "[\n" + ",\n".join(lines) + "]"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(encodings, "_READ_BYTES", 101)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)


@pytest.mark.parametrize("kind", ["csv", "xes", "jsonl", "json"])
@pytest.mark.parametrize("encoding", WORDS)
def test_a_legacy_file_is_refused_with_its_line_and_right_with_the_flag(kind, encoding, tmp_path):
    data = log_text(kind, WORDS[encoding]).encode(encoding)
    with pytest.raises(InputError, match=r"line 302 is not UTF-8.*encoding='cp1252'"):
        read(tmp_path, data, jobs=1)
    assert read(tmp_path, data, encoding=encoding, jobs=1)["z"][0]["activity"] == WORDS[encoding]


@pytest.mark.parametrize("encoding", ["cp1252", "shift_jis", "utf-16"])
def test_bytes_that_the_given_encoding_lacks_are_refused_with_their_line(encoding):
    bad = b"\0\xd8a\0" if encoding == "utf-16" else b"\x81\n"
    for rows in range(1, 60):
        data = ("Ċ\n" if encoding == "utf-16" else "§x\n") * rows
        with pytest.raises(InputError, match=f"line {rows + 1} is not {encoding}"):
            decoded(data.encode(encoding) + bad, encoding)


def test_a_bad_byte_in_a_late_chunk_is_named_and_nothing_is_stored(base, tmp_path, monkeypatch):
    in_small_chunks(monkeypatch, 2000)
    rows = [ROW.format(f"c{i // 3}", "año" if i == 700 else "x") for i in range(900)]
    (log := tmp_path / "log.csv").write_bytes("".join([HEADER, *rows]).encode("cp1252"))
    with pytest.raises(InputError, match="line 702 is not UTF-8"):
        base.load(log)
    assert not base.path.exists()
    base.load(log, encoding="cp1252")
    assert exported(base)["c233"][1]["activity"] == "año"


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_overrules_any_other_encoding(saved):
    text = log_text("csv", "😀漢é" * 99)
    assert decoded(text.encode(saved)) == decoded(text.encode(saved), "cp1251", "cp1250") == text


def test_utf16_without_a_mark_needs_the_flag(tmp_path):
    data = log_text("csv", "x").encode("utf-16-le")
    with pytest.raises(InputError, match="encoding="):
        read(tmp_path, data)
    assert len(read(tmp_path, data, encoding="utf-16-le")) == 301


@pytest.mark.parametrize(
    ("declared", "saved", "word"),
    [
        ("ISO-8859-2", "iso-8859-2", "Łódź"),
        ("windows-1251", "cp1251", "Шаг"),
        ("UTF-16", "utf-16", "año"),
        ("UTF-16", "utf-8", "año"),
        ("ISO-8859-1", "utf-8-sig", "año"),
    ],
)
def test_an_xml_declaration_overrules_a_remembered_encoding(declared, saved, word):
    text = f'<?xml version="1.0" encoding="{declared}"?><log a="{word}"/>'
    assert decoded(text.encode(saved), remembered="cp1252") == text


@pytest.mark.parametrize("remembered", [*WORDS, "iso2022_jp"])
def test_a_remembered_encoding_yields_to_utf8_wherever_that_first_shows(remembered):
    draw, word = random.Random(5), WORDS.get(remembered, "受付")
    for _ in range(100):
        text = log_text("csv", word, draw.randrange(40)) + ROW.format("y", word) * draw.randrange(9)
        for saved in (remembered, "utf-8"):
            assert decoded(text.encode(saved), remembered=remembered) == text


def test_a_damaged_utf8_export_is_not_read_in_the_remembered_encoding():
    with pytest.raises(InputError, match="line 303 is not UTF-8"):
        decoded(log_text("csv", "año").encode() + b"b,a\xc3", remembered="cp1252")


def test_a_base_keeps_its_encoding_past_a_utf8_export(base, tmp_path):
    log = tmp_path / "log.csv"
    for case, saved, given in [
        ("a", "cp1251", "cp1251"),
        ("b", "utf-8", None),
        ("c", "cp1251", ""),
    ]:
        log.write_bytes((HEADER + ROW.format(case, "Приём")).encode(saved))
        base.load(log, encoding=given or None)
    assert [events[0]["activity"] for events in exported(base).values()] == ["Приём"] * 3
