"""Compiled numerical routines, which take arrays and return arrays.

The expensive ones have several implementations, called twins, in sibling modules: `serial` (one
core), `cpu` (all cores) and `cuda` (a GPU). All twins of a routine return identical results. The
package's `__init__` chooses one, and imports the CUDA twin only when it is needed.

Events are passed as flat arrays, in which case `i` owns the elements `offsets[i]:offsets[i + 1]`.
"""
