"""The tables with a row for each case: `cases`, `case_sources`, `tombstones` and `unchecked`."""
