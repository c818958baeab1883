"""Which running cases will be late, by how much, and which past cases say so.

The names listed here are the whole public API. Each is imported when first used.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import sklearn as sklearn
    from .api.base import CaseBase as CaseBase
    from .api.functions import backtest as backtest
    from .api.functions import discover as discover
    from .api.functions import generate as generate
    from .api.spark import SparkHistory as SparkHistory
    from .cases.verdicts import Precedent as Precedent
    from .cases.verdicts import Verdict as Verdict
    from .cases.verdicts import Verdicts as Verdicts
    from .data.errors import InputError as InputError
    from .discovery.result import Discovery as Discovery
    from .evaluate.backtest.run import Backtest as Backtest
    from .evaluate.maintenance.run import MaintenanceReport as MaintenanceReport
    from .kernels.backends import BackendError as BackendError
    from .measures.custom import FeatureMeasure as FeatureMeasure
    from .planning.capacity.planner import PlanRow as PlanRow
    from .planning.report import ReportRow as ReportRow
    from .reuse.custom import PrecedentProposals as PrecedentProposals
    from .reuse.explain import Explanation as Explanation
    from .service.bases import Counts as Counts
    from .service.bases import Info as Info
    from .service.outlook import Outlook as Outlook
    from .service.plan import Plan as Plan
    from .service.questions import Prediction as Prediction
    from .service.report import Report as Report
    from .service.source_check import SourceCheck as SourceCheck

# In a checkout, `data`, `db` and `kernels` lie beside this package, which has links to them. Where
# Git could not make the links, as on Windows, they are imported from there.
if not os.path.isdir(os.path.join(__path__[0], "data")):
    __path__.append(os.path.dirname(__path__[0]))

_MODULES = {
    "BackendError": "kernels.backends",
    "Backtest": "evaluate.backtest.run",
    "CaseBase": "api.base",
    "Counts": "service.bases",
    "Discovery": "discovery.result",
    "Explanation": "reuse.explain",
    "FeatureMeasure": "measures.custom",
    "Info": "service.bases",
    "InputError": "data.errors",
    "MaintenanceReport": "evaluate.maintenance.run",
    "Outlook": "service.outlook",
    "Plan": "service.plan",
    "PlanRow": "planning.capacity.planner",
    "Precedent": "cases.verdicts",
    "PrecedentProposals": "reuse.custom",
    "Prediction": "service.questions",
    "Report": "service.report",
    "ReportRow": "planning.report",
    "SourceCheck": "service.source_check",
    "SparkHistory": "api.spark",
    "Verdict": "cases.verdicts",
    "Verdicts": "cases.verdicts",
    "backtest": "api.functions",
    "discover": "api.functions",
    "generate": "api.functions",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module(".sklearn", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'cbr' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
