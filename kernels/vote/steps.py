"""From the keys of a search to the vote, query by query. The GPU compiles the same functions.

Each takes every `stride`-th query from `first` on. Sums run in the order of the ballots, and no
product is added to anything, since a GPU would round the two as one. So the twins agree in every
bit.
"""

from __future__ import annotations

from math import inf, isnan, nan
from typing import Any

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest.rows import NO_RANK

TOP_UP = 1 << 29  # the distance of a precedent from another partition: beyond any real one
ABSENT = 1 << 30
TOP_UP_SIMILARITY = 0.5
TIE = 1e-9  # a share must pass one half by more than rounding can


@compiled
def blank(first: int, stride: int, lists: Any) -> None:
    filled, case, distance, position, remaining_us, pausing_us, waiting_us = lists
    for query in range(first, len(case), stride):
        filled[query] = 0
        for j in range(case.shape[1]):
            case[query, j], distance[query, j] = -1, ABSENT
            position[query, j], remaining_us[query, j] = 0, 0
        for j in range(pausing_us.shape[1]):
            pausing_us[query, j], waiting_us[query, j] = 0, 0


@compiled
def sift(
    first: int, stride: int, keys: Any, asked: Any, rows: Any, how: Any, lists: Any, short: Any
) -> None:
    (cases, positions, remainders_us, pauses_us, masked), (most, repeats, topping) = rows, how
    filled, case, distance, position, remaining_us, pausing_us, waiting_us = lists
    width = len(keys) // len(asked)
    for i in range(first, len(asked), stride):
        query, own = asked[i, 0], asked[i, 1]
        count = before = filled[query] + 0
        ended = False
        for place in range(i * width, (i + 1) * width):
            rank = keys[place] & NO_RANK
            ended = rank == NO_RANK
            if ended or count >= most:
                break
            one = cases[rank]
            unfit = one == own or (len(masked) > 0 and masked[one])
            for j in range(count if repeats else before):
                unfit |= case[query, j] == one
            if not unfit:
                case[query, count], position[query, count] = one, positions[rank]
                distance[query, count] = TOP_UP if topping else keys[place] >> 32
                remaining_us[query, count] = remainders_us[rank]
                if pausing_us.shape[1]:
                    pausing_us[query, count] = pauses_us[rank, 0]
                    waiting_us[query, count] = pauses_us[rank, 1]
                count += 1
        filled[query], short[i] = count, count < most and not ended


@compiled(error_model="numpy")
def liken(first: int, stride: int, distance: Any, scale: Any, similarity: Any) -> None:
    for query in range(first, len(distance), stride):
        for j in range(distance.shape[1]):
            near = max(0.0, 1 - distance[query, j] / scale[query])
            similarity[query, j] = TOP_UP_SIMILARITY if distance[query, j] >= TOP_UP else near


@compiled(error_model="numpy")
def weigh(first: int, stride: int, similarity: Any, case: Any, weight: Any) -> None:
    for query in range(first, len(case), stride):
        total, count = 0.0, 0
        for j in range(case.shape[1]):
            own = 1 / (1.02 - similarity[query, j]) if case[query, j] >= 0 else 0.0
            weight[query, j] = own
            total += own
            count += case[query, j] >= 0
        for j in range(case.shape[1]):
            weight[query, j] = weight[query, j] * count / max(total, TIE)


@compiled
def propose(first: int, stride: int, found: Any, cases: Any, labels: Any, out: Any) -> None:
    (case, remaining_us), (so_far_us, going_on), (duration_us, label) = found, cases, out
    for query in range(first, len(case), stride):
        for j in range(case.shape[1]):
            ahead_us = remaining_us[query, j] if going_on[query] else 0
            duration_us[query, j] = so_far_us[query] + ahead_us
            label[query, j] = labels[case[query, j]] if len(labels) and case[query, j] >= 0 else -1


@compiled(error_model="numpy")
def tally(first: int, stride: int, ballots: Any, cases: Any, limits: Any, out: Any) -> None:
    (weight, duration_us, label), (elapsed, deadline), (votes, delay, p_late) = ballots, cases, out
    for query in range(first, len(weight), stride):
        elapsed_us, deadline_us = elapsed[query], deadline[query]
        low, middle = limits[0] * deadline_us, limits[1] * deadline_us
        high = limits[2] * deadline_us
        total = late = later = latest = 0.0
        labelled = False
        for j in range(weight.shape[1]):
            own, time_us = weight[query, j], max(duration_us[query, j], elapsed_us)
            vote = int(time_us > low) + int(time_us > middle) + int(time_us > high)
            vote = label[query, j] if label[query, j] >= 0 else vote
            votes[query, j] = vote
            labelled |= label[query, j] >= 0 and own > 0
            total += own
            late += own if vote >= 1 else 0.0
            later += own if vote >= 2 else 0.0
            latest += own if vote >= 3 else 0.0
        half = total / 2 + TIE  # halving is exact
        said, chance = int(late > half) + int(later > half) + int(latest > half), nan
        if total == 0 or (isnan(deadline_us) and not labelled):
            said = -1
        else:
            chance = (late + 0.5) / (total + 1)
        if elapsed_us > deadline_us and not labelled:
            already = int(elapsed_us > low) + int(elapsed_us > middle) + int(elapsed_us > high)
            said, chance = max(said, already), 1.0
        delay[query], p_late[query] = said, chance


@compiled
def quantiles(
    first: int, stride: int, values: Any, weight: Any, wanted: Any, levels: Any, found: Any
) -> None:
    """Halves the range of the values, which takes about as long as sorting them, and no memory."""
    for query in range(first, len(weight), stride):
        total, least, most = 0.0, inf, -inf
        for j in range(weight.shape[1] if wanted[query] else 0):
            if weight[query, j] > 0:
                total += weight[query, j]
                least, most = min(least, values[query, j]), max(most, values[query, j])
        for level in range(len(levels)):
            low, high = least, most
            while low < high:
                middle = (low + high) / 2
                middle = middle if middle < high else low
                share, below, above = 0.0, low, high
                for j in range(weight.shape[1]):
                    own, value = weight[query, j], values[query, j]
                    within = (own > 0) & (value <= middle)
                    share += own if within else 0.0
                    below = max(below, value if within else low)
                    above = min(above, value if (own > 0) & (value > middle) else high)
                enough = share + TIE >= levels[level] * total
                low, high = (low, below) if enough else (above, high)
            found[query, level] = low if total > 0 else nan


@compiled(error_model="numpy")
def cite(first: int, stride: int, found: Any, cases: Any, past: Any, rules: Any, out: Any) -> None:
    (case, similarity, label, votes), (wanted, deadline) = found, cases
    (durations_us, deadlines_us, labels), (usual_us, limits) = past, rules
    cited, near, delay, vote, duration_s = out
    for query in range(first, len(case), stride):
        for j in range(cited.shape[1]):
            one = cited[query, j] = case[query, j] if wanted[query] else -1
            if one < 0:
                continue
            time_us, own = durations_us[one], labels[one] + 0
            if own < 0:
                allowed_us = usual_us if isnan(deadlines_us[one]) else deadlines_us[one]
                own = -1 if isnan(allowed_us) else 0
                for limit in limits:
                    own += time_us > limit * allowed_us
            undecided = isnan(deadline[query]) and label[query, j] < 0
            near[query, j], duration_s[query, j] = similarity[query, j], time_us / 1e6
            delay[query, j], vote[query, j] = own, -1 if undecided else votes[query, j]
