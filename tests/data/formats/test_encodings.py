"""Bytes become the text that was saved."""

import random

import pytest
from making import read

from cbr import InputError
from cbr.data.formats import streams

WESTERN = ["año", "prüfen", "é", "€5", "ÅÄÖ", "„x“", "§§", "GRÖßE", "°C", "!!!???", "$$%&", "x"]
OTHER = ["漢字", "😀", "Привет", "ไทย", "\x1b[1m", "مرحبا", "Ã©"]
HEADS = ["a,b,c\n", "_CASE_KEY;EN\r\n", """"id"\t"step"\n""", """[{"case":"x",""", "<log><trace>"]
HEADS += ["--==--\ncase,step\n", "Nº|Ação|€\n", "\n\n04.03.2024\nFall;Zeit\n"]
WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
ROWS = "case,activity,time\na,{},2024-01-01\n"


def decoded(data, encoding=None):
    parts = iter([data])
    stream = streams.as_utf8(streams.Stream(lambda _: next(parts, b""), []), encoding)
    return stream.read_all(1 << 30).decode(), streams.GUESSED in stream.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", *WIDE[:4]])
def test_short_and_messy_texts(encoding):
    draw, western = random.Random(5), encoding == "cp1252"
    for _ in range(300):
        words = draw.sample(WESTERN if western else WESTERN + OTHER, draw.randint(1, 3))
        rows = (f"{i},{draw.choice(words)},2024-01-01\n" for i in range(draw.choice([1, 2, 99])))
        text = draw.choice(HEADS) + "".join(rows)
        assert decoded(text.encode(encoding)) == (text, western and not text.isascii())


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
@pytest.mark.parametrize("shift", range(4))
def test_the_sample_may_end_inside_a_character(encoding, shift, monkeypatch):
    monkeypatch.setattr(streams, "_SAMPLE_BYTES", 1024)
    text = ROWS * 7 + "x" * shift + "😀漢é" * 400
    assert decoded(text.encode(encoding)) == (text, False)


def test_a_lone_accent_late_in_a_large_file(tmp_path, caplog):
    def saved(rows):
        return (ROWS.format("x") + "a,x,2024-01-01\n" * rows + "b,año,2024-01-02").encode("cp1252")

    assert read(tmp_path, saved(60_000))["b"][0]["activity"] == "año"
    assert "read as cp1252" in caplog.text
    with pytest.raises(InputError, match=r"line 80003 is not UTF-8.*encoding='cp1252'"):
        read(tmp_path, saved(80_000))


@pytest.mark.parametrize(
    ("declared", "saved", "word"),
    [
        ("ISO-8859-2", "iso-8859-2", "Łódź"),
        ("windows-1251", "cp1251", "Шаг"),
        ("ISO-8859-1", "latin-1", "año"),
        ("UTF-16", "utf-16", "año"),
        ("UTF-16", "utf-16-be", "año"),
        ("UTF-16", "utf-8", "año"),
        ("ISO-8859-1", "utf-8-sig", "año"),
    ],
)
def test_an_xml_declaration(declared, saved, word):
    text = f'<?xml version="1.0" encoding="{declared}"?><log a="{word}"/>'
    assert decoded(text.encode(saved)) == (text, False)


def test_a_given_encoding_yields_only_to_a_mark():
    text = ROWS.format("Шаг")
    for saved in ("cp1251", "utf-8-sig", "utf-16"):
        assert decoded(text.encode(saved), "cp1251") == (text, False)
