"""The cuts of inductive mining: ways to part the steps of a directly-follows graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Ints

CHOICE, SEQUENCE, PARALLEL, LOOP = "choice", "sequence", "parallel", "loop"


class Follows(NamedTuple):
    """How often each step follows another, begins a trace, and ends one."""

    links: Ints  # [from, to]
    starts: Ints
    ends: Ints

    def without_noise(self, noise: float) -> Follows:
        """Without what is rarer than that share of the commonest way on from the same step."""
        least = noise * np.maximum(self.links.max(axis=1), self.ends)
        return Follows(
            self.links * (self.links >= least[:, None]),
            self.starts * (self.starts >= noise * self.starts.max()),
            self.ends * (self.ends >= least),
        )


def find_cut(follows: Follows) -> tuple[str, Ints] | None:
    """The first kind that applies, and each step's part. A loop's body is part 0."""
    links, starts, ends = (some > 0 for some in follows)
    for kind, cut in (
        (CHOICE, _choice),
        (SEQUENCE, _sequence),
        (PARALLEL, _parallel),
        (LOOP, _loop),
    ):
        part = np.unique(cut(links, starts, ends), return_inverse=True)[1]
        if part.any():
            return kind, part
    return None


def _components(links: Flags) -> Any:
    from scipy.sparse.csgraph import connected_components

    return connected_components(links, directed=False)[1]


def _choice(links: Flags, starts: Flags, ends: Flags) -> Any:
    return _components(links)


def _sequence(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Steps stay together if each reaches the other, or neither does."""
    reaches = links | np.eye(len(links), dtype=np.bool_)
    for _ in range(len(links).bit_length()):
        reaches = reaches.astype(np.float32) @ reaches.astype(np.float32) > 0
    part = _components(reaches == reaches.T)
    return (reaches & (part[:, None] != part)).sum(axis=0)


def _parallel(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Every branch needs a start and an end; a part without them joins the first that has both."""
    part = _components(~(links & links.T))
    whole = np.intersect1d(part[starts], part[ends])
    return np.where(np.isin(part, whole), part, whole[0] if len(whole) else 0)


def _loop(links: Flags, starts: Flags, ends: Flags) -> Any:
    """A way back is entered from all ends and nothing else, and leaves for all starts alone."""
    body = starts | ends
    part = _components(links & ~body & ~body[:, None])
    entered, left = links & body[:, None], links.T & body[:, None]
    wrong = body.copy()
    for touches, wanted in ((entered, ends), (left, starts)):
        wrong |= touches.any(axis=0) & (touches != wanted[:, None]).any(axis=0)
    return ~np.isin(part, part[wrong])
