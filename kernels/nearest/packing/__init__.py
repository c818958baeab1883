"""Lay rows out in tiles, ordered like a k-d tree so that a search can skip most of them.

The tree grows level by level. Each node is sorted by its widest column and cut near the middle,
until it lies within a tile. Both twins give the same bytes.
"""
