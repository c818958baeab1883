"""Lay rows out in tiles, ordered like a k-d tree so that a search can skip most of them.

`order` is a permutation of the rows, and a node of the tree is a range of it. The tree grows level
by level. Each node is sorted by its column of greatest weighted variance, with a counting sort, and
is cut near the middle, until it lies within one tile. The rows are then copied into tiles in that
order, and each tile gets its bounding box. Both twins return the same bytes.
"""
