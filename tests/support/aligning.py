"""The best alignment of two cases, plainly."""


def cost(query, past, insert, drop, replace, time):
    """Each is a list of (step, the code of the time since the step before)."""
    best = {(0, 0): 0}
    for i in range(len(query) + 1):
        for j in range(len(past) + 1):
            ways = [best[i - 1, j] + drop] if i else []
            ways += [best[i, j - 1] + insert] if j else []
            if i and j:
                price = 0 if query[i - 1][0] == past[j - 1][0] else replace
                if i > 1 and j > 1 and all(query[i - b][0] == past[j - b][0] for b in (1, 2)):
                    price = -(-abs(query[i - 1][1] - past[j - 1][1]) * time // 256)
                ways.append(best[i - 1, j - 1] + price)
            best[i, j] = min(ways, default=0)
    return [best[len(query), j] for j in range(1, len(past) + 1)]  # of each prefix
