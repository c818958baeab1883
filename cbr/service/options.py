"""The options that users give, each declared once.

An option is a key of one of the typed dictionaries below, annotated with its `Help`. From that line
come the Python keyword and its documentation (`takes`), the flag of the command line
(`cbr.cli.flags`), the key in the settings file, and any HTTP query parameter.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import wraps
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    TypedDict,
    TypeVar,
    cast,
    get_args,
    get_origin,
    is_typeddict,
)

from cbr.data.infer.mapping.headers import HeaderMemory, OptionsWithMemory, with_memory
from cbr.data.options import ReadOptions
from cbr.data.text import suggest_name
from cbr.kernels.backends import Backend
from cbr.measures.registry import MEASURES, MeasureArgument
from cbr.measures.weights import WeightsArgument
from cbr.retrieve.rerank import Rerank
from cbr.reuse.custom import Adapt
from cbr.sla.moments import MomentArgument
from cbr.sla.rules import STATES, Rules

Function = TypeVar("Function", bound=Callable[..., Any])
Names = str | Sequence[str] | None
Duration = str | timedelta | None
File = str | os.PathLike[str] | None
Settings = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Help:
    """What an option means, and how the command line shows it.

    Attributes:
        default: The value if it is not given. In a signature, the parameter's own default counts.
        metavar: The placeholder for its value in `--help`.
        envvar: An environment variable that can give it.
        python_only: Whether it takes objects that cannot be typed on a command line.
    """

    text: str
    default: Any = None
    metavar: str | None = None
    envvar: str | None = None
    python_only: bool = False


BackendOption = Annotated[Backend, Help("Where to compute.", "auto")]
ConfigOption = Annotated[
    Settings, Help("A TOML file whose keys are named like the flags. A flag overrides it.")
]
SparkOption = Annotated[
    Any, Help("Use Spark, like spark://host:7077 or 'local[*]'.", metavar="MASTER")
]
WhereOption = Annotated[
    Names, Help("Only cases with this value. Repeatable.", metavar="COLUMN=VALUE")
]
WithinOption = Annotated[str | timedelta, Help("How far the outlook goes, in calendar time.", "7d")]
ByOption = Annotated[Names, Help("Give a row for each value of it. Repeatable.", metavar="COLUMN")]
SlaOption = Annotated[str | None, Help("One of the named SLAs, or all.", metavar="NAME")]
RerankOption = Annotated[
    Rerank | None, Help("A function that scores the retrieved cases.", python_only=True)
]
AdaptOption = Annotated[
    Adapt | None, Help("A function that adjusts the precedents' proposals.", python_only=True)
]
AlertAtOption = Annotated[float, Help("The chance of lateness that raises an alert.", 0.8)]


class ZoneKeyword(TypedDict, total=False):
    """The one option that is both a way of reading and a rule."""

    timezone: Annotated[
        str | None, Help("The zone of times without an offset, like Europe/Berlin. Default: UTC.")
    ]


class ReadKeywords(ZoneKeyword, total=False):
    """How to read logs. `ReadOptions` holds the values."""

    case: Annotated[str | None, Help("The column of case ids.")]
    activity: Annotated[str | None, Help("The column of activities.")]
    time: Annotated[
        Names, Help("The column of event times. Give it twice for a date and a time of day.")
    ]
    resource: Annotated[str | None, Help("The column of resources, or 'none'.")]
    lifecycle: Annotated[str | None, Help("The column of lifecycle transitions, or 'none'.")]
    start_time: Annotated[
        str | None, Help("The column of start times, or 'none'. Each row then gives two events.")
    ]
    encoding: Annotated[
        str | None, Help("The encoding of text files, like cp1252. Default: UTF-8.")
    ]
    time_format: Annotated[
        str | None,
        Help(
            "day-first, month-first, year-first, or a pattern like '%d/%m/%Y %H:%M'. "
            "For dates that a spreadsheet converted in part: swapped or as-written."
        ),
    ]
    time_unit: Annotated[
        str | None, Help("For numeric times: s, ms, us or ns since 1970, or excel for its days.")
    ]
    separator: Annotated[str | None, Help("The character between CSV cells, or 'tab'.")]
    sheet: Annotated[str | None, Help("The sheet of a workbook.")]
    table: Annotated[str | None, Help("The table of a database, or of ServiceNow.")]
    query: Annotated[str | None, Help("A database's SQL query, or a ticket system's, like JQL.")]
    case_attributes: Annotated[File, Help("A file with a row of attributes for each case.")]
    object_type: Annotated[str | None, Help("The object type that is the case in an OCEL 2 log.")]
    skip_bad_rows: Annotated[bool, Help("Write bad rows to a rejects file and go on.", False)]
    rejects: Annotated[File, Help("Where skipped rows go. Default: ./LOG.rejects.csv.")]
    jobs: Annotated[int | None, Help("How many cores to read with. Default: all.")]
    milestone: Annotated[
        Names, Help("In a ticket list, a column of times that is a step. Repeatable.")
    ]
    missing: Annotated[
        str | None, Help("What to do with open tickets that a newer list lacks: closed or keep.")
    ]


class ClockKeywords(ZoneKeyword, total=False):
    """The rules that say when a case is over, and how its time is counted."""

    end: Annotated[Names, Help("An activity that finishes a case. Repeatable.")]
    reopen: Annotated[Names, Help("An activity that opens a finished case again. Repeatable.")]
    quiet_after: Annotated[Duration, Help("A case that is idle this long, like 30d, is finished.")]
    ticket_system: Annotated[
        str | None, Help("The system whose statuses the steps are, like Jira. Default: detected.")
    ]
    hours: Annotated[
        str | None,
        Help(
            "Count only working hours, like 'Mon-Fri 09:00-17:00', "
            "or by a column's value, like 'priority: P1=24/7, *=Mon-Fri 9-17'."
        ),
    ]
    holidays: Annotated[
        str | Sequence[str | date] | None,
        Help(
            "Days off: a country (DE), a region (DE-BY), a date, or a range like "
            "'2024-12-24 13:00..2024-12-26'. Repeatable."
        ),
    ]
    config: ConfigOption


class RuleKeywords(ClockKeywords, total=False):
    """The rules of the default SLA. `Rules` holds the values."""

    start: Annotated[Names, Help("Only cases that begin with this activity are precedents.")]
    deadline: Annotated[
        Duration,
        Help(
            "A duration like 5d, a column of due dates or durations, "
            "or durations by a column's value, like 'priority: high=1d, low=5d, *=3d'."
        ),
    ]
    bounds: Annotated[
        str | Sequence[float] | None,
        Help("The ratios of duration to deadline that divide the classes. Default: 1,1.25,2."),
    ]
    label: Annotated[str | None, Help("A column of none, minor, moderate or severe.")]
    ignore: Annotated[Names, Help("A column that must not be a feature. Repeatable.")]
    use: Annotated[Names, Help("A column to use even if it looks like hindsight. Repeatable.")]
    pause: Annotated[Names, Help("A step, or COLUMN=VALUE, that stops the clock. Repeatable.")]
    keep_paused: Annotated[
        Names, Help("A step, like an internal note, that ends no pause. Repeatable.")
    ]
    working: Annotated[
        Names, Help("A step in which someone works on a case. Repeatable. Default: by its name.")
    ]
    show: Annotated[Names, Help("A column to show beside each verdict. Repeatable.")]


class ConfigKeywords(RuleKeywords, total=False):
    """All rules of a base."""

    sla: Annotated[
        Mapping[str, Mapping[str, Any]] | None,
        Help("Named SLAs, each with a dict of its settings.", python_only=True),
    ]


class LoadKeywords(ReadKeywords, ConfigKeywords, total=False):
    """The options for loading logs into a base or a cluster."""


class MeasureKeywords(TypedDict, total=False):
    """How cases are compared."""

    measure: Annotated[
        MeasureArgument,
        Help(f"How to compare cases: {', '.join(MEASURES)}, or a measure of your own."),
    ]
    weights: Annotated[
        WeightsArgument, Help("Your own weights for the measure, as TOML or JSON.", metavar="FILE")
    ]


class SearchKeywords(MeasureKeywords, total=False):
    """The options of every question to a base."""

    at: Annotated[
        MomentArgument, Help("The moment: a time, now or last-event. Default: the newest event.")
    ]
    k: Annotated[int | None, Help("How many precedents to retrieve.")]
    backend: BackendOption
    config: ConfigOption


class PredictKeywords(SearchKeywords, ReadKeywords, total=False):
    """The options of `predict`."""


class SimilarKeywords(PredictKeywords, total=False):
    """The options of `similar`."""

    sla: SlaOption
    rerank: RerankOption


class ExplainKeywords(SimilarKeywords, total=False):
    """The options of `explain`."""

    deadline: Annotated[Duration, Help("Another deadline, for this call only.")]
    show: Annotated[Names, Help("Show these columns, for this call only.", metavar="COLUMN")]
    adapt: AdaptOption


class ClassifyKeywords(ExplainKeywords, total=False):
    """The options of `classify`."""

    state: Annotated[Names, Help(f"Only cases in these states: {', '.join(STATES)}.")]
    top: Annotated[int | None, Help("Only the first N verdicts.")]
    where: WhereOption
    sort: Annotated[Names, Help("Sort by a field or column, like due or -p_late.", metavar="KEY")]
    due_within: Annotated[Duration, Help("Only cases that are due within a period like 2d.")]


class OutlookKeywords(SearchKeywords, total=False):
    """The options of `outlook`."""

    by: ByOption
    within: WithinOption
    deadline: Annotated[Duration, Help("Another deadline, for this call only.")]
    sla: SlaOption
    where: WhereOption


class ReportKeywords(TypedDict, total=False):
    """The options of `report`."""

    period: Annotated[Literal["week", "month", "quarter"], Help("The length of a period.", "month")]
    by: ByOption
    sla: SlaOption
    since: Annotated[MomentArgument, Help("The first day, or a month like 2025-03.")]
    until: Annotated[MomentArgument, Help("The last day, or a month like 2025-03.")]
    where: WhereOption
    at: Annotated[MomentArgument, Help("The moment: a time or now. Default: the newest event.")]
    config: ConfigOption


class PlanKeywords(SearchKeywords, total=False):
    """The options of `plan`."""

    weeks: Annotated[int, Help("How many weeks to plan.", 4, metavar="N")]
    by: ByOption
    staff: Annotated[
        Names | Mapping[str, int],
        Help(
            "More or fewer people, like 'Network=+1', or +1 in each team. Repeatable.",
            metavar="TEAM=CHANGE",
        ),
    ]
    arrivals: Annotated[str | None, Help("More or fewer new cases, like +20%.", metavar="CHANGE")]
    target: Annotated[
        str | float | None,
        Help("Find the people needed to meet a share, like 95%.", metavar="SHARE"),
    ]
    deadline: Annotated[Duration, Help("Another deadline, for this call only.")]
    sla: SlaOption


class BacktestKeywords(ReadKeywords, RuleKeywords, MeasureKeywords, total=False):
    """The options of `backtest`."""

    by: Annotated[
        str | None, Help("Test the outlook and the plan for each value of it.", metavar="COLUMN")
    ]
    within: WithinOption
    alert_at: AlertAtOption
    queries: Annotated[int, Help("How many forecasts each method makes.", 3000)]
    sla: Annotated[str | None, Help("A named SLA of the settings file.", metavar="NAME")]
    target: Annotated[str | None, Help("Score next, reaches:STEP or a column instead of lateness.")]
    rolling: Annotated[int, Help("Train again at so many cutoffs.", 1, metavar="N")]
    all_methods: Annotated[bool, Help("Also score the slower comparisons.", False)]
    rivals: Annotated[
        Mapping[str, Any] | None, Help("scikit-learn estimators, by name.", python_only=True)
    ]
    rerank: RerankOption
    adapt: AdaptOption
    configurations: Annotated[
        Mapping[str, Mapping[str, Any]] | None,
        Help(
            "Further rows by name, each with its measure, weights, k, rerank and adapt.",
            python_only=True,
        ),
    ]
    backend: BackendOption


class DiscoverKeywords(ReadKeywords, ClockKeywords, total=False):
    """The options of `discover`."""

    by: Annotated[
        str | None, Help("Compare the cases by a column, or by file.", metavar="COLUMN|file")
    ]
    window: Annotated[str | None, Help("Compare the cases by when they began, in periods like 7d.")]
    reference: Annotated[
        Any, Help("A log, a .json footprint, a .bpmn or a .pnml. Default: the frequent links.")
    ]
    min_count: Annotated[int, Help("Leave links that occur less often out of the relations.", 1)]
    min_share: Annotated[float, Help("The same, as a share of the number of cases.", 0.0)]
    noise: Annotated[float, Help("The model's noise threshold. At 0 it fits every case.", 0.0)]
    steps: Annotated[str, Help("What a step is: auto, activity, lifecycle or complete.", "auto")]
    spark: SparkOption
    backend: BackendOption


def list_parameters(source: Any) -> list[inspect.Parameter]:
    """Return the parameters of a function or class, or the keys of a typed dictionary as such."""
    if not is_typeddict(source):
        return list(inspect.signature(source, eval_str=True).parameters.values())
    keyword = inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter(name, keyword, default=hint.__metadata__[0].default, annotation=hint)
        for name, hint in source.__annotations__.items()
    ]


def find_help(parameter: inspect.Parameter) -> Help | None:
    """Return the `Help` in a parameter's annotation, if it has one."""
    notes = getattr(parameter.annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Help)), None)


def text_type(parameter: inspect.Parameter) -> Any:
    """Return the type to parse an option as when it is given as text, such as in a flag."""
    hint = get_args(parameter.annotation)[0]
    if {str, float} <= set(get_args(hint)):  # such as a share, which may be typed as 95%
        return str
    for member in (hint, *get_args(hint)):
        if member in (bool, int, float, Path) or get_origin(member) is Literal:
            return member
        if get_origin(member) is Sequence and get_args(member) != (float,):
            return list[str]
    return str


def takes(keywords: type | None = None) -> Callable[[Function], Function]:
    """Give a function the keys of a typed dictionary in place of its `**` parameter.

    The decorated function lists them in its signature and docstring, receives their defaults, and
    answers a mistyped keyword with the nearest right one.
    """

    def decorate(function: Function) -> Function:
        declared = list_parameters(keywords) if keywords else []
        parameters = [p for p in list_parameters(function) if p.kind != p.VAR_KEYWORD] + declared
        known = [p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
        defaults = {parameter.name: parameter.default for parameter in declared}

        @wraps(function)
        def checked(*arguments: object, **values: object) -> object:
            for name in values:
                if name not in known:
                    called = function.__qualname__.removesuffix(".__init__")
                    if called.startswith("Reasoner."):
                        called = f"{type(arguments[0]).__name__}.{function.__name__}"
                    advice = suggest_name(name, known)
                    raise TypeError(f"{called}() has no keyword {name!r}{advice}")
            return function(*arguments, **defaults | values)

        signature = inspect.signature(function).replace(parameters=parameters)
        checked.__signature__ = signature  # type: ignore[attr-defined]
        checked.__doc__ = _with_option_docs(inspect.getdoc(function) or "", parameters)
        return cast(Function, checked)

    return decorate


def _with_option_docs(docstring: str, parameters: Sequence[inspect.Parameter]) -> str:
    described = ((parameter.name, find_help(parameter)) for parameter in parameters)
    lines = [f"    {name}: {help_.text}" for name, help_ in described if help_]
    return "\n".join([docstring, "", "Keyword Args:", *lines]) if lines else docstring


def select_keywords(values: Mapping[str, Any], keywords: type) -> dict[str, Any]:
    """Return the values that are not None and belong to a typed dictionary."""
    known = keywords.__annotations__
    return {name: value for name, value in values.items() if name in known and value is not None}


def split_options(
    values: Mapping[str, Any], rules: Rules, memory: HeaderMemory | None = None
) -> tuple[OptionsWithMemory, dict[str, Any]]:
    """Split `LoadKeywords` into the way to read logs, and the changes to the rules.

    Logs are read in the rules' zone, unless another is given. That zone also becomes a rule if the
    rules have no zone or calendar yet, or if it comes with new hours. Otherwise the zone of a later
    file would move a calendar that is in use.
    """
    reading = select_keywords(values, ReadKeywords)
    changes = {name: value for name, value in values.items() if name not in reading}
    zone, has_calendar = reading.get("timezone"), rules.timezone or rules.hours or rules.holidays
    if zone and (changes.get("hours") or "=" in zone or not has_calendar):
        changes["timezone"] = zone
    usual_zone = rules.with_changes({"timezone": changes.get("timezone")}).given_zone
    if zone and "=" in zone:  # a zone for each site
        reading["timezone"] = usual_zone
    slas = [*rules.with_changes(changes).for_slas(), *rules.for_slas()]
    due = tuple(sla.deadline for sla in slas if sla.deadline)
    return replace(with_memory(ReadOptions(**reading), memory, usual_zone), due=due), changes
