"""The `ModelStore` that all histories use: it trains each part once, and keeps it in a `Cache`."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any, TypeVar

from cbr.data.columns import is_in, to_strings
from cbr.kernels.threads import count_threads, submit
from cbr.measures.custom import CustomEncoder
from cbr.retrieve.cache import Cache, digest
from cbr.sla.rules import Rules
from cbr.training.boosting import import_learners
from cbr.training.sample import SAMPLE_CASES, Sample
from cbr.training.train import ModelPart, Storable

from .protocols import CaseStore, TrainedPart

T = TypeVar("T", bound=Storable)

BACKGROUND_CASES = 1000  # training on fewer is not worth a thread


class CachedModels:
    """Trains on a `CaseStore`'s sample, unless the cache has a part for the same cases."""

    def __init__(self, cases: CaseStore, cache: Cache) -> None:
        self._cases, self._cache = cases.for_training, cache
        self._loaded: dict[str, TrainedPart[Any]] = {}
        self._training: dict[str, Future[Any]] = {}

    def load_or_train(self, part: ModelPart[T]) -> TrainedPart[T]:
        if part.name not in self._loaded:
            self._loaded[part.name] = self._load(part) or self._train(part)
        return self._loaded[part.name]

    def start_training(self, part: ModelPart[T]) -> None:
        if part.name in self._loaded or part.name in self._training or count_threads() == 1:
            return
        if stored := self._load(part):
            self._loaded[part.name] = stored
        elif len((sample := self._sample).cases) >= BACKGROUND_CASES:
            import_learners()
            self._training[part.name] = submit(partial(part.train, sample))

    @cached_property
    def _sample(self) -> Sample:
        sample, outliers = self._cases.sample, to_strings(_list_outliers(self._cases))
        if not len(outliers):
            return sample
        return sample._replace(cases=sample.cases.take(~is_in(sample.cases.case_ids, outliers)))

    def _file(self, part: ModelPart[T]) -> str:
        return f"{storage_name(part.name, self._cases.rules)}.fit"

    def _load(self, part: ModelPart[T]) -> TrainedPart[T] | None:
        key = training_key(part, self._cases)
        return self._restore(
            part, key, lambda: (self._cache.read(self._file(part), key) or [None])[0]
        )

    def _restore(
        self, part: ModelPart[T], key: str, read: Callable[[], Any]
    ) -> TrainedPart[T] | None:
        """Return the part with this key from memory, or from any data that `read` gives."""
        value = self._cache.recall(self._file(part), key)
        if value is None and (data := read()) is not None:
            value = self._cache.hold(self._file(part), key, part.from_data(data))
        if isinstance(value, CustomEncoder):  # a user's function may have changed under its name
            value = part.from_data(value.to_data())
            value = value if isinstance(value, CustomEncoder) and value.is_current else None
        return None if value is None else TrainedPart(value, key)

    def _train(self, part: ModelPart[T]) -> TrainedPart[T]:
        sample, started = self._sample, self._training.pop(part.name, None)
        count = min(len(sample.cases), SAMPLE_CASES)
        logging.getLogger("cbr").info("training the %s model on %s cases", part.name, f"{count:,}")
        value = started.result() if started and not started.cancel() else part.train(sample)
        file, key = self._file(part), training_key(part, self._cases)
        self._cache.write(file, key, value.to_data(), {})
        return TrainedPart(self._cache.hold(file, key, value), key)


def training_key(part: ModelPart[T], cases: CaseStore) -> str:
    """Return the key that a part has if it is trained on these cases."""
    fingerprint = cases.for_training.fingerprint(part.uses_open_cases)
    return digest(part.name, fingerprint, *_list_outliers(cases))


def _list_outliers(cases: CaseStore) -> list[str]:
    """List the cases that maintenance has barred as misleading, which train nothing either."""
    return sorted(
        case for case, revision in cases.revisions.items() if revision.bar_reason == "misleading"
    )


def storage_name(name: str, rules: Rules) -> str:
    """Return a name that is safe for a file, with hashes in place of any weights and SLA name."""
    name, _, weights = name.partition(" ")
    details = filter(None, [weights, rules.name if rules.scope else ""])
    return "-".join([name, *(hashlib.sha256(text.encode()).hexdigest()[:12] for text in details)])
