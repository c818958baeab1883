"""Boosted trees that give the chance that a case is still running after any time ahead.

Precedents have finished, so they over-represent short cases. The trees also learn from open cases.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints
from cbr.kernels.vote import AnyArray, Processor
from cbr.kernels.vote.features import KINDS, CasePaths, FeaturePlan, compute_features
from cbr.kernels.vote.trees import TreeArrays, predict_survival
from cbr.measures.features.prefixes import Feature, PrefixFeatures
from cbr.measures.features.target_encoding import FeatureSet
from cbr.sla.clock import since_midnight_us, since_monday_us

MOMENT_FEATURES = 4  # that `with_moment_features` appends


@dataclass(frozen=True)
class SurvivalTrees(FeatureSet):
    """The trained trees, and the horizons for which they are evaluated."""

    horizons_us: list[float]  # ascending
    nodes: list[list[Any]]  # the arrays of `TreeArrays`

    def predict(self, cases: Cases, idle_us: Ints, processor: Processor) -> AnyArray:
        """Return the chance that each case outlasts each horizon, as [case, horizon]."""
        values, offsets = self.describe(cases, idle_us, processor)
        return predict_survival(processor, self._trees, values, offsets, self._horizons_us)

    def describe(
        self, cases: Cases, idle_us: Ints, processor: Processor
    ) -> tuple[AnyArray, Floats]:
        """Return what `with_moment_features` and `horizon_offsets` give at the last events.

        A kernel computes the features of the path. Those of attributes and texts come from the
        host, which looks them up for each distinct value.
        """
        prefixes, log, last = PrefixFeatures(cases, self.vocabulary), cases.log, cases.last
        others = {
            j: feature for j, feature in enumerate(self.features) if feature.kind not in KINDS
        }
        columns = [self.values(prefixes, j, last) for j in others]
        paths = CasePaths(log.offsets, prefixes.step, log.codes("resource"), cases.reading_us)
        given = with_moment_features(columns, cases, last, idle_us)
        offsets = horizon_offsets(list(others.values()), columns, cases, last, idle_us)
        return compute_features(processor, self._plan, paths, given), offsets

    @cached_property
    def _plan(self) -> FeaturePlan:
        given, rows, effects = count(), [], list[float]()
        for feature, table in zip(self.features, self.effects, strict=True):
            if feature.kind not in KINDS:
                rows.append((0, next(given)))
            else:
                rows.append((KINDS.index(feature.kind), len(effects) if table else feature.of or 0))
                effects += [table[-1], *table[:-1]] if table else []
        rows += [(0, next(given)) for _ in range(MOMENT_FEATURES)]
        kind, argument = (np.array(column, np.int64) for column in zip(*rows, strict=True))
        reference = np.array(sorted(self.vocabulary.reference), np.int64)
        steps = max(1, len(self.vocabulary.steps))
        return FeaturePlan(kind, argument, np.array(effects, np.float64), reference, steps)

    @cached_property
    def _trees(self) -> TreeArrays:
        dtypes = np.int32, np.int32, np.float64, np.int32, np.int32
        return TreeArrays._make(map(np.array, self.nodes, dtypes))

    @cached_property
    def _horizons_us(self) -> Floats:
        return np.array(self.horizons_us, np.float64)


def horizon_offsets(
    features: list[Feature], columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints
) -> Floats:
    """Return what to add to a horizon to get the features that grow with it, as [feature, row].

    Those are the horizon itself, the whole duration, and the time past each due date.
    """
    elapsed_us = cases.elapsed_us[rows] + idle_us
    passed_us = {"until": idle_us, "span": elapsed_us}
    dated = [
        passed_us[feature.kind] - column
        for feature, column in zip(features, columns, strict=True)
        if feature.kind in passed_us
    ]
    return np.array([np.zeros(len(rows)), elapsed_us, *dated], np.float64)


def with_moment_features(columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
    """Append the time of day and of week, and the idle and elapsed time. Return [feature, row]."""
    time_us = cases.local_after_us(rows, idle_us)
    moment = [since_midnight_us(time_us), since_monday_us(time_us), idle_us]
    return np.array([*columns, *moment, cases.elapsed_us[rows] + idle_us], np.float64)
