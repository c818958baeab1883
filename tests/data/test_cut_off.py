"""A last line that was cut off inside its time is never stored with a wrong time."""

from datetime import UTC, datetime, timedelta

import pytest
from making import read

from cbr import InputError
from cbr.data.formats import chunks

LAST = datetime(2024, 11, 23, 22, 45, 37, 123000, UTC)
STYLES = {
    "ISO": lambda t: f"{t:%Y-%m-%d %H:%M:%S}",
    "fractions and an offset": lambda t: t.isoformat(timespec="milliseconds")[:-6] + "+05:30",
    "days": lambda t: f"{t:%Y-%m-%d}",
    "German": lambda t: f"{t:%d.%m.%Y %H:%M}",
    "American": lambda t: f"{t.month}/{t.day}/{t.year} {t.hour % 12 or 12}:{t:%M:%S %p}",
    "Jira": lambda t: f"{t:%d/%b/%y %I:%M %p}",
    "epoch": lambda t: str(int(t.timestamp() * 1000)),
    "a clock column": lambda t: f"{t:%Y-%m-%d,%H:%M:%S}",
}


def log_text(style):
    times = [LAST - timedelta(hours=173 * number) for number in range(8, -1, -1)]
    header = "case,activity,date,time" if style == "a clock column" else "case,activity,time"
    return "\n".join([header, *(f"c{i},x,{STYLES[style](t)}" for i, t in enumerate(times))])


@pytest.mark.parametrize("style", STYLES)
def test_a_time_that_is_cut_anywhere_is_refused_and_a_whole_one_loads(style, tmp_path):
    text = log_text(style)
    assert read(tmp_path, text) == read(tmp_path, text + "\n")
    for stop in range(text.rindex(",") + 2, len(text)):
        with pytest.raises(InputError, match="line 10: "):
            read(tmp_path, text[:stop])


def test_the_cut_line_shows_wherever_the_blocks_end(tmp_path, monkeypatch):
    for size in range(60, 90):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
        with pytest.raises(InputError, match="line 10: the text is cut off inside the time"):
            read(tmp_path, log_text("ISO")[:-3], jobs=1)


def test_the_cut_line_can_be_set_aside(tmp_path):
    rejects = tmp_path / "bad.csv"
    cases = read(tmp_path, log_text("ISO")[:-3], skip_bad_rows=True, rejects=str(rejects))
    assert len(cases) == 8 and "c8,x,2024-11-23 22:45" in rejects.read_text()


def test_a_cut_due_date_is_refused(tmp_path):
    row = "a,x,2024-01-01,2024-01-05 17:00"
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, f"case,activity,time,due\n{row}\n{row[:-6]}")


@pytest.mark.parametrize(
    ("earlier", "last"),
    [
        ("2024-01-02 15:45:00", "2024-01-13\n"),
        ("12/22/2024 10:05", "1/23/2025 9:05"),
        ("2024-01-02 15:45:00,1500", "2024-01-03 15:45:00,15"),
    ],
)
def test_a_short_last_line_that_is_complete_loads(earlier, last, tmp_path):
    header = "case,activity,time" + ",amount" * ("," in last)
    assert list(read(tmp_path, f"{header}\na,x,{earlier}\nb,x,{last}")) == ["a", "b"]
