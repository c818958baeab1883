"""Turn summaries and descriptions into terms: words, and runs of letters for any language."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Floats, Ints, find_positions, to_arrow, to_codes, to_numpy, to_strings

from .values import UNSPACED

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_LETTERS = 500  # of a text
LONGEST_WORD = 40
RUN = 5  # letters; they find a stem among its endings, and a word within a compound
MOST_TERMS = 3000
LEAST_TEXTS = 5
MOST_WORDS = 6
BEYOND_CHANCE = 4.5  # standard errors, for one term among thousands
TOPICS = 6
RIDGE = 60.0
PART = "…"  # ends a term that is a run of letters


def choose_terms(texts: pa.StringArray) -> list[str]:
    """Choose the commonest terms of these texts, with whole words before runs of letters."""
    word_of, words = _words(texts)
    term_of, terms = _terms(words)
    counts = np.asarray(((word_of @ term_of) > 0).sum(axis=0))
    by_name = to_numpy(pc.sort_indices(terms)).astype(np.int64)
    order = by_name[np.argsort(-counts[by_name], kind="stable")]
    # A run that only one word has says what that word says.
    shared = np.asarray(term_of.sum(axis=0)) > 1
    useful = (shared | ~to_numpy(pc.ends_with(terms, PART))) & (counts >= LEAST_TEXTS)
    chosen = terms.take(to_arrow(order[useful[order]][:MOST_TERMS])).to_pylist()
    return sorted(chosen, key=lambda term: (term.endswith(PART), term))


def term_matrix(texts: pa.StringArray, known: list[str]) -> csr_array:
    """Return a matrix of [text, term] with 1 where a term occurs, and a last empty row."""
    word_of, words = _words(pa.concat_arrays([texts, to_strings([""])]))
    term_of, terms = _terms(words)
    place = find_positions(terms, to_strings(known))
    kept = np.flatnonzero(place >= 0)
    matrix = word_of @ (term_of @ _ones(kept, place[kept], (len(terms), len(known))))
    matrix.data[:] = 1
    matrix.sort_indices()  # so that sums do not depend on the other texts
    return matrix


def term_effects(matrix: csr_array, target: Floats) -> Floats:
    """Return each term's effect on the target, by ridge regression."""
    from scipy.sparse.linalg import lsqr

    if not len(target):
        return np.zeros(matrix.shape[1])
    return np.round(lsqr(matrix, target - target.mean(), damp=RIDGE**0.5, iter_lim=30)[0], 6)


def select_predictive_terms(matrix: csr_array, target: Floats) -> list[int]:
    """Greedily select the terms that are related to the target beyond chance."""
    count, left = len(target), target - target.mean()
    having = np.asarray(matrix.sum(axis=0))
    chosen: list[int] = []
    spread = np.sqrt(np.maximum(having * (count - having) / count, 1))
    while len(chosen) < MOST_WORDS and left.any():
        score = np.round(np.abs(matrix.T @ left) / spread / left.std(), 6)
        if score.max(initial=0) < BEYOND_CHANCE:
            break
        chosen.append(int(np.argmax(score >= 0.9 * score.max())))  # a word, if one is as good
        has = matrix[:, [chosen[-1]]].toarray()[:, 0] > 0
        left = left - np.where(has, left[has].mean(), left[~has].mean())
    return chosen


def find_topics(matrix: csr_array, terms: list[str]) -> list[list[float]]:
    """Return the directions in which the texts' words differ most, by truncated SVD."""
    from sklearn.utils.extmath import randomized_svd

    having = np.asarray(matrix.sum(axis=0))
    weight = np.log(matrix.shape[0] / np.maximum(having, 1)) * [t[-1] != PART for t in terms]
    if np.count_nonzero(weight) <= TOPICS:
        return []
    axes = randomized_svd(matrix.multiply(weight).tocsr(), TOPICS + 1, n_iter=3, random_state=0)[2]
    return np.round(axes[1:] * weight, 3).tolist()  # the first is only the mean


def _words(texts: pa.StringArray) -> tuple[csr_array, pa.StringArray]:
    """Return a matrix of [text, word], and the words. Numbers are not words."""
    texts = pc.utf8_lower(
        pc.utf8_normalize(pc.utf8_slice_codeunits(texts, 0, MOST_LETTERS), "NFKC")
    )
    texts = pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " ")
    lists = pc.split_pattern(pc.replace_substring_regex(texts, f"([{UNSPACED}]+)", r" \1 "), " ")
    coded = pc.dictionary_encode(lists.flatten())
    word, text = to_codes(coded), to_numpy(pc.list_parent_indices(lists))
    real = to_numpy(pc.match_substring_regex(coded.dictionary, r"\pL"))[word]
    return _ones(text[real], word[real], (len(texts), len(coded.dictionary))), coded.dictionary


def _terms(words: pa.StringArray) -> tuple[csr_array, pa.StringArray]:
    """Return a matrix of [word, term], and the terms.

    In a script without spaces, every two letters count as a word.
    """
    length = to_numpy(pc.utf8_length(words)).clip(max=LONGEST_WORD)
    unspaced = to_numpy(pc.match_substring_regex(words, f"[{UNSPACED}]"))
    owners, terms = [np.arange(len(words))], [words]
    for flags, size, mark in ((unspaced, 2, ""), (~unspaced, RUN, PART)):
        for start in range(int(length[flags].max(initial=0)) - size + 1):
            owners.append(np.flatnonzero(flags & (length >= start + size)))
            run = pc.utf8_slice_codeunits(words.take(to_arrow(owners[-1])), start, start + size)
            terms.append(pc.utf8_replace_slice(run, size, size, mark))
    coded = pc.dictionary_encode(pa.concat_arrays(terms))
    shape = len(words), len(coded.dictionary)
    return _ones(np.concatenate(owners), to_codes(coded), shape), coded.dictionary


def _ones(rows: Ints, columns: Ints | np.ndarray, shape: tuple[int, int]) -> csr_array:
    from scipy.sparse import csr_array

    matrix = csr_array((np.ones(len(rows)), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix
