"""What an import found, in words."""

from collections.abc import Mapping
from typing import Any

from controlbo.phrasing import counted
from controlbo.presentation.facts import change
from experiments_db.vocabulary.errors import listing

_FILES_SHOWN = 10
_CHANGES_SHOWN = 20


def import_findings(report: Mapping[str, Any]) -> list[str]:
    parts = [f"{report['added']:,} new"]
    parts += [
        f"{report[key]:,} {label}"
        for key, label in (("extended", "with new values"), ("replaced", "replaced"), ("unchanged", "already there"))
        if report.get(key)
    ]
    lines = [f"Read {counted(report['shots'], 'shot')} into {report['dataset']}: {', '.join(parts)}."]
    for place, file in enumerate(report.get("files", ())):
        if place < _FILES_SHOWN or file["notes"]:
            held = [counted(len(file[f"{noun}s"]), noun) for noun in ("column", "signal") if file[f"{noun}s"]]
            lines.append(f"  {file['name']}: {', '.join([counted(file['shots'], file['origin'] + ' shot'), *held])}.")
            lines += [f"    {note}" for note in file["notes"]]
    if trials := [one["trial"] for one in report.get("trials", ())]:
        lines.append(f"The dataset also has the shots of trial {listing(trials)}, which count once.")
    if changes := report.get("changes"):
        lines.append(f"Changes to {counted(len(changes), 'stored shot')}, whose old values stay on record:")
        lines += [f"  Shot {one['shot']}: {change(one['old'], one['new'])}" for one in changes[:_CHANGES_SHOWN]]
        if len(changes) > _CHANGES_SHOWN:
            lines.append(f"  and {len(changes) - _CHANGES_SHOWN:,} more, which the report in JSON lists")
    for key, label in (("missing", "Missing"), ("out_of_bounds", "Out of bounds, and kept")):
        if report.get(key):
            lines.append(f"{label}: {listing(f'{name} in {counted(n)}' for name, n in report[key].items())}.")
    if junk := [
        f"{name} in {counted(j['shots'])} (such as {j['example']})" for name, j in report.get("junk", {}).items()
    ]:
        lines.append(f"Looks like junk, and kept: {listing(junk)}.")
    for key, label in (("no_value", "as no value"), ("worst", "as worse than any other result")):
        if report.get(key):
            lines.append(
                f"Models take junk {label}: {listing(f'{n} in {counted(k)}' for n, k in report[key].items())}."
            )
    return lines
