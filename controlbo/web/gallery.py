"""Keeps the charts that pages were told of, and draws each once for all who see it at one size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from controlbo.fingerprint import digest
from controlbo.presentation.charts import Chart
from experiments_db.vocabulary.errors import InputError

MAX_CHARTS = 500
MAX_PICTURES = 200


class Listed(NamedTuple):
    """A chart under a key that changes with its content, so a page fetches only those that are new."""

    key: str
    chart: Chart

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "alt": self.chart.alt, "wide": self.chart.wide}


def listed(charts: Iterable[Chart]) -> list[Listed]:
    return [Listed(digest(chart)[:20], chart) for chart in charts]


class Gallery:
    def __init__(self) -> None:
        self._charts = OrderedDict[str, Chart]()
        self._keeping = threading.Lock()
        self._drawing = threading.Lock()
        self._drawn: Callable[..., dict[str, Any]] = lru_cache(MAX_PICTURES)(self._draw)

    def offer(self, charts: Iterable[Listed]) -> list[dict[str, Any]]:
        """Gives the charts as a page is told of them. It may then ask for their pictures."""
        with self._keeping:
            for key, chart in (charts := list(charts)):
                self._charts[key] = chart
                self._charts.move_to_end(key)
            while len(self._charts) > MAX_CHARTS:
                self._charts.popitem(last=False)
        return [one.to_json() for one in charts]

    def picture(self, key: str, width: float, height: float, dark: bool) -> dict[str, Any]:
        """Gives an image of this size in inches, and its points that lead somewhere."""
        with self._drawing:  # so that those who ask at once share one drawing
            return self._drawn(key, width, height, dark)

    def _draw(self, key: str, width: float, height: float, dark: bool) -> dict[str, Any]:
        from controlbo.presentation.drawing import draw, linked_points, picture

        if (chart := self._charts.get(key)) is None:
            raise InputError("This chart is out of date. Reload the page.")
        figure = draw(chart, (width, height), dark)
        return {"image": picture(figure, dark), "points": linked_points(chart, figure)}
