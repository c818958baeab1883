"""Findings as files: the map as SVG and DOT, and the net as PNML."""
