"""Draws lines and bars as SVG, with Vega-Lite. The SVG has no script: its `<title>`s show on hover."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any
from xml.etree import ElementTree

import vl_convert
from rich.cells import cell_len

from usage_platform.analysis.charts.labels import printable, shortened

Spec = dict[str, Any]

# Each stands out on white and on the dark theme.
COLOURS = ("#3b78f0", "#e07b14", "#12a37c", "#a85fd8", "#e0526b", "#1ba6c4", "#a39316", "#8591a3")
# page.css swaps these three in the dark.
_INK, _MUTED, _GRID = "#1b2330", "#57606f", "#e0e4eb"
_SVG = "http://www.w3.org/2000/svg"
_WIDTH, _HEIGHT, _BAR_PITCH = 400, 190, 38
# In characters.
_LINE_WIDTH, _LEGEND_WIDTH, _NOTE_WIDTH = 58, 26, 76
# A longer line has no dots.
_MOST_DOTS = 14
_TICKS = 5
_CONFIG = {
    # All three have the widths that the text is measured with.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "view": {"stroke": None},
    "mark": {"aria": False},
    "text": {"fontSize": 13, "color": _INK, "baseline": "bottom"},
    "axis": {
        **{"labelFontSize": 13, "labelColor": _MUTED, "labelPadding": 6, "gridColor": _GRID},
        **{"titleFontSize": 13, "titleColor": _MUTED, "titleFontWeight": "normal"},
        **{"domain": False, "ticks": False, "aria": False},
    },
    "axisX": {"grid": False, "labelOverlap": True, "labelSeparation": 8},
    "legend": {
        **{"orient": "bottom", "title": None, "labelFontSize": 13, "labelColor": _INK, "labelLimit": 0},
        **{"symbolType": "circle", "symbolOpacity": 1, "symbolStrokeWidth": 0, "offset": 10, "aria": False},
    },
    "title": {
        **{"anchor": "start", "fontSize": 14, "color": _INK, "offset": 14, "aria": False},
        **{"subtitleFontSize": 11.5, "subtitleColor": _MUTED, "subtitlePadding": 6},
    },
}

ElementTree.register_namespace("", _SVG)


@dataclass(frozen=True)
class Point:
    x: date | int
    y: float
    # The exact value, shown on hover.
    text: str
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    # The value, as it is written beside the label.
    text: str
    hover: str
    low: float | None = None
    high: float | None = None
    # A place in `COLOURS`.
    colour: int = 0


def lines(
    series: Mapping[str, Sequence[Point]], *, periods: Mapping[int, str] | None = None, y_format: str = ",f"
) -> Spec:
    """A line for each series, over days or over `periods`, which are named as in `week 2`.

    `y_format` is d3's, which takes as many decimals as tell the ticks apart.
    """
    series = {name: points for name, points in series.items() if points}
    names = shortened(list(series), _LEGEND_WIDTH)
    xs = sorted({point.x for points in series.values() for point in points})
    place = {x: n for n, x in enumerate(xs)}
    rows = [
        {"series": name, "x": place[each.x], "y": each.y, "low": each.low, "high": each.high}
        | {"has_dot": len(points) <= _MOST_DOTS}
        for name, points in zip(names, series.values(), strict=True)
        for each in points
    ]
    hovers = {x: [periods[x] if periods and isinstance(x, int) else str(x)] for x in xs}
    for name, points in series.items():
        for point in points:
            hovers[point.x].append(f"{name}: {point.text}" if name else point.text)
    columns = [{"x": n - 0.5, "x2": n + 0.5, "hover": "\n".join(hovers[x])} for x, n in place.items()]

    x = _number(
        "x",
        scale={"domain": [-0.5, len(xs) - 0.5], "nice": False},
        axis=_x_axis([hover[0] for hover in hovers.values()], periods is None),
    )
    highest = max(point.y for points in series.values() for point in points)
    # Counts get no ticks between whole numbers.
    ticks = max(min(_TICKS, highest), 1) if isinstance(highest, int) else _TICKS
    y = {"axis": {"title": None, "format": y_format, "tickCount": ticks}}
    y |= {"scale": {"domainMax": 1}} if highest == 0 else {}
    colour = {
        "field": "series",
        "type": "nominal",
        "scale": {"domain": names, "range": COLOURS},
        "legend": {"columns": _LINE_WIDTH // (max(map(cell_len, names)) + 3)} if any(names) else None,
    }
    value = {"x": x, "y": _number("y", **y), "color": colour}
    band = value | {"y": _number("low", **y), "y2": {"field": "high"}}
    layers = [
        _layer("area", band, "datum.low !== null", opacity=0.13),
        # A band needs two periods, and a young project has one.
        _layer("rule", band, "datum.low !== null && datum.has_dot", opacity=0.5),
        _layer("line", value, strokeWidth=2, strokeJoin="round"),
        _layer("circle", value, "datum.has_dot", opacity=1),
        _hover_layer({"x": x, "x2": {"field": "x2"}}) | {"data": {"values": columns}},
    ]
    return {"data": {"values": rows}, "height": _HEIGHT, "layer": layers}


def bars(rows: Sequence[Bar], *, span: tuple[float, float] | None = None) -> Spec:
    """A bar for each row, below its label and value. With `span`, each lies on a track of that range."""
    ends = [0.0, *(end for bar in rows for end in (bar.value, bar.low, bar.high) if end is not None)]
    low, high = span or (min(ends), max(ends))
    scale = {"scale": {"domain": [low, high if high > low else 1], "nice": False}, "axis": None}
    width = _LINE_WIDTH - max(cell_len(bar.text) for bar in rows)
    labels = shortened([bar.label for bar in rows], max(width, _LEGEND_WIDTH))
    values = [
        vars(bar)
        | {
            "label": text,
            "hover": f"{bar.label}\n{bar.hover}",
            "top": n * _BAR_PITCH,
            "colour": COLOURS[bar.colour],
        }
        for n, (bar, text) in enumerate(zip(rows, labels, strict=True))
    ]

    def across(top: int, bottom: int | None = None) -> Spec:
        """Places a mark so many pixels below the top of its row."""
        edges = {"y": top} | ({} if bottom is None else {"y2": bottom})
        return {name: {"value": {"expr": f"datum.top + {pixels}"}} for name, pixels in edges.items()}

    whole = {"x": {"value": 0}, "x2": {"value": _WIDTH}}
    bar = {"x": _number("value", **scale), "x2": {"datum": 0}, "color": {"field": "colour", "scale": None}}
    layers = [
        *([_layer("rect", whole | across(19, 31), color=_GRID, opacity=0.5)] if span else []),
        _layer("rect", bar | across(19, 31)),
        _layer(
            "rule",
            {"x": _number("low", **scale), "x2": {"field": "high"}} | across(25),
            "datum.low !== null",
            color=_INK,
            strokeWidth=1.5,
        ),
        _layer("rule", {"x": {"datum": 0, "type": "quantitative"}} | across(17, 33), color=_MUTED),
        _layer("text", {"x": {"value": 0}, "text": {"field": "label"}} | across(16), align="left"),
        _layer("text", {"x": {"value": _WIDTH}, "text": {"field": "text"}} | across(16), align="right"),
        _hover_layer(whole | across(0, _BAR_PITCH)),
    ]
    return {"data": {"values": values}, "height": len(rows) * _BAR_PITCH, "layer": layers}


def to_svg(spec: Spec) -> str:
    """The bare drawing, for a page that writes the title and the notes."""
    whole = {"width": _WIDTH, "background": None, "padding": 3, "config": _CONFIG} | spec
    drawing = ElementTree.fromstring(vl_convert.vegalite_to_svg(whole, allowed_base_urls=[]))
    for mark in drawing.findall(".//{*}path[@aria-label]"):
        ElementTree.SubElement(mark, f"{{{_SVG}}}title").text = mark.get("aria-label")
        mark.attrib = {"d": mark.attrib["d"], "fill": "transparent", "class": "hover"}
    return ElementTree.tostring(drawing, encoding="unicode")


def to_titled_svg(spec: Spec, title: str, notes: Sequence[str]) -> str:
    """A picture that stands alone."""
    heading = {
        "text": textwrap.wrap(printable(title), _LINE_WIDTH),
        "subtitle": [line for note in notes for line in textwrap.wrap(printable(note), _NOTE_WIDTH)],
    }
    return to_svg(spec | {"title": heading, "background": "white", "padding": 16})


def _number(field: str, **options: object) -> Spec:
    return {"field": field, "type": "quantitative", **options}


def _layer(mark: str, encoding: Spec, only: str = "true", **style: object) -> Spec:
    return {"mark": {"type": mark, **style}, "encoding": encoding, "transform": [{"filter": only}]}


def _hover_layer(area: Spec) -> Spec:
    """Unseen rectangles that carry each row's `hover`."""
    return _layer("rect", area | {"description": {"field": "hover"}}, aria=True)


def _x_axis(names: Sequence[str], are_days: bool) -> Spec:
    """Ticks at evenly spaced places, which are whole weeks apart on a long run of days."""
    step = -(-len(names) // (_TICKS if are_days else _MOST_DOTS))
    if are_days:
        step = -(-step // 7) * 7 if step > 3 else step
        days = {n: date.fromisoformat(names[n]) for n in range((len(names) - 1) % step, len(names), step)}
        ticks = {n: f"{day:%b} {day.day if len(names) < 300 else day.year}" for n, day in days.items()}
    else:
        ticks = {n: names[n].split()[1] for n in range(0, len(names), step)}
    title = None if are_days else names[0].split()[0].removesuffix("s").title()
    return {"title": title, "values": list(ticks), "labelExpr": f"{ticks}[datum.value]"}
