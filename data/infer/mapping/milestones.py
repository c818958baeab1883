"""In a table with a row for each case: which columns are its steps, its id and its last update."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from cbr.data.infer.roles import key
from cbr.data.infer.times import layouts_for, readings
from cbr.data.options import ReadOptions

from .clocks import find_join
from .sample import Sample, words

DUE = re.compile(
    r"\bdue|due(date|time|by)?\b|deadline|\bsla\b|fällig|frist|termin\b|échéance|date limite"
    r"|vencimi?ento|fecha límite|prazo|scadenza|vervaldatum|uiterste|förfall"
)
# A status that closes a case, although it reaches no closing milestone.
DROPPED = re.compile(
    r"cancell?ed|rejected|declined|withdrawn|wont(do|fix)|storniert|abgebrochen|abgelehnt"
    r"|annulée?|rejetée?|cancelad[oa]|annullat[oa]|geannuleerd"
)
_UPDATED = re.compile(
    r"updat|modif|\blast ?(chang|edit|activ)|^changed( on| at| date)?$|aktualis|geändert|änderung"
    r"|actualiz|mise? à jour|aggiorna|gewijzigd|^aedat$"
)
_NO_STEP = re.compile(
    r"target|\bplan|expect|estimat|promis|commit|forecast|schedul|\blimit|expir|\bvalid\b|desired"
    r"|\b(requested|required|wanted) (deliver|ship)|^required"
    r"|\b(needed|required|respond|resolve) by"
    r"|\beta\b|breach|follow up|\bnext\b|remind|birth|\bdob\b|\bsince\b|viewed|\bchanged?\b"
    r"|changedate|export|extract|snapshot|\bas of\b|\breport date|\bsync|\bsoll|wunsch|geplant"
    r"|prévu|previst"
)
# The steps that we know by name, from those that open a case to those that close it.
_STAGES = tuple(
    map(
        re.compile,
        (
            r"creat|\bopen|submit|reported|\brequested|raised|logged|\border(ed| ?date)|purchase"
            r"|erstellt|angelegt|eröffnet|créé|création|cread|^erdat$",
            r"receiv|\bstart|\bbegin|assign|approv|accept|respon|acknowledg|confirm|reopen|\bship"
            r"|dispatch|deliver",
            r"solved|resolution ?date|complet|finish|\bdone|\bend|erledigt|gelöst|résolu",
            r"clos(ed|e ?date|ure|ing)|cancel|geschlossen|fermé|cerrad",
        ),
    )
)
_UNKNOWN_STAGE = 1
_NAMES_A_TIME = re.compile(r"(ed|\bat|\bon|date|datum|dat|timestamp|\bts|\bdt)$|^date\b")
_NAMES_AN_ID = re.compile(r"(\b(id|key|no|nr|num|ref|reference|code)|number|nummer)$")
_NAMES_A_ROW = re.compile(r"\b(row|event|history|change|log|audit|line|entry)")


def time_columns(sample: Sample, options: ReadOptions, taken: Sequence[str | None]) -> list[str]:
    """The columns that hold times. One without values counts if it is named like a step."""
    return [x for x in sample.names if x not in taken and _holds_times(sample, x, options)]


def _holds_times(sample: Sample, name: str, options: ReadOptions) -> bool:
    values, said = sample.values(name), words(name)
    if not len(values):
        is_time = _NAMES_A_TIME.search(said) or find_join(name, sample) or key(name) == "endtime"
        return bool(is_time and (is_step(name) or _UPDATED.search(said)))
    if not any(re.search(r"\d\d", value) for value in values[:20].to_pylist()):
        return False
    # A number is more often an id, an amount or a duration.
    is_number = re.fullmatch(r"\d+([.,]\d+)?", first := values[0].as_py())
    if is_number and not (_NAMES_A_TIME.search(said) or (is_step(name) and len(first) >= 10)):
        return False
    found = readings(values, layouts_for(options), None).values()
    return max(reading.ok.mean() for reading in found) >= 0.5


def is_step(name: str) -> bool:
    """Whether the name is that of something that happens to a case."""
    return any(stage.search(words(name)) for stage in _STAGES) and may_be_step(name)


def is_creation(name: str) -> bool:
    return _stage(name) == 0


def is_closing(name: str) -> bool:
    return _stage(name) > _UNKNOWN_STAGE


def may_be_step(name: str) -> bool:
    return not any(kind.search(words(name)) for kind in (DUE, _UPDATED, _NO_STEP))


def in_order(steps: Sequence[str]) -> tuple[str, ...]:
    """Steps that share a time follow the columns, but a case opens first and closes last."""
    return tuple(sorted(steps, key=_stage))


def _stage(name: str) -> int:
    stages = [number for number, stage in enumerate(_STAGES) if stage.search(words(name))]
    return max(stages, default=_UNKNOWN_STAGE)


def last_update(times: Sequence[str]) -> str | None:
    """The shortest name is the row's own: 'Updated', and not 'Assignee updated'."""
    return min((name for name in times if _UPDATED.search(words(name))), key=len, default=None)


def id_column(sample: Sample, first_step: str) -> str | None:
    """The first column that is named like an id, if it tells the rows apart. It is not the case's
    if the rows of some other id begin at one time, as those of a history do."""
    names = [name for name in sample.names if _NAMES_AN_ID.search(words(name))]
    if not names or _NAMES_A_ROW.search(words(names[0])):
        return None
    for name in names[1:]:
        varying, cases = sample.varying(name, [first_step])
        if not varying and 1 < cases < 0.8 * np.count_nonzero(sample.codes(name) >= 0):
            return None
    return None if sample.varying(names[0], [first_step])[0] else names[0]
