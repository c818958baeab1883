"""Running counts: for each event, a figure about its case up to and including that event.

Case `i` owns `codes[offsets[i]:offsets[i + 1]]`. Offsets are int64. Codes are int32 below `n`, with
-1 for an unknown step or a missing resource. The link from `a` to `b` has the key `a * n + b`. The
figure of a whole case is the one at its last event, `offsets[1:] - 1`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.events import Codes, Ints, split_cases
from cbr.kernels.threads import map_in_threads


class PrefixLinks(NamedTuple):
    """For each event, how many distinct links so far are in a reference, and how many are not."""

    expected: Codes
    unexpected: Codes


def count_loops(offsets: Ints, codes: Codes) -> Codes:
    """Count the events so far that repeat a step of their case. Unknown steps do not count."""
    return _count_codes(offsets, codes, repeats=True)


def count_distinct(offsets: Ints, codes: Codes) -> Codes:
    """Count the distinct resources or steps so far. Missing ones do not count."""
    return _count_codes(offsets, codes, repeats=False)


def count_handovers(offsets: Ints, resources: Codes) -> Codes:
    """Count the changes of resource so far. Events without a resource are skipped."""
    out = np.empty(len(resources), np.int32)
    _run_in_threads(_fill_handovers, offsets, resources, out)
    return out


def compare_links(offsets: Ints, codes: Codes, reference: Ints, n: int) -> PrefixLinks:
    """Count the distinct links so far that are among the keys in `reference`, and the others.

    All unknown steps count as one additional step, which the reference lacks.
    """
    out = PrefixLinks(np.empty(len(codes), np.int32), np.empty(len(codes), np.int32))
    table = _build_key_set(np.asarray(reference, np.int64), n)
    _run_in_threads(_fill_link_counts, offsets, codes, n, table, *out)
    return out


def count_unexpected(offsets: Ints, codes: Codes, reference: Ints, n: int) -> Codes:
    """Count the distinct links so far that the reference lacks."""
    return compare_links(offsets, codes, reference, n).unexpected


def compute_conformance(
    offsets: Ints, codes: Codes, reference: Ints, n: int
) -> NDArray[np.float64]:
    """Return the cosine between the links so far and the reference; 0 before the first link."""
    counts = compare_links(offsets, codes, reference, n)
    return compute_cosine(counts.expected, counts.expected + counts.unexpected, len(reference))


def compute_cosine(
    shared: NDArray[Any], size: NDArray[Any], reference_size: int
) -> NDArray[np.float64]:
    """Return the cosine similarity of two sets of links, from their sizes and their overlap."""
    norm = np.multiply(size, reference_size, dtype=np.float64)
    np.sqrt(np.maximum(norm, 1, out=norm), out=norm)
    return np.divide(shared, norm, out=norm)


def _run_in_threads(kernel: Callable[..., None], offsets: Ints, *arguments: Any) -> None:
    """Run a kernel in parallel, on a range of cases in each thread."""
    map_in_threads(
        lambda run: kernel(offsets[run[0] : run[1] + 1], *arguments), split_cases(offsets)
    )


def _count_codes(offsets: Ints, codes: Codes, repeats: bool) -> Codes:
    out = np.empty(len(codes), np.int32)
    n = int(codes.max(initial=0)) + 1
    _run_in_threads(_fill_code_counts, offsets, codes, n, repeats, out)
    return out


@compiled
def _fill_code_counts(offsets: Ints, codes: Codes, n: int, repeats: bool, out: Codes) -> None:
    """Count the events so far whose code is a repeat, or else those whose code is new."""
    last_case = np.full(n, -1, np.int64)
    for case in range(len(offsets) - 1):
        total = 0
        for event in range(offsets[case], offsets[case + 1]):
            code = codes[event]
            if code >= 0:
                total += (last_case[code] == case) == repeats
                last_case[code] = case
            out[event] = total


@compiled
def _fill_handovers(offsets: Ints, resources: Codes, out: Codes) -> None:
    for case in range(len(offsets) - 1):
        total, holder = 0, -1
        for event in range(offsets[case], offsets[case + 1]):
            resource = resources[event]
            if resource >= 0:
                total += holder >= 0 and resource != holder
                holder = resource
            out[event] = total


@compiled
def _choose_table_size(keys: int) -> int:
    """Return the size of a hash table that stays sparse with this many keys: a power of two."""
    size = 1024
    while size < 4 * keys:
        size *= 2
    return size


@compiled
def _hash(key: int) -> Any:
    return np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))


@compiled
def _find_slot(table: Ints, key: int) -> int:
    """Return the slot that holds a key, or else the free slot where it belongs."""
    mask = len(table) - 1
    slot = _hash(key) & mask
    while table[slot] != key and table[slot] >= 0:
        slot = (slot + 1) & mask
    return slot


@compiled
def _make_wide_key(source: int, target: int, n: int) -> int:
    """Return a link's key in a numbering that includes the unknown step, -1."""
    return (source + 1) * (n + 1) + target + 1


@compiled
def _build_key_set(reference: Ints, n: int) -> Ints:
    """Return a hash table of the wide keys of the reference's links."""
    table = np.full(_choose_table_size(len(reference)), -1, np.int64)
    for link in reference:
        key = _make_wide_key(link // n, link % n, n)
        table[_find_slot(table, key)] = key
    return table


@compiled
def _fill_link_counts(
    offsets: Ints, codes: Codes, n: int, reference: Ints, expected: Codes, unexpected: Codes
) -> None:
    longest = 0
    for case in range(len(offsets) - 1):
        longest = max(longest, offsets[case + 1] - offsets[case])
    # A slot is free unless the current case wrote it, so the table is never cleared.
    seen = np.empty(_choose_table_size(min(longest, (n + 1) ** 2)), np.int64)
    writer = np.full(len(seen), -1, np.int64)
    mask = len(seen) - 1
    for case in range(len(offsets) - 1):
        inside = outside = 0
        for event in range(offsets[case], offsets[case + 1]):
            if event > offsets[case]:
                key = _make_wide_key(codes[event - 1], codes[event], n)
                slot = _hash(key) & mask
                while writer[slot] == case and seen[slot] != key:
                    slot = (slot + 1) & mask
                if writer[slot] != case:
                    writer[slot], seen[slot] = case, key
                    known = reference[_find_slot(reference, key)] == key
                    inside += known
                    outside += not known
            expected[event], unexpected[event] = inside, outside
