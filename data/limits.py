"""Limits far above any real log. A read that exceeds one stops at once, in bounded memory."""

CELL_BYTES = 1 << 20
LINE_BYTES = 16 << 20
COLUMNS = 2_000
NESTING = 100
CASE_EVENTS = 1_000_000
ACTIVITIES = 100_000

# What must be in memory at once: one XML trace, or one JSON document.
DOCUMENT_BYTES = 512 << 20

# Rows times columns of one chunk, in formats where each event names its own attributes.
CHUNK_CELLS = 200_000_000

# Compressed data may grow by this factor, once it is past this size. Real logs grow 10 to 60 times.
EXPANSION = 300
EXPANSION_FREE_BYTES = 64 << 20
