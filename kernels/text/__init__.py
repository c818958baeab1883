"""Kernels that prepare large text files for their parsers."""
