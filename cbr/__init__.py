"""Which running cases will be late, by how much, and which past cases say so.

The names listed here are the whole public API. Each is imported when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import CaseBase as CaseBase
    from .data.errors import InputError as InputError
    from .discovery.discover import discover as discover
    from .discovery.result import Discovery as Discovery
    from .evaluate.backtest import Backtest as Backtest
    from .evaluate.backtest import backtest as backtest
    from .explain import Explanation as Explanation
    from .info import Counts as Counts
    from .info import Info as Info
    from .kernels.backends import BackendError as BackendError
    from .samples import generate as generate
    from .spark.history import SparkHistory as SparkHistory
    from .verdicts import Precedent as Precedent
    from .verdicts import Verdict as Verdict
    from .verdicts import Verdicts as Verdicts

_HOMES = {
    "BackendError": "kernels.backends",
    "Backtest": "evaluate.backtest",
    "CaseBase": "base",
    "Counts": "info",
    "Discovery": "discovery.result",
    "Explanation": "explain",
    "Info": "info",
    "InputError": "data.errors",
    "Precedent": "verdicts",
    "SparkHistory": "spark.history",
    "Verdict": "verdicts",
    "Verdicts": "verdicts",
    "backtest": "evaluate.backtest",
    "discover": "discovery.discover",
    "generate": "samples",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cbr' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
