"""Train a `Model`, either whole or as parts that are stored separately."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from cbr.cases.cases import Cases
from cbr.cycle import Model
from cbr.data.errors import Message, Option
from cbr.data.text import quote_text
from cbr.measures.columns.candidates import find_features
from cbr.measures.columns.hindsight import HINDSIGHT
from cbr.measures.features.table import FeatureTable
from cbr.measures.learned.encoder import LearnedEncoder, WeightedEncoder, apply_user_weights
from cbr.measures.learned.training import train_learned
from cbr.measures.measure import Encoder, Measure
from cbr.measures.registry import LEARNED
from cbr.measures.weights import Weights
from cbr.reuse.survival import SurvivalModel
from cbr.sla.rules import Rules

from .sample import Sample, at_equal_rates, draw_sample, favour_recent
from .self_test import train_survival
from .work import WorkModel, train_work


class Storable(Protocol):
    """Anything that can be stored as JSON."""

    def to_data(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=Storable, covariant=True)


@dataclass(frozen=True)
class ModelPart(Generic[T]):
    """How to train one part of a model on a sample, and how to restore it from JSON.

    The parts are stored separately, because all weights share the survival model, and because a
    forecast for finished cases needs none.
    """

    name: str
    train: Callable[[Sample], T]
    from_data: Callable[[dict[str, Any]], T]
    uses_open_cases: bool


def train(cases: Iterable[Cases], rules: Rules, measure: Measure = LEARNED) -> Model:
    """Train a model on a sample of open and finished cases, which may come in several batches."""
    sample = Sample(draw_sample(cases, rules))
    encoder = measure.apply_weights(encoder_part(measure).train(sample))
    return Model(measure, encoder, SURVIVAL.train(sample) if measure.uses_trees else None)


def encoder_part(measure: Measure) -> ModelPart[Encoder]:
    """Describe the encoder of a measure."""
    if measure.train_on_table:
        train_own = partial(train_on_table, measure)
        return ModelPart(measure.encoder_name, train_own, measure.from_data, True)
    if not measure.uses_trees:
        return ModelPart(
            measure.name, partial(_train_on_finished, measure), measure.from_data, False
        )
    if measure.weights:
        train_weighted = partial(_train_weighted, measure.weights)
        return ModelPart(measure.encoder_name, train_weighted, WeightedEncoder.from_data, True)
    return LEARNED_ENCODER


def _train_on_finished(measure: Measure, sample: Sample) -> Encoder:
    assert measure.train
    return measure.train(favour_recent(sample.cases.precedents()))


def train_on_table(measure: Measure, sample: Sample) -> Encoder:
    """Train the encoder of a user's measure."""
    assert measure.train_on_table
    past = favour_recent(sample.cases.precedents())
    return measure.train_on_table(_train_table(sample), past, *at_equal_rates(sample))


def _train_table(sample: Sample) -> FeatureTable:
    cases, (around, rate) = _select_training_cases(sample), at_equal_rates(sample)
    past, (vocabulary, features, _) = cases.precedents(), find_features(cases, sample.barred)
    rate *= len(past) / max(1, int(around.finished.sum()))
    return FeatureTable.from_features(past, vocabulary, features, min(rate, 1))


def _select_training_cases(sample: Sample) -> Cases:
    past = favour_recent(sample.cases.precedents())
    return Cases.concat([past, sample.cases.take(~sample.cases.finished)], past.rules)


def _train_learned(sample: Sample) -> LearnedEncoder:
    """Train the default encoder, and warn of each column that it leaves out as hindsight."""
    encoder = train_learned(_select_training_cases(sample), sample.barred)
    for name, reason in encoder.left_out.items():
        if reason.startswith(HINDSIGHT):
            notice = f"{quote_text(name)} may have been filled in afterwards, "
            notice += f"and is left out ({reason}); "
            logging.getLogger("cbr").warning(Message(notice, Option("use", name), " overrules"))
    return encoder


def _train_weighted(weights: Weights, sample: Sample) -> WeightedEncoder:
    return apply_user_weights(
        _train_learned(sample), favour_recent(sample.cases.precedents()), weights
    )


LEARNED_ENCODER = ModelPart(LEARNED.name, _train_learned, LearnedEncoder.from_data, True)
SURVIVAL = ModelPart("survival", train_survival, SurvivalModel.from_data, True)
FEATURE_TABLE = ModelPart("features", _train_table, FeatureTable.from_data, True)
WORK = ModelPart("work", train_work, WorkModel.from_data, True)
