import csv
import io
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest

from cbr.kernels import cells


def split(text, coded, separator=b","):
    padded = np.frombuffer(text + b"\n" * cells.PADDING, np.uint8).copy()
    if (found := cells.split(padded, separator[0], np.array(coded))) is None:
        return None
    columns = []
    for offsets, data, codes in found:
        texts = [data[a:b].tobytes().decode() for a, b in pairwise(offsets)]
        if codes is not None:
            assert len(set(texts)) == len(texts) and set(codes) - {-1} == set(range(len(texts)))
            texts = ["" if code < 0 else texts[code] for code in codes]
        columns.append(texts)
    return [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("seed", range(24))
def test_cells_are_those_that_csv_wrote(seed):
    rng = np.random.default_rng(seed)
    separator, width = ",;\t|"[seed % 4], [2, 3, 11, 300][seed // 2 % 4]
    signs = [*"ab\0é ", *('"\n\r,;' if seed % 3 else "")]
    stems = ["".join(rng.choice(signs, rng.integers(0, [4, 20, 90][seed % 3]))) for _ in range(30)]
    words = stems + [stem + str(n) + stem for stem in stems for n in range([2, 300][seed % 2])]
    rows = np.array(words, object)[rng.integers(len(words), size=(30_000 // width, width))]
    rows = np.repeat(rows, rng.integers(1, 3, len(rows)), axis=0).tolist()
    out, quoting = io.StringIO(newline=""), [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed % 5 == 0]
    for row in rows:
        csv.writer(out, delimiter=separator, quoting=quoting).writerow(row)
        out.seek(out.tell() - 2)
        out.write(rng.choice(["\n\n", "\r\n", "\r\n\r\n"]))
    text = out.getvalue().encode()
    text = text.rstrip(b"\r\n") if seed % 2 else b"\r\n" + text
    assert split(text, rng.random(width) < 0.8, separator.encode()) == rows


@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_no_rows_and_rows_of_empty_cells(ending):
    assert split(b"", [True, False]) == split(ending * 200, [True, False]) == []
    assert split(b',"",' + ending + b",,", [True, True, False]) == [["", "", ""]] * 2


@pytest.mark.parametrize(
    "odd",
    [b"a", b"a,b,c", b"a\nb", b'5" disk,b', b'"a" ,b', b'"a"b,c', b' "a",b', b'a,"b', b'"a,b"'],
)
def test_anything_irregular_is_declined_wherever_it_falls(odd):
    for shift in range(70):
        before = b"x" * shift + b",y\n"
        assert split(before, [True, True]) == [["x" * shift, "y"]]
        for after in (b"", b"\n" + b"x,y\n" * 3000):
            assert split(before + odd + after, [True, True]) is None


def times(*texts):
    data = np.frombuffer("".join(texts).encode(), np.uint8).copy()
    offsets = np.cumsum([0, *(len(text.encode()) for text in texts)], dtype=np.int32)
    found = cells.iso_times(offsets, data)
    return found and (found[0].tolist(), found[1])


@pytest.mark.parametrize("zoned", [False, True])
def test_times_are_those_that_python_reads(zoned):
    rng, texts = np.random.default_rng(0), []
    for second in rng.integers(0, 299 * 365 * 86_400, 3000).tolist():
        text = (datetime(1900, 1, 1) + timedelta(seconds=second)).isoformat(rng.choice([*"T "]))
        text += f".{rng.integers(10**6):06}"[: rng.choice([0, 2, 4, 7])]
        texts.append(text + zoned * str(rng.choice(["Z", "+02:00", "-09:30", "+00:00"])))
    read = [datetime.fromisoformat(text + "Z" * (not zoned)) for text in texts]
    epoch, unit = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
    assert times(*texts) == ([(one - epoch) // unit for one in read], zoned)


def test_any_other_text_is_left_to_the_general_reader():
    good = "2024-02-29T23:59:59.5+01:00"
    assert times(good, good)
    odd = ["", "2024-02-29", good[:-1], good + " ", good[:21], "2024-02-29T23:59:59.1234567Z"]
    changes = "2024 2023, 2024 1899, 2024 2200, -02 -13, -02 -00, 29T 00T, T23 T24, :59: :60:"
    changes += ", 59. 60., .5 ., 01:00 24:00, 01:00 01:60"
    odd += [good.replace(*change.split()) for change in changes.split(", ")]
    odd += [good[:i] + sign + good[i + 1 :] for i in range(len(good)) for sign in "/x"]
    assert not [text for text in odd if times(good, text)]
