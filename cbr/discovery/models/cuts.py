"""The cuts of inductive mining: ways to part the steps of a directly-follows graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Ints

CHOICE, SEQUENCE, PARALLEL, LOOP = "choice", "sequence", "parallel", "loop"


class Follows(NamedTuple):
    """A directly-follows graph: how often each step follows another, begins or ends a trace."""

    links: Ints  # [from, to]
    starts: Ints
    ends: Ints

    def without_noise(self, noise: float) -> Follows:
        """Drop what is rarer than the share `noise` of the commonest way on from its step."""
        least = noise * np.maximum(self.links.max(axis=1), self.ends)
        return Follows(
            self.links * (self.links >= least[:, None]),
            self.starts * (self.starts >= noise * self.starts.max()),
            self.ends * (self.ends >= least),
        )


def find_cut(follows: Follows) -> tuple[str, Ints] | None:
    """Return the first kind of cut that applies, and each step's part. A loop's body is part 0."""
    links, starts, ends = (counts > 0 for counts in follows)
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
    """Return the connected component of each step, ignoring the direction of links."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(links, directed=False)[1]


def _choice(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into alternatives, which have no links between them."""
    return _components(links)


def _sequence(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into stages. Two stay together if each reaches the other, or neither."""
    reaches = links | np.eye(len(links), dtype=np.bool_)
    for _ in range(len(links).bit_length()):
        reaches = reaches.astype(np.float32) @ reaches.astype(np.float32) > 0
    part = _components(reaches == reaches.T)
    return (reaches & (part[:, None] != part)).sum(axis=0)


def _parallel(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Partition the steps into parallel branches.

    Every branch needs a start and an end, so a part without them joins the first that has both.
    """
    part = _components(~(links & links.T))
    whole = np.intersect1d(part[starts], part[ends])
    return np.where(np.isin(part, whole), part, whole[0] if len(whole) else 0)


def _loop(links: Flags, starts: Flags, ends: Flags) -> Any:
    """Flag the steps on the way back of a loop.

    A way back is entered from all end steps and no others, and leads to all start steps and no
    others.
    """
    body = starts | ends
    part = _components(links & ~body & ~body[:, None])
    entered, left = links & body[:, None], links.T & body[:, None]
    wrong = body.copy()
    for touches, wanted in ((entered, ends), (left, starts)):
        wrong |= touches.any(axis=0) & (touches != wanted[:, None]).any(axis=0)
    return ~np.isin(part, part[wrong])
