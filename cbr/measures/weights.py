"""A user's own weights: for the links of `igsl`, the features of `learned`, or `graph`'s costs."""

from __future__ import annotations

import json
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats
from cbr.data.errors import InputError, Option
from cbr.data.sources.locate import prefix_errors
from cbr.data.text import error_text, quote_text, suggest_name
from cbr.kernels.nearest.rows import MAX_WEIGHT_SUM

WeightsArgument = str | os.PathLike[str] | Mapping[Any, Any] | None
OTHERS = "*"
_ARROW = re.compile(r"\s*(?:-+>|=>|→)\s*")


@dataclass(frozen=True)
class Weights:
    """The weights for one measure. Anything unnamed has its usual weight times that of `*`."""

    given: tuple[tuple[str, float], ...]

    @property
    def others(self) -> float:
        return dict(self.given).get(OTHERS, 1.0)

    def named(self, known: Sequence[str], kind: str) -> dict[str, float]:
        """Return the weights under the known spelling of each name, or raise an error."""
        spellings, weights = {_key(name): name for name in known}, {}
        for written, weight in self.given:
            if written == OTHERS:
                continue
            name = written if written in known else spellings.get(_key(written))
            if name is None:
                advice = suggest_name(_ARROW.sub(" → ", written), list(known))
                raise InputError(Option("weights"), f": {quote_text(written)} is no {kind}{advice}")
            if name in weights:
                raise InputError(Option("weights"), f": {quote_text(name)} stands twice")
            weights[name] = weight
        return weights

    def resolve(self, known: Sequence[str], kind: str, usual: Floats) -> Floats:
        """Return a weight for each known name, given the usual ones."""
        named = self.named(known, kind)
        weights = np.array(
            [named.get(n, w * self.others) for n, w in zip(known, usual, strict=True)]
        )
        if len(weights) and not weights.any():
            raise InputError(Option("weights"), f": at least one {kind} must be above 0")
        return weights


def as_bytes(weights: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale each row of weights to bytes whose sum is within the kernel's limit.

    Small whole ratios stay exact, and a positive weight stays positive.
    """
    is_positive, top = weights > 0, weights.max(axis=1, keepdims=True, initial=0)
    shares = weights / np.where(top > 0, top, 1)
    least = np.where(is_positive, shares, 1).min(axis=1, keepdims=True, initial=1)
    ratios = shares / np.maximum(least, 1e-9)
    total = np.maximum(ratios.sum(axis=1, keepdims=True), 1)
    used = is_positive.sum(1, keepdims=True)
    whole = ratios * np.floor(MAX_WEIGHT_SUM / total)
    squeezed = 1 + ratios * (MAX_WEIGHT_SUM - used) / total
    scaled = np.floor(np.where(total <= MAX_WEIGHT_SUM, whole, squeezed) + 1e-6)
    return (np.minimum(scaled, 255) * is_positive).astype(np.uint8)


def read_weights(source: WeightsArgument, measures: Sequence[str]) -> dict[str | None, Weights]:
    """Read weights from a file or a dict. Those outside any measure's table get None."""
    if source is None:
        return {}
    with prefix_errors(Option("weights")):
        if isinstance(source, Mapping):
            return _parse_tables(source, measures)
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"give a file or a dict, and no {type(source).__name__}")
        with prefix_errors(os.fspath(source)):
            return _parse_tables(_read_file(Path(source)), measures)


def is_link(name: str) -> bool:
    return bool(_ARROW.search(name))


def _read_file(path: Path) -> Any:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
        return (
            json.loads(text, object_pairs_hook=_without_repeated_keys)
            if is_json
            else tomllib.loads(text)
        )
    except OSError as error:
        raise InputError(f"cannot read it: {error_text(error)}") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'it is no TOML or JSON with lines like "a -> b" = 2: {error_text(error)}'
        ) from None


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if name in table:
            raise InputError(f"{quote_text(name)} stands twice")
        table[name] = value
    return table


def _parse_tables(data: Any, measures: Sequence[str]) -> dict[str | None, Weights]:
    if not isinstance(data, Mapping) or not data:
        raise InputError("there are no names with weights")
    if not any(isinstance(value, Mapping) for value in data.values()):
        return {None: _parse_table(data)}
    for name, value in data.items():
        if not isinstance(value, Mapping):
            raise InputError(f"{quote_text(str(name))} stands in no measure's table")
        if name not in measures:
            raise InputError(
                f"{quote_text(str(name))} is no measure{suggest_name(str(name), measures)}"
            )
    return {name: _parse_table(value) for name, value in data.items()}


def _parse_table(table: Mapping[Any, Any]) -> Weights:
    pairs = []
    for key, value in table.items():
        name = " → ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if not 0 <= number <= 1e12:
            key = (
                f"the text {quote_text(value)}"
                if isinstance(value, str)
                else quote_text(str(value))
            )
            raise InputError(f"{quote_text(name)} takes a number from 0 up, not {key}")
        pairs.append((name, float(number)))
    return Weights(tuple(sorted(pairs)))


def _key(name: str) -> str:
    return " ".join(_ARROW.sub("→", name).replace("_", " ").casefold().split())
