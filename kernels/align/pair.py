"""One query against one row. These are plain functions, which each twin compiles for itself.

A query is its `links`, each `step << 16 | the step before`, and its `times`. `masks` has a bit for
each of its steps, at `letter * words + word`.
"""

from __future__ import annotations

from typing import Any

from numpy import int32, int64, uint32, uint64

from .sequences import FAR, LETTERS, MAX_STEPS, NO_STEP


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


def band(n: int, m: int, costs: Any, most: int) -> Any:
    """How far the query's position may lag and lead the row's, in an alignment within `most`."""
    spare = most - ((m - n) * costs[0] if m > n else (n - m) * costs[1])
    detour = costs[0] + costs[1]
    slack: Any = MAX_STEPS
    if detour:
        slack = min(int64(uint32(max(spare, 0)) // uint32(detour)), MAX_STEPS)
    return min(0, n - m) - slack, max(0, n - m) + slack


def cost_of(
    query: Any, events: Any, row: Any, costs: Any, within: Any, most: int, cells: Any
) -> Any:
    """The cost of the best alignment `within` a band, or any cost over `most` that it reaches."""
    links, times, n = query
    steps, place, laid = events
    first, m, member = row
    insert, drop, replace, time = int32(costs[0]), int32(costs[1]), int32(costs[2]), int32(costs[3])
    low, high = within
    link = int64(NO_STEP << 16)
    if low == high:  # then each step has its pair
        cost = int32(0)
        for i in range(n):
            event = uint64(first + i)
            link = int64(steps[event]) << 16 | link >> 16
            differ, code = links[i] ^ link, int32(laid[uint64(place[event] + member)])
            gap = int32(int32(abs(int32(times[i] - code)) * time) + 255) >> 8
            cost = int32(cost + (replace if differ >> 16 else 0 if differ else gap))
        return int64(cost)
    for i in range(min(n, high) + 1):
        cells[i] = i * drop
    for j in range(1, m + 1):
        event = uint64(first + j - 1)
        link = int64(steps[event]) << 16 | link >> 16
        code = int32(laid[uint64(place[event] + member)]) if time else int32(0)
        if j + high <= n:
            cells[j + high] = FAR
        start, left = max(1, j + low), int32(FAR)
        corner = cells[start - 1]
        if j + low <= 0:
            cells[0] = left = int32(j * insert)
        for i in range(uint32(start - 1), uint32(min(n, j + high))):  # a GPU's words have 32 bits
            differ = uint32(links[i] ^ link)
            gap = int32(int32(abs(int32(times[i] - code)) * time) + 255) >> 8
            paired = int32(corner + (replace if differ >> 16 else 0 if differ else gap))
            corner = cells[uint32(i + 1)]
            cells[uint32(i + 1)] = left = min(paired, int32(corner + insert), int32(left + drop))
        if j + n >= m and cells[j + n - m] > most:  # costs never fall along a diagonal
            return FAR
    return int64(cells[n])
