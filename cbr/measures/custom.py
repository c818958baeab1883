"""A measure that a user defines, as a function from cbr's features to numeric columns."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import CodeType
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints, is_not_null, to_numpy
from cbr.data.errors import InputError
from cbr.data.text import error_text, quote_all, quote_text, suggest_name
from cbr.kernels.nearest.rows import MAX_COLUMNS

from .features.queues import QueueHistory
from .features.table import FeatureTable
from .features.values import MISSING
from .learned.encoder import FeatureCoding, PastStates
from .measure import (
    BlockQueries,
    Bytes,
    Comparison,
    Measure,
    States,
    dormant_after_us,
    select_longest_waits,
)
from .weights import Weights, as_bytes

TRAINING_STATES = 50_000
PROBE_STATES = 300  # stored with the model, to notice when the function has changed
SINGLE_ROWS = 30  # tried one by one, to check that a row's result does not depend on its batch


@dataclass(frozen=True)
class FeatureMeasure:
    """Your own measure of similarity, to pass as `measure=`.

    Each of its columns is coded as a rank from 0 to 255, with nulls lowest. The distance between
    two states of cases is the weighted sum of the differences between those ranks.

    Args:
        name: Letters, digits, dashes and underscores, by which results name it.
        features: Takes an Arrow table with the columns of `CaseBase.features`, without `case`,
            `time` and `remaining_s`, and returns a table of numeric columns with as many rows. Each
            output row must depend on its own input row alone. Several threads may call it at once.
        weights: A weight for each output column, in order or by name. By default, each has 1.

    >>> progress = cbr.FeatureMeasure("progress", lambda table: table.select(["events"]))
    >>> base.classify(measure=progress)[0].measure
    'progress'
    """

    name: str
    features: Callable[[pa.Table], Any]
    weights: Mapping[str, float] | Sequence[float] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w-]{1,60}", self.name):
            raise InputError(
                f"a measure's name has only letters, digits, - and _, not {self.name!r}"
            )
        if not callable(self.features):
            raise _refuse(self, "needs a function from a table to a table")


def to_measure(definition: FeatureMeasure) -> Measure:
    """Describe a user's measure in the same way as the built-in ones."""
    return Measure(
        definition.name,
        None,
        partial(CustomEncoder.from_data, definition),
        compares_states=True,
        k=100,
        min_precedents=15,
        train_on_table=partial(train_custom, definition),
    )


@dataclass(frozen=True)
class CustomEncoder:
    """Encodes each state by the ranks of a user's columns, in one block.

    A second block has each case's longest wait, as under `learned`.

    Attributes:
        table: Its queues are None unless the function uses them.
        probe: Some rows of that table, by which a later call notices a changed function.
        version: What `_fingerprint` gave for them in training.
        queued: The history of the queues, which is not stored.
    """

    definition: FeatureMeasure
    table: FeatureTable
    columns: dict[str, FeatureCoding]
    weights: list[float]
    dormant_us: int | None
    probe: dict[str, list[Any]]
    text_columns: list[str]
    version: str
    queued: QueueHistory | None = None

    @property
    def name(self) -> str:
        return f"custom {self.definition.name}"

    @property
    def is_current(self) -> bool:
        """Whether the function still does what it did in training."""
        types = {
            name: pa.string() if name in self.text_columns else pa.float64() for name in self.probe
        }
        try:
            return (
                _fingerprint(self.definition, pa.table(self.probe, pa.schema(types)))
                == self.version
            )
        except InputError:  # it may now need the queues
            return False

    def with_queues(self, all_cases: Callable[[], Cases]) -> CustomEncoder:
        """Return an encoder that knows the queues among all cases, if its function uses them."""
        queues = self.table.queues
        return replace(self, queued=queues.observe(all_cases())) if queues else self

    def with_weights(self, weights: Weights) -> CustomEncoder:
        resolved = weights.resolve(list(self.columns), "column", np.array(self.weights))
        return replace(self, weights=resolved.tolist())

    def typical_weights(self) -> list[Bytes | None]:
        return [self._weights, None]

    def encode_precedents(self, cases: Cases) -> list[States]:
        past = PastStates.from_cases(cases)
        states = past.to_states(cases, self._code(cases, past.rows))
        return [states, select_longest_waits(states)]

    def encode_queries(self, cases: Cases, rows: Ints) -> Iterator[BlockQueries]:
        if len(rows) and self.columns:
            weights = np.tile(self._weights, (len(rows), 1))
            yield BlockQueries(0, np.arange(len(rows)), self._code(cases, rows), weights)

    def compare(self, cases: Cases, rows: Ints) -> list[Comparison]:
        values = self._compute(cases, rows) if self.columns else {}
        return [
            Comparison(
                name,
                weight / sum(self.weights),
                [None if value == MISSING else f"{value:g}" for value in values[name]],
            )
            for name, weight in zip(self.columns, self.weights, strict=False)
        ]

    def to_data(self) -> dict[str, Any]:
        left_out = ("definition", "queued", "_weights")
        data = {name: value for name, value in vars(self).items() if name not in left_out}
        # Lists of pairs keep their order in JSON.
        ordered = {name: list(data[name].items()) for name in ("columns", "probe")}
        return data | ordered | {"table": self.table.to_data()}

    @staticmethod
    def from_data(definition: FeatureMeasure, data: dict[str, Any]) -> CustomEncoder:
        parsed: dict[str, Any] = {
            "table": FeatureTable.from_data(data["table"]),
            "columns": {name: FeatureCoding(*coding) for name, coding in data["columns"]},
            "probe": dict(data["probe"]),
        }
        return CustomEncoder(definition, **(data | parsed))

    @cached_property
    def _weights(self) -> Bytes:
        return as_bytes(np.array([self.weights or [1.0]]))[0]

    def _compute(self, cases: Cases, rows: Ints) -> dict[str, Floats]:
        values = _call(self.definition, self.table.compute(cases, rows, self.queued))
        if values.keys() != self.columns.keys():
            raise _refuse(
                self.definition, f"must always give the columns {quote_all(list(self.columns))}"
            )
        return values

    def _code(self, cases: Cases, rows: Ints) -> Bytes:
        if not len(rows) or not self.columns:
            return np.zeros((len(rows), len(self._weights)), np.uint8)
        values = self._compute(cases, rows)
        return np.column_stack([coding.code(values[name]) for name, coding in self.columns.items()])


def train_custom(
    definition: FeatureMeasure, table: FeatureTable, past: Cases, around: Cases, rate: float
) -> CustomEncoder:
    """Train a user's measure: check its function, and learn its columns' ranks on `past`.

    The queues are counted among the cases `around`, which are the share `rate` of all.
    """
    rows = np.random.default_rng(0).permutation(PastStates.from_cases(past).rows)[:TRAINING_STATES]
    if not len(rows):
        return CustomEncoder(
            definition=definition,
            table=replace(table, queues=None),
            columns={},
            weights=[],
            dormant_us=None,
            probe={},
            text_columns=[],
            version="",
        )
    inputs = table.compute(past, rows, table.queues.observe(around, rate) if table.queues else None)
    values = _call(definition, inputs)
    probe = inputs.slice(0, PROBE_STATES)
    # Single rows show a function that numbers, fills or scales by what else is in its batch.
    with_nulls = (np.flatnonzero(~is_not_null(column))[:1] for column in inputs.columns)
    for row in np.unique(np.concatenate([np.arange(min(len(inputs), SINGLE_ROWS)), *with_nulls])):
        expected = {name: column[row:] for name, column in values.items()}
        if not _agrees(definition, inputs.slice(row, 1), expected):
            raise _refuse(definition, "must compute each row from that row alone, and always alike")
    # Queues cost a look at every case, so they are left out unless they make a difference.
    without_queues = inputs.select(table.compute(past, rows[:1], None).column_names)
    if _agrees(definition, without_queues, values):
        table, probe = replace(table, queues=None), probe.select(without_queues.column_names)
    return CustomEncoder(
        definition=definition,
        table=table,
        columns={name: FeatureCoding.from_values(0, column) for name, column in values.items()},
        weights=_resolve_weights(definition, list(values)),
        dormant_us=dormant_after_us(past),
        probe=probe.to_pydict(),
        text_columns=[column.name for column in probe.schema if column.type == pa.string()],
        version=_fingerprint(definition, probe),
    )


def _call(definition: FeatureMeasure, given: pa.Table) -> dict[str, Floats]:
    """Call the user's function, and check its result."""
    try:
        result = pa.table(definition.features(given))
    except Exception as error:
        advice = ""
        if missing := re.search(r'[Ff]ield "(.*)" does not exist', str(error)):
            advice = suggest_name(missing[1], given.column_names)
        raise _refuse(
            definition, f"failed: {type(error).__name__}: {error_text(error)}{advice}"
        ) from error
    has_distinct_names = len(set(result.column_names)) == result.num_columns
    has_valid_columns = has_distinct_names and 1 <= result.num_columns <= MAX_COLUMNS
    if len(result) != len(given) or not has_valid_columns:
        wanted = f"1 to {MAX_COLUMNS} distinct columns and the {len(given):,} rows that it got"
        raise _refuse(
            definition, f"must give {wanted}, not {result.num_columns} and {len(result):,}"
        )
    values = {}
    for name, column in zip(result.column_names, result.columns, strict=True):
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
        if not any(test(column.type) for test in tests):
            raise _refuse(definition, f"must give numbers, but {quote_text(name)} is {column.type}")
        numbers = to_numpy(column.cast(pa.float64(), safe=False), np.nan)
        values[name] = np.nan_to_num(numbers, nan=MISSING).clip(MISSING, -MISSING)
    return values


def _agrees(definition: FeatureMeasure, given: pa.Table, values: dict[str, Floats]) -> bool:
    """Return whether the function gives the first rows of `values` for this table too."""
    try:
        others = _call(definition, given)
    except InputError:
        return False
    return others.keys() == values.keys() and all(
        np.allclose(column, values[name][: len(column)], rtol=1e-5, atol=1e-9)
        for name, column in others.items()
    )


def _fingerprint(definition: FeatureMeasure, probe: pa.Table) -> str:
    """Return a checksum of the function's code, its results for some rows, and the weights."""
    if not len(probe):
        return ""
    values, code = _call(definition, probe), getattr(definition.features, "__code__", None)
    described = _describe_code(code), list(values), _resolve_weights(definition, list(values))
    checksum = hashlib.sha256(repr(described).encode())
    checksum.update(np.array(list(values.values())).tobytes())
    return checksum.hexdigest()


def _describe_code(part: object) -> object:
    """Describe compiled code or one of its constants, in a way that is the same in every run."""
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, list(map(_describe_code, part.co_consts))
    return sorted(map(repr, part)) if isinstance(part, frozenset) else part


def _resolve_weights(definition: FeatureMeasure, names: list[str]) -> list[float]:
    """Return a weight for each of these columns, and refuse weights that are invalid."""
    given = {} if definition.weights is None else definition.weights
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            advice = suggest_name(str(unknown[0]), names)
            raise _refuse(
                definition, f"has a weight for {unknown[0]!r}, which is no column{advice}"
            )
        given = [given.get(name, 1) for name in names]
    weights = np.array(given)
    is_valid = weights.shape == (len(names),) and weights.dtype.kind in "iuf"
    if not (is_valid and np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise _refuse(
            definition, f"needs a weight from 0 up for each of {quote_all(names)}, not all 0"
        )
    return weights.astype(float).tolist()


def _refuse(definition: FeatureMeasure, fault: str) -> InputError:
    return InputError(f"the measure {quote_text(definition.name)} {fault}")
