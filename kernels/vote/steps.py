"""The arithmetic of the vote, which is compiled for both the CPU and the GPU.

Each function handles every `stride`-th query from `first` on, and is documented at its caller in
the package's `__init__`. The twins agree in every bit, because sums run in the order of the
proposals, and no product is added to anything: a GPU would fuse the two operations and round once.
"""

from __future__ import annotations

from math import isnan, nan
from typing import Any

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest.rows import NO_RANK

TOP_UP = 1 << 29  # the distance of a precedent from another partition: beyond any real one
ABSENT = 1 << 30
TOP_UP_SIMILARITY = 0.5
TIE = 1e-9  # a share must exceed one half by more than a rounding error


@compiled
def clear_lists(first: int, stride: int, lists: Any) -> None:
    filled, case, distance, position, remaining_us, pausing_us, waiting_us = lists
    for query in range(first, len(case), stride):
        filled[query] = 0
        for j in range(case.shape[1]):
            case[query, j], distance[query, j] = -1, ABSENT
            position[query, j], remaining_us[query, j] = 0, 0
        for j in range(pausing_us.shape[1]):
            pausing_us[query, j], waiting_us[query, j] = 0, 0


@compiled
def extend_lists(
    first: int,
    stride: int,
    keys: Any,
    requests: Any,
    rows: Any,
    options: Any,
    lists: Any,
    short: Any,
) -> None:
    cases, positions, remainders_us, pauses_us, masked = rows
    max_cases, repeats, is_top_up = options
    filled, case, distance, position, remaining_us, pausing_us, waiting_us = lists
    width = len(keys) // len(requests)
    for i in range(first, len(requests), stride):
        query, skipped_case = requests[i, 0], requests[i, 1]
        count = before = filled[query] + 0
        ended = False
        for at in range(i * width, (i + 1) * width):
            rank = keys[at] & NO_RANK
            ended = rank == NO_RANK
            if ended or count >= max_cases:
                break
            candidate = cases[rank]
            rejected = candidate == skipped_case or (len(masked) > 0 and masked[candidate])
            for j in range(count if repeats else before):
                rejected |= case[query, j] == candidate
            if not rejected:
                case[query, count], position[query, count] = candidate, positions[rank]
                distance[query, count] = TOP_UP if is_top_up else keys[at] >> 32
                remaining_us[query, count] = remainders_us[rank]
                if pausing_us.shape[1]:
                    pausing_us[query, count] = pauses_us[rank, 0]
                    waiting_us[query, count] = pauses_us[rank, 1]
                count += 1
        filled[query], short[i] = count, count < max_cases and not ended


@compiled(error_model="numpy")
def compute_similarities(
    first: int, stride: int, distance: Any, scale: Any, similarity: Any
) -> None:
    for query in range(first, len(distance), stride):
        for j in range(distance.shape[1]):
            near = max(0.0, 1 - distance[query, j] / scale[query])
            similarity[query, j] = TOP_UP_SIMILARITY if distance[query, j] >= TOP_UP else near


@compiled(error_model="numpy")
def compute_weights(first: int, stride: int, similarity: Any, case: Any, weight: Any) -> None:
    for query in range(first, len(case), stride):
        total, count = 0.0, 0
        for j in range(case.shape[1]):
            raw_weight = 1 / (1.02 - similarity[query, j]) if case[query, j] >= 0 else 0.0
            weight[query, j] = raw_weight
            total += raw_weight
            count += case[query, j] >= 0
        for j in range(case.shape[1]):
            weight[query, j] = weight[query, j] * count / max(total, TIE)


@compiled
def make_proposals(
    first: int, stride: int, precedents: Any, cases: Any, labels: Any, out: Any
) -> None:
    (case, remaining_us), (so_far_us, is_open), (duration_us, label) = precedents, cases, out
    for query in range(first, len(case), stride):
        for j in range(case.shape[1]):
            ahead_us = remaining_us[query, j] if is_open[query] else 0
            duration_us[query, j] = so_far_us[query] + ahead_us
            label[query, j] = labels[case[query, j]] if len(labels) and case[query, j] >= 0 else -1


@compiled(error_model="numpy")
def tally_votes(first: int, stride: int, proposals: Any, cases: Any, limits: Any, out: Any) -> None:
    weight, duration_us, label = proposals
    elapsed, deadline = cases
    votes, delay, p_late = out
    for query in range(first, len(weight), stride):
        elapsed_us, deadline_us = elapsed[query], deadline[query]
        low, middle = limits[0] * deadline_us, limits[1] * deadline_us
        high = limits[2] * deadline_us
        total = minor_or_worse = moderate_or_worse = severe = 0.0
        labelled = False
        for j in range(weight.shape[1]):
            vote_weight, time_us = weight[query, j], max(duration_us[query, j], elapsed_us)
            vote = int(time_us > low) + int(time_us > middle) + int(time_us > high)
            vote = label[query, j] if label[query, j] >= 0 else vote
            votes[query, j] = vote
            labelled |= label[query, j] >= 0 and vote_weight > 0
            total += vote_weight
            minor_or_worse += vote_weight if vote >= 1 else 0.0
            moderate_or_worse += vote_weight if vote >= 2 else 0.0
            severe += vote_weight if vote >= 3 else 0.0
        half = total / 2 + TIE  # halving is exact
        verdict = int(minor_or_worse > half) + int(moderate_or_worse > half) + int(severe > half)
        chance = nan
        if total == 0 or (isnan(deadline_us) and not labelled):
            verdict = -1
        else:
            chance = (minor_or_worse + 0.5) / (total + 1)
        if elapsed_us > deadline_us and not labelled:
            already = int(elapsed_us > low) + int(elapsed_us > middle) + int(elapsed_us > high)
            verdict, chance = max(verdict, already), 1.0
        delay[query], p_late[query] = verdict, chance


@compiled
def compute_quantiles(
    first: int, stride: int, values: Any, weight: Any, wanted: Any, levels: Any, scratch: Any,
    out: Any,
) -> None:  # fmt: skip
    """Sort each row into `scratch` by Shell's method, and add up its weights in that order."""
    ordered, place = scratch
    for query in range(first, len(weight), stride):
        count, total = 0, 0.0
        for j in range(weight.shape[1] if wanted[query] else 0):
            if weight[query, j] > 0:
                ordered[query, count], place[query, count] = values[query, j], j
                count, total = count + 1, total + weight[query, j]
        gap = count
        while gap > 1:
            gap = max(1, gap // 3)
            for i in range(gap, count):
                value, j, to = ordered[query, i], place[query, i], i
                while to >= gap and ordered[query, to - gap] > value:
                    ordered[query, to] = ordered[query, to - gap]
                    place[query, to] = place[query, to - gap]
                    to -= gap
                ordered[query, to], place[query, to] = value, j
        for level in range(levels.shape[1]):
            i, share, needed = -1, 0.0, levels[query, level] * total
            while i + 1 < count and (i < 0 or share + TIE < needed):
                i += 1
                share += weight[query, place[query, i]]
            out[query, level] = ordered[query, i] if count else nan


@compiled(error_model="numpy")
def cite_precedents(
    first: int, stride: int, precedents: Any, cases: Any, past: Any, rules: Any, out: Any
) -> None:
    (case, similarity, label, votes), (wanted, deadline) = precedents, cases
    (durations_us, deadlines_us, labels), (usual_us, limits) = past, rules
    cited, cited_similarity, delay, vote, duration_s = out
    for query in range(first, len(case), stride):
        for j in range(cited.shape[1]):
            precedent = cited[query, j] = case[query, j] if wanted[query] else -1
            if precedent < 0:
                continue
            time_us, outcome = durations_us[precedent], labels[precedent] + 0
            if outcome < 0:
                allowed_us = usual_us if isnan(deadlines_us[precedent]) else deadlines_us[precedent]
                outcome = -1 if isnan(allowed_us) else 0
                for limit in limits:
                    outcome += time_us > limit * allowed_us
            undecided = isnan(deadline[query]) and label[query, j] < 0
            cited_similarity[query, j], duration_s[query, j] = similarity[query, j], time_us / 1e6
            delay[query, j], vote[query, j] = outcome, -1 if undecided else votes[query, j]
