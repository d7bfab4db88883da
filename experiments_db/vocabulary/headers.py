"""Matches declared names with the headers that files use."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from experiments_db.vocabulary.cells import declaration
from experiments_db.vocabulary.columns import KEY
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, SEM, Problem
from experiments_db.vocabulary.units import differ_by_prefix, is_unit, same_unit

_WIDE = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")  # brackets from East Asian keyboards


@lru_cache(4096)
def fold(name: str) -> str:
    """A name without its case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def split_unit(header: str) -> tuple[str, str]:
    """The name and the unit in a header such as "Power (MW)" or "flow [mL/min]". The unit may be empty."""
    found = re.fullmatch(
        r"([^(\[]*[^(\[\s_])[\s_]*(?:\((.{1,30})\)|\[(.{1,30})\])", header[:200].translate(_WIDE).strip()
    )
    return (found[1], (found[2] or found[3]).strip()) if found else (header, "")


def match_headers(sought: Iterable[str], headers: Sequence[str], strict: bool = False) -> dict[str, str]:
    """The header for each sought name that has one: an exact match, else one in another case or spacing.

    A name that several headers would fit is left out, or with `strict` refused.
    """
    names = list(dict.fromkeys(sought))
    found = {name: name for name in names if name in headers}
    free: dict[str, list[str]] = {}
    for header in headers:
        if header not in found:
            free.setdefault(fold(header), []).append(header)
    rest = [name for name in names if name not in found]
    for name in rest:
        fits = free.get(fold(name), [])
        rivals = [other for other in rest if fold(other) == fold(name)]
        if len(fits) == 1 and len(rivals) == 1:
            found[name] = fits[0]
        elif fits and strict:
            raise InputError(
                f"it is unclear how the headers {fits} match the names {rivals}. "
                "Give the exact header in [recorded] columns."
            )
    return found


def declared_headers(
    problem: Problem, headers: Sequence[str], signals: Iterable[str] = (), strict: bool = False
) -> dict[str, str]:
    """The header behind each of the problem's columns, and behind each of `signals`, where there is one."""
    columns = [*problem.names, *(name + MEASURED for name in problem.inputs)]
    columns += [name + suffix for name in problem.outcomes for suffix in (AT_LEAST, SEM)]
    columns += problem.signals
    mapped = problem.recorded.columns | {n + AT_LEAST: h for n, h in problem.recorded.censored.items()}
    mapped = {name + SEM: mapped[name] + SEM for name in problem.outcomes if name in mapped} | mapped
    sought = {name: mapped.get(name, name) for name in (*columns, *signals)}
    sought |= {KEY: problem.recorded.key} if problem.recorded.key else {}
    found = match_headers(sought.values(), headers, strict)
    matched = {name: found[header] for name, header in sought.items() if header in found}
    # An export, or a simulator, uses the declared names even where the lab's files have others.
    free = [header for header in headers if header not in matched.values()]
    matched = {name: name for name in sought if name in free} | matched
    valued = [*problem.names, *(name + MEASURED for name in problem.inputs)]
    for name in valued if strict else ():
        if name in matched and name in mapped:
            require_unit(problem, name, matched[name], split_unit(matched[name])[1])
    lacking = {name: sought[name] for name in (*valued, *problem.signals) if name not in matched}
    free = [header for header in free if header not in matched.values()]
    return matched | _headers_with_units(problem, lacking, free, strict)


def _headers_with_units(problem: Problem, sought: dict[str, str], headers: list[str], strict: bool) -> dict[str, str]:
    """Matches "Power (MW)" with `Power`, unless that is declared in another unit."""
    by_name: dict[str, list[tuple[str, str]]] = {}
    for header in headers if sought else ():
        bare, unit = split_unit(header)
        if unit:
            by_name.setdefault(fold(bare), []).append((header, unit))
    found = {}
    for name, wanted in sought.items():
        declared = _declared_unit(problem, name)
        fits = by_name.get(fold(wanted), [])
        agreeing = [header for header, unit in fits if not declared or same_unit(unit, declared)]
        if len(agreeing) == 1 and sum(fold(other) == fold(wanted) for other in sought.values()) == 1:
            found[name] = agreeing[0]
        elif strict and fits and not agreeing:
            raise _other_unit(*fits[0], declared)
    return found


def _declared_unit(problem: Problem, name: str) -> str:
    """That of a signal is the unit of its mean, or of another summary."""
    if name.removesuffix(MEASURED) in problem.names:
        return declaration(problem, name).unit
    alike = (one for one in problem.outcomes.values() if one.window and not one.integral)
    return next((one.unit for one in alike if one.signal == name), "")


def require_unit(problem: Problem, name: str, header: str, unit: str, may_be_remark: bool = True) -> None:
    """Refuses a column that states another unit than the declared one."""
    declared = declaration(problem, name).unit
    unit = unit.strip("[]() ")
    both_percent = "%" in unit and "%" in declared
    stated = is_unit(unit) or differ_by_prefix(unit, declared) or (unit and not may_be_remark)
    if declared and stated and not (same_unit(unit, declared) or both_percent):
        raise _other_unit(header, unit, declared)


def _other_unit(header: str, unit: str, declared: str) -> InputError:
    return InputError(
        f"the column {header!r} is in {unit}, another unit than the campaign's, which is {declared}. Convert the "
        "column, or if they are one unit, spell them alike."
    )


def history_names(problem: Problem, headers: Sequence[str]) -> dict[str, str]:
    """By header, its column in the history."""
    declared = declared_headers(problem, headers)
    plain = {header: f"{header}.recorded" if header in RESERVED or header in declared else header for header in headers}
    return plain | {header: name for name, header in reversed(declared.items())}
