"""A researcher's own weights: for IGSL's links, the features of `learned`, or `graph`'s costs."""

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
from cbr.data.sources.locate import blamed
from cbr.data.text import first_line, nearest_name, quoted
from cbr.kernels.nearest.rows import MAX_WEIGHT_SUM

GivenWeights = str | os.PathLike[str] | Mapping[Any, Any] | None
OTHERS = "*"
_ARROW = re.compile(r"\s*(?:-+>|=>|→)\s*")


@dataclass(frozen=True)
class Weights:
    """For one measure. What they do not name keeps its usual weight, times that of `*`."""

    given: tuple[tuple[str, float], ...]

    @property
    def others(self) -> float:
        return dict(self.given).get(OTHERS, 1.0)

    def named(self, known: Sequence[str], kind: str) -> dict[str, float]:
        """By the known spelling of each name."""
        spellings, found = {_key(name): name for name in known}, {}
        for said, weight in self.given:
            if said == OTHERS:
                continue
            name = said if said in known else spellings.get(_key(said))
            if name is None:
                advice = nearest_name(_ARROW.sub(" → ", said), list(known))
                raise InputError(Option("weights"), f": {quoted(said)} is no {kind}{advice}")
            if name in found:
                raise InputError(Option("weights"), f": {quoted(name)} stands twice")
            found[name] = weight
        return found

    def of(self, known: Sequence[str], kind: str, usual: Floats) -> Floats:
        named = self.named(known, kind)
        found = np.array([named.get(n, w * self.others) for n, w in zip(known, usual, strict=True)])
        if len(found) and not found.any():
            raise InputError(Option("weights"), f": at least one {kind} must be above 0")
        return found


def as_bytes(weights: NDArray[Any]) -> NDArray[np.uint8]:
    """Each row in proportion, within the kernel's sum. Small whole ratios stay exact, and what
    counts at all keeps a weight."""
    counts, top = weights > 0, weights.max(axis=1, keepdims=True, initial=0)
    shares = weights / np.where(top > 0, top, 1)
    least = np.where(counts, shares, 1).min(axis=1, keepdims=True, initial=1)
    ratios = shares / np.maximum(least, 1e-9)
    total, used = np.maximum(ratios.sum(axis=1, keepdims=True), 1), counts.sum(1, keepdims=True)
    whole = ratios * np.floor(MAX_WEIGHT_SUM / total)
    squeezed = 1 + ratios * (MAX_WEIGHT_SUM - used) / total
    found = np.floor(np.where(total <= MAX_WEIGHT_SUM, whole, squeezed) + 1e-6)
    return (np.minimum(found, 255) * counts).astype(np.uint8)


def read_weights(source: GivenWeights, measures: Sequence[str]) -> dict[str | None, Weights]:
    """For each measure that has a table; under None if the names stand in none."""
    if source is None:
        return {}
    with blamed(Option("weights")):
        if isinstance(source, Mapping):
            return _tables(source, measures)
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"give a file or a dict, and no {type(source).__name__}")
        with blamed(os.fspath(source)):
            return _tables(_parsed(Path(source)), measures)


def is_link(name: str) -> bool:
    return bool(_ARROW.search(name))


def _parsed(path: Path) -> Any:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
        return json.loads(text, object_pairs_hook=_once) if is_json else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read it: {first_line(error)}") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'it is no TOML or JSON with lines like "a -> b" = 2: {first_line(error)}'
        ) from None


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise InputError(f"{quoted(name)} stands twice")
        found[name] = value
    return found


def _tables(data: Any, measures: Sequence[str]) -> dict[str | None, Weights]:
    if not isinstance(data, Mapping) or not data:
        raise InputError("there are no names with weights")
    if not any(isinstance(value, Mapping) for value in data.values()):
        return {None: _weights(data)}
    for name, value in data.items():
        if not isinstance(value, Mapping):
            raise InputError(f"{quoted(str(name))} stands in no measure's table")
        if name not in measures:
            raise InputError(
                f"{quoted(str(name))} is no measure{nearest_name(str(name), measures)}"
            )
    return {name: _weights(value) for name, value in data.items()}


def _weights(table: Mapping[Any, Any]) -> Weights:
    given = []
    for said, value in table.items():
        name = " → ".join(map(str, said)) if isinstance(said, tuple) else str(said)
        number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if not 0 <= number <= 1e12:
            said = f"the text {quoted(value)}" if isinstance(value, str) else quoted(str(value))
            raise InputError(f"{quoted(name)} takes a number from 0 up, not {said}")
        given.append((name, float(number)))
    return Weights(tuple(sorted(given)))


def _key(name: str) -> str:
    return " ".join(_ARROW.sub("→", name).replace("_", " ").casefold().split())
