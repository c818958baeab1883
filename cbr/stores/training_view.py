"""The view of a case store on which models are trained."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

from cbr.sla.rules import Rules


class WithTrainingView(ABC):
    """Gives a case store its `for_training`."""

    rules: Rules

    @abstractmethod
    def with_rules(self, rules: Rules) -> Self:
        """Return the same store under other rules."""

    @property
    def for_training(self) -> Self:
        return self._separate_view or self

    @cached_property
    def _separate_view(self) -> Self | None:
        # Caching `self` would form a cycle, which keeps the events until the garbage is collected.
        rules = self.rules.for_training()
        return None if rules == self.rules else self.with_rules(rules)
