"""Cluster groups by how often they take each link."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.data.columns import Ints

APART = 0.05  # the cosine distance at which clusters stay apart
SAMPLE = 500
_BATCH = 20_000


def cluster(group: Ints, link: Ints, counts: Ints, cases: Ints) -> Ints:
    """Return each group's cluster. Clusters are numbered by their cases, the largest first."""
    if len(cases) < 2 or not len(link):
        return np.zeros(len(cases), np.int64)
    labels = _labels(_profiles(group, link, counts, np.bincount(group, counts, len(cases))))
    return np.argsort(np.argsort(-np.bincount(labels, cases), kind="stable"))[labels]


def _profiles(group: Ints, link: Ints, counts: Ints, totals: Any) -> Any:
    """Return a unit vector for each group: the square roots of the shares of its links.

    The cosine of two such vectors is their Bhattacharyya coefficient.
    """
    from scipy.sparse import csr_array

    column = np.searchsorted(np.unique(link), link)
    without_links = np.flatnonzero(totals == 0)  # these resemble only each other
    values = np.append(np.sqrt(counts / totals[group]), np.ones(len(without_links)))
    columns = np.append(column + 1, np.zeros_like(without_links))
    return csr_array((values, (np.append(group, without_links), columns)))


def _labels(vectors: Any) -> Ints:
    """Cluster the vectors by average linkage.

    That takes quadratic time, so with many groups only a sample is clustered, and each group then
    joins the nearest cluster.
    """
    from scipy.sparse import csr_array
    from sklearn.cluster import AgglomerativeClustering

    size = vectors.shape[0]
    strangest = np.argsort(vectors @ vectors.mean(axis=0), kind="stable")[:SAMPLE]
    chosen = np.union1d(strangest, np.linspace(0, size - 1, 2 * SAMPLE).round().astype(np.int64))
    sample = vectors[chosen]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=APART
    )
    labels = linkage.fit_predict(np.maximum(1 - (sample @ sample.T).toarray(), 0))
    if len(chosen) == size:
        return labels
    shares = 1 / np.bincount(labels)[labels]
    centres = (csr_array((shares, (labels, np.arange(len(labels))))) @ sample).T
    if centres.shape[0] * centres.shape[1] < 1 << 24:  # a dense product is much faster
        centres = centres.toarray()
    batches = (vectors[first : first + _BATCH] for first in range(0, size, _BATCH))
    return np.concatenate([(batch @ centres).argmax(axis=1) for batch in batches])
