"""Charts for a notebook."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from matplotlib.figure import Figure

from controlbo.presentation.drawing import draw, picture
from controlbo.presentation.parts import Section
from controlbo.presentation.views import View
from experiments_db.vocabulary.notebooks import html_table, html_text


@dataclass(frozen=True, repr=False)
class Plots:
    """Some views, which a notebook shows. `figures` has their matplotlib figures, by view and subject."""

    figures: dict[str, Figure]
    _sections: list[tuple[View, Section | str]]

    @classmethod
    def of(cls, sections: Iterable[tuple[View, Section | str]]) -> "Plots":
        made = list(sections)
        charts = {view.name_of(chart): chart for view, one in made if isinstance(one, Section) for chart in one.charts}
        return cls({name: draw(chart) for name, chart in charts.items()}, made)

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(view.name for view, _ in self._sections) or 'none'}>"

    def _repr_html_(self) -> str:
        parts = []
        for view, section in self._sections:
            section = Section(section) if isinstance(section, str) else section
            parts.append(f"<h4>{html_text(view.title)}</h4><p>{html_text(section.caption)}</p>")
            for chart in section.charts:
                source = picture(self.figures[view.name_of(chart)])
                parts.append(f'<img src="{source}" alt="{escape(chart.alt)}" style="display: inline; max-width: 100%">')
            parts += [html_table(table.title, table.headers, table.rows) for table in section.tables]
        return "".join(parts)
