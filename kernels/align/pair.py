"""One query against one row. These are plain functions, which each twin compiles for itself.

A query is its `links`, each `step << 16 | the step before`, and its `times`. `masks` has a bit for
each of its steps, at `letter * words + word`.
"""

from __future__ import annotations

from typing import Any

from numpy import int32, int64, uint32, uint64

from .sequences import FAR, LETTERS, NO_STEP


def least_cost(edits: int, n: int, m: int, costs: Any) -> int:
    """Of an alignment that takes at least so many edits."""
    least = min(costs[0], costs[1], costs[2])
    return (edits - abs(m - n)) * least + ((m - n) * costs[0] if m > n else (n - m) * costs[1])


def count_edits(masks: Any, n: int, steps: Any, first: int, m: int, most: int, carries: Any) -> int:
    """Levenshtein's distance by Myers' bit vectors, or any count over `most` that it reaches.

    It is summed along the diagonal that ends in the last cell, where it never falls.
    """
    one, words = uint64(1), (n + 63) >> 6
    edits: Any = abs(n - m)
    if words == 1:
        rises, falls = ~uint64(0), uint64(0)
        for j in range(m):
            equal = masks[steps[uint64(first + j)] & (LETTERS - 1)]
            same = (((equal & rises) + rises) ^ rises) | equal | falls
            if j + n >= m:
                edits += int64(~same >> uint64(j + n - m) & one)
                if edits > most:
                    break
            up, down = (falls | ~(same | rises)) << one | one, (same & rises) << one
            rises, falls = down | ~(same | up), up & same
        return edits
    for word in range(words):
        carries[2 * word], carries[2 * word + 1] = ~uint64(0), uint64(0)
    for j in range(m):
        at, i = int64(steps[uint64(first + j)] & (LETTERS - 1)) * words, j + n - m
        up_carry, down_carry = one, uint64(0)
        for word in range(words):
            rises, falls = carries[2 * word], carries[2 * word + 1]
            equal = masks[uint64(at + word)] | down_carry
            same = (((equal & rises) + rises) ^ rises) | equal | falls
            if i >> 6 == word:
                edits += int64(~same >> uint64(i & 63) & one)
            up, down = falls | ~(same | rises), same & rises
            up, up_carry = up << one | up_carry, up >> uint64(63)
            down, down_carry = down << one | down_carry, down >> uint64(63)
            carries[2 * word], carries[2 * word + 1] = down | ~(same | up), up & same
        if edits > most:
            break
    return edits


def cost_of(query: Any, events: Any, row: Any, costs: Any, limits: Any, scratch: Any) -> Any:
    """The cost of the best alignment, given the least that it can be and the most that matters;
    or any cost over that. Most rows cost little over their least, so a narrow band comes first."""
    (links, times, n), (steps, place, laid), (first, m, member) = query, events, row
    (cells, codes), most = scratch, min(limits[1], limits[0] + costs[0] + costs[1])
    insert, drop, replace, time = int32(costs[0]), int32(costs[1]), int32(costs[2]), int32(costs[3])
    for j in range(m if time else 0):  # each lies in another place, and their loads overlap
        codes[j] = laid[uint64(place[uint64(first + j)] + member)]
    while True:
        # Within that cost, the query's position lags and leads the row's by so much.
        spare = most - ((m - n) * costs[0] if m > n else (n - m) * costs[1])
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
            for i in range(start, uint32(min(n, j + high))):  # a GPU's words have 32 bits
                differ = uint32(links[i] ^ link)
                gap = int32(int32(abs(int32(times[i] - code)) * time) + 255) >> 8
                paired = int32(corner + (replace if differ >> 16 else 0 if differ else gap))
                corner = cells[uint32(i + 1)]
                left = min(paired, int32(corner + insert), int32(left + drop))
                cells[uint32(i + 1)] = left
            if j + n >= m:  # costs never fall along the diagonal that ends in the last cell
                cost = int64(cells[uint64(j + n - m)])
                if cost > most:
                    break
        if cost <= most or most >= limits[1]:
            return cost
        most = min(limits[1], 2 * cost)
