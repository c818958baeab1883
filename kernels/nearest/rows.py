"""What the twins of `find_nearest` share: tiled rows, queries, and the keys of results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import to_read_only

TILE = 256
MAX_COLUMNS = 256
MAX_WEIGHT_SUM = 256
NO_RANK = 2**32 - 1  # marks the padding of the last tile

# A key is `distance << 32 | rank`, so one comparison orders by both. Distances end at 255 * 256.
FAR = 2**16 - 2  # larger than any real distance
NO_KEY = FAR << 32 | NO_RANK

Codes = NDArray[np.uint8]
Words = NDArray[np.uint32]
Keys = NDArray[np.int64]


# Receives the number of a query, and the sorted k smallest keys of the queries from there on.
StoreKeys = Callable[[int, Keys], None]


class QueryBatch(NamedTuple):
    """A batch of queries for `find_nearest`."""

    codes: Codes  # [queries, columns]
    weights: Codes  # [queries, columns]; a query's weights sum to at most 256
    min_wait: Words  # [queries]; rows that waited less are skipped

    def take(self, share: slice) -> QueryBatch:
        return QueryBatch(self.codes[share], self.weights[share], self.min_wait[share])


@dataclass(frozen=True, eq=False)
class TiledRows:
    """Coded rows in column-major tiles of 256, from `pack_rows` or `TiledRows(**rows.arrays())`.

    Each tile has a box, which bounds its codes. The boxes are themselves laid out in groups of 256,
    like the rows of a tile. Rows that were packed without weights have no boxes.
    """

    codes: Codes  # [tiles, columns, TILE]
    rank: Words  # [tiles, TILE], unique for each row; the smaller wins a tie
    wait: Words  # [tiles, TILE], the time until its case's next event
    box_low: Codes  # [groups, columns, TILE]
    box_high: Codes  # [groups, columns, TILE]
    box_rank: Words  # [groups, TILE], each tile's smallest
    box_wait: Words  # [groups, TILE], each tile's longest

    def __post_init__(self) -> None:
        tiles, columns, groups = *self.codes.shape[:2], len(self.box_low)
        if groups not in (0, -(-tiles // TILE)):
            raise ValueError("the boxes do not belong to these rows")
        # The kernels check no bounds, so a damaged file must stop here.
        for name, array in self.arrays().items():
            length = groups if name.startswith("box") else tiles
            words = name.endswith(("rank", "wait"))
            shape = (length, TILE) if words else (length, columns, TILE)
            checked = check_array(array, name, np.uint32 if words else np.uint8, shape)
            object.__setattr__(self, name, checked)

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        return self.rank.size - int(np.count_nonzero(self.rank[-1:] == NO_RANK))

    @property
    def columns(self) -> int:
        return self.codes.shape[1]

    @property
    def has_boxes(self) -> bool:
        return len(self.box_low) > 0

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by the names of their fields."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def check_array(
    array: NDArray[Any], name: str, dtype: type, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Return a read-only view of an array, after checking its type and shape."""
    if array.dtype != dtype or array.shape != shape:
        wanted, actual = f"{np.dtype(dtype)}{list(shape)}", f"{array.dtype}{list(array.shape)}"
        raise ValueError(f"{name} must be {wanted}, not {actual}")
    return to_read_only(array)
