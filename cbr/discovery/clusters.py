"""Cluster groups by how often they take each link."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.data.columns import Ints

APART = 0.05  # the cosine distance at which clusters stay apart
SAMPLE = 500
_BATCH = 20_000


def cluster(group: Ints, link: Ints, counts: Ints, cases: Ints) -> Ints:
    """Each group's cluster, numbered by falling cases."""
    if len(cases) < 2 or not len(link):
        return np.zeros(len(cases), np.int64)
    labels = _labels(_profiles(group, link, counts, np.bincount(group, counts, len(cases))))
    return np.argsort(np.argsort(-np.bincount(labels, cases), kind="stable"))[labels]


def _profiles(group: Ints, link: Ints, counts: Ints, totals: Any) -> Any:
    """Unit vectors of the roots of the links' shares: their cosine is Bhattacharyya's overlap."""
    from scipy.sparse import csr_array

    column = np.searchsorted(np.unique(link), link)
    silent = np.flatnonzero(totals == 0)  # groups without links resemble each other alone
    values = np.append(np.sqrt(counts / totals[group]), np.ones(len(silent)))
    columns = np.append(column + 1, np.zeros_like(silent))
    return csr_array((values, (np.append(group, silent), columns)))


def _labels(profiles: Any) -> Ints:
    """Average linkage takes quadratic time, so most of a large stack joins the nearest cluster."""
    from scipy.sparse import csr_array
    from sklearn.cluster import AgglomerativeClustering

    size = profiles.shape[0]
    strangest = np.argsort(profiles @ profiles.mean(axis=0), kind="stable")[:SAMPLE]
    chosen = np.union1d(strangest, np.linspace(0, size - 1, 2 * SAMPLE).round().astype(np.int64))
    sample = profiles[chosen]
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
    batches = (profiles[first : first + _BATCH] for first in range(0, size, _BATCH))
    return np.concatenate([(batch @ centres).argmax(axis=1) for batch in batches])
