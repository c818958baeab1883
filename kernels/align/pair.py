"""Align one query with one row. Each twin compiles these plain functions for itself.

A query has `links`, each of which is `step << 16 | previous step`, and `times`. `masks` has a bit
for each of its positions, which is set in `masks[letter * words + word]` for the letter at that
position.
"""

from __future__ import annotations

from typing import Any

from numpy import int32, int64, uint32, uint64

from .sequences import FAR, LETTERS, NO_STEP


def bound_cost(edits: int, n: int, m: int, costs: Any) -> int:
    """Return a lower bound on the cost of an alignment with at least this many edits."""
    edit_cost = min(costs[0], costs[1], costs[2])
    return (edits - abs(m - n)) * edit_cost + ((m - n) * costs[0] if m > n else (n - m) * costs[1])


def count_edits(
    masks: Any, n: int, steps: Any, first: int, m: int, max_edits: int, carries: Any
) -> int:
    """Return the Levenshtein distance, by Myers' bit-vector algorithm.

    It may stop early and return any count above `max_edits`, because the distance is summed along
    the diagonal that ends in the last cell, where it never decreases.
    """
    bit, words = uint64(1), (n + 63) >> 6
    edits: Any = abs(n - m)
    if words == 1:
        rises, falls = ~uint64(0), uint64(0)
        for j in range(m):
            equal = masks[steps[uint64(first + j)] & (LETTERS - 1)]
            same = (((equal & rises) + rises) ^ rises) | equal | falls
            if j + n >= m:
                edits += int64(~same >> uint64(j + n - m) & bit)
                if edits > max_edits:
                    break
            up, down = (falls | ~(same | rises)) << bit | bit, (same & rises) << bit
            rises, falls = down | ~(same | up), up & same
        return edits
    for word in range(words):
        carries[2 * word], carries[2 * word + 1] = ~uint64(0), uint64(0)
    for j in range(m):
        at, i = int64(steps[uint64(first + j)] & (LETTERS - 1)) * words, j + n - m
        up_carry, down_carry = bit, uint64(0)
        for word in range(words):
            rises, falls = carries[2 * word], carries[2 * word + 1]
            equal = masks[uint64(at + word)] | down_carry
            same = (((equal & rises) + rises) ^ rises) | equal | falls
            if i >> 6 == word:
                edits += int64(~same >> uint64(i & 63) & bit)
            up, down = falls | ~(same | rises), same & rises
            up, up_carry = up << bit | up_carry, up >> uint64(63)
            down, down_carry = down << bit | down_carry, down >> uint64(63)
            carries[2 * word], carries[2 * word + 1] = down | ~(same | up), up & same
        if edits > max_edits:
            break
    return edits


def compute_cost(query: Any, events: Any, row: Any, costs: Any, limits: Any, scratch: Any) -> Any:
    """Return the cost of the best alignment, by dynamic programming in a band.

    `limits` holds a lower bound on the cost, and the highest cost that matters. Above that, any
    higher cost may be returned. Most rows cost little more than their lower bound, so a narrow band
    is tried first, and widened as needed.
    """
    (links, times, n), (steps, place, laid), (first, m, member) = query, events, row
    (cells, codes), max_cost = scratch, min(limits[1], limits[0] + costs[0] + costs[1])
    insert, drop, replace, time = int32(costs[0]), int32(costs[1]), int32(costs[2]), int32(costs[3])
    for j in range(m if time else 0):  # these are scattered, so load them all at once
        codes[j] = laid[uint64(place[uint64(first + j)] + member)]
    while True:
        # At this cost, the query's position minus the row's stays between `low` and `high`.
        spare = max_cost - ((m - n) * costs[0] if m > n else (n - m) * costs[1])
        slack = (
            int64(uint32(max(spare, 0)) // uint32(insert + drop)) if insert + drop else int64(m + n)
        )
        low, high = min(0, n - m) - slack, max(0, n - m) + slack
        for i in range(min(n, high) + 1):
            cells[i] = i * drop
        link, cost = int64(NO_STEP << 16), int64(0)
        for j in range(1, m + 1):
            link = int64(steps[uint64(first + j - 1)]) << 16 | link >> 16
            code = int32(codes[uint64(j - 1)])
            if j + high <= n:
                cells[uint64(j + high)] = FAR
            start, left = uint32(max(0, j + low - 1)), int32(FAR)
            corner = cells[start]
            if j + low <= 0:
                cells[0] = left = int32(j * insert)
            for i in range(start, uint32(min(n, j + high))):  # 32 bits are faster on a GPU
                differ = uint32(links[i] ^ link)
                gap = int32(int32(abs(int32(times[i] - code)) * time) + 255) >> 8
                paired = int32(corner + (replace if differ >> 16 else 0 if differ else gap))
                corner = cells[uint32(i + 1)]
                left = min(paired, int32(corner + insert), int32(left + drop))
                cells[uint32(i + 1)] = left
            if j + n >= m:  # costs never fall along the diagonal that ends in the last cell
                cost = int64(cells[uint64(j + n - m)])
                if cost > max_cost:
                    break
        if cost <= max_cost or max_cost >= limits[1]:
            return cost
        max_cost = min(limits[1], 2 * cost)
