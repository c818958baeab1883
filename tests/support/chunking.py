"""Make a small log take the way of a large one."""


def in_small_chunks(monkeypatch, size, is_large=True, processes=False):
    settings = {
        "data.formats.chunks.CHUNK_BYTES": size,
        "data.formats.tables.CHUNK_ROWS": size // 50 + 1,
        "data.formats.tables._FIRST_ROWS": 7,
        "data.formats.delimited._PART_BYTES": size // 3 + 1,
        "data.formats.delimited._LAST_LINE_BYTES": 200,
        "data.merge.partition.MIN_EVENTS": 8,
        "data.reading.pipeline.LARGE_CHUNK_BYTES": size,
        "data.reading.pipeline.LARGE_BYTES": 0 if is_large else 1 << 60,
        "data.reading.pipeline.MIN_PROCESS_WORKERS": 2 if processes else 1000,
        "data.reading.pipeline.MIN_PROCESS_BYTES": 0,
        "db.segments.EVENTS": 40,
    }
    for name, value in settings.items():
        monkeypatch.setattr(f"cbr.{name}", value)
