"""The stores that a forecast draws on. SQLite, memory and Spark each implement them.

A `History` holds all events. For one SLA at one moment it gives `Stores`: one each for cases,
models and indexes. They see nothing that happened after that moment, not even in training.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cycle import Model
from cbr.data.log import EventLog
from cbr.db.snapshot import CaseRevision
from cbr.kernels.backends import Backend
from cbr.measures.custom import CustomEncoder
from cbr.measures.measure import Encoder, Measure
from cbr.retrieve.search import Index
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules
from cbr.training.sample import Sample
from cbr.training.train import SURVIVAL, ModelPart, Storable, encoder_part

T = TypeVar("T", bound=Storable, covariant=True)


class CaseStore(Protocol):
    """The cases under one SLA's rules, as they stood at one moment."""

    @property
    def rules(self) -> Rules: ...

    @property
    def revisions(self) -> Mapping[str, CaseRevision]:
        """What people have said about cases, by id."""

    @property
    def for_training(self) -> CaseStore:
        """The store under `Rules.for_training`, on whose cases models and queues go."""

    @property
    def open(self) -> Cases:
        """The cases that were open at the moment."""

    @property
    def sample(self) -> Sample:
        """The open and finished cases that models are trained on."""

    def fingerprint(self, with_open_cases: bool) -> str:
        """Return a key that changes whenever the sample may have changed.

        Without `with_open_cases`, changes to the open cases may be ignored.
        """

    def find(self, ids: pa.StringArray) -> Cases:
        """Return those of these cases, or cycles of cases, that exist, in any order."""

    def finished_since(self, since_us: int) -> Cases:
        """Return the cases that finished at or after a time."""

    def active_since(self, since_us: int) -> Cases:
        """Return the open cases, and at least those that finished at or after a time."""


@dataclass(frozen=True)
class TrainedPart(Generic[T]):
    """A part of a model, with a key that identifies what it was trained on."""

    value: T
    key: str


class ModelStore(Protocol):
    """Keeps the trained parts of models."""

    def load_or_train(self, part: ModelPart[T]) -> TrainedPart[T]:
        """Return the stored part, or else train and store it, which may take seconds."""

    def start_training(self, part: ModelPart[T]) -> None:
        """Start training the part in the background, unless it is stored."""


class IndexStore(Protocol):
    """Keeps an index of the finished cases for each encoder."""

    def load_or_build(self, encoder: TrainedPart[Encoder], backend: Backend) -> Index:
        """Return the stored index, or else build and store it, which may take seconds."""


@dataclass(frozen=True)
class Stores:
    """The three stores for one SLA at one moment."""

    cases: CaseStore
    models: ModelStore
    indexes: IndexStore

    def prepare(
        self, measure: Measure, with_survival: bool, backend: Backend
    ) -> tuple[Model, Index]:
        """Load or make all that `forecast` needs. Training goes on while the index is built."""
        if with_survival:
            self.models.start_training(SURVIVAL)
        encoder = prepare_encoder(self.models.load_or_train(encoder_part(measure)), self.cases)
        for_queries = measure.apply_weights(encoder.value)
        index = self.indexes.load_or_build(encoder, backend)
        survival = self.models.load_or_train(SURVIVAL).value if with_survival else None
        return Model(measure, for_queries, survival), index


def prepare_encoder(encoder: TrainedPart[Encoder], cases: CaseStore) -> TrainedPart[Encoder]:
    """Give a user's encoder the queues that it needs, and a key that changes with its function."""
    if not isinstance(value := encoder.value, CustomEncoder):
        return encoder
    value = value.with_queues(lambda: cases.active_since(-FOREVER))
    return TrainedPart(value, encoder.key + value.version)


class History(Protocol):
    """All events and their rules, in a case base or on a cluster."""

    @property
    def rules(self) -> Rules: ...

    def attributes(self) -> list[str]:
        """Return the names of the columns, apart from the core ones."""

    def default_deadline_us(self) -> int | None:
        """Return the deadline that applies if the rules name none."""

    def newest_us(self) -> int | None:
        """Return the time of the last event that is not in the future."""

    def sample_events(self) -> EventLog:
        """Return a sample of the stored events, for suggestions in error messages."""

    def stores_at(self, rules: Rules, at_us: int) -> Stores:
        """Return the stores for one SLA's rules at a moment."""
