"""Small HTML tables, by which a notebook shows a campaign, a trial and a best setting."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any


def html_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align: left">{html_text(cell)}</{tag}>' for cell in cells) + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    return (
        f"<table><caption>{html_text(title)}</caption><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>"
    )


def setting_table(title: str, values: Mapping[str, object], prediction: Mapping[str, Any]) -> str:
    """A row for each value, and for each outcome that is predicted."""
    expected = {
        name: "{mean:.4g} ({low:.4g} to {high:.4g})".format_map(one)
        for name, one in prediction.get("outcomes", {}).items()
    }
    rows = [[name, values.get(name), expected.get(name)] for name in {**values, **expected}]
    chances = {"success": prediction.get("success", {}).get("chance"), "feasible": prediction.get("feasible")}
    rows += [[f"chance, {name}", None, f"{chance:.0%}"] for name, chance in chances.items() if chance is not None]
    rows += [["remark", None, prediction["note"]]] if "note" in prediction else []
    return html_table(title, ["", "Value", "Expected (95%)"], rows)


def html_text(cell: object) -> str:
    """A notebook would take the text between two dollar signs for mathematics."""
    text = "" if cell is None else f"{cell:.10g}" if isinstance(cell, float) else str(cell)
    return escape(text).replace("$", "<span>$</span>")
