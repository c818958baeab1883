"""Which running cases will be late, by how much, and which past cases say so.

The names listed here are the whole public API. Each is imported when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.base import CaseBase as CaseBase
    from .api.discover import discover as discover
    from .api.info import Counts as Counts
    from .api.info import Info as Info
    from .api.outlook import Outlook as Outlook
    from .api.predictions import Prediction as Prediction
    from .api.samples import generate as generate
    from .api.spark import SparkHistory as SparkHistory
    from .data.errors import InputError as InputError
    from .discovery.result import Discovery as Discovery
    from .evaluate.backtest.run import Backtest as Backtest
    from .evaluate.backtest.run import backtest as backtest
    from .kernels.backends import BackendError as BackendError
    from .model.verdicts import Precedent as Precedent
    from .model.verdicts import Verdict as Verdict
    from .model.verdicts import Verdicts as Verdicts
    from .reuse.explain import Explanation as Explanation

_HOMES = {
    "BackendError": "kernels.backends",
    "Backtest": "evaluate.backtest.run",
    "CaseBase": "api.base",
    "Counts": "api.info",
    "Discovery": "discovery.result",
    "Explanation": "reuse.explain",
    "Info": "api.info",
    "InputError": "data.errors",
    "Outlook": "api.outlook",
    "Precedent": "model.verdicts",
    "Prediction": "api.predictions",
    "SparkHistory": "api.spark",
    "Verdict": "model.verdicts",
    "Verdicts": "model.verdicts",
    "backtest": "evaluate.backtest.run",
    "discover": "api.discover",
    "generate": "api.samples",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cbr' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
