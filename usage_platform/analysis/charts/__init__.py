"""The chart of an analysis, as a file or in a notebook."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
import vl_convert

from usage_platform.analysis.answer import Answer
from usage_platform.analysis.charts import drawing
from usage_platform.analysis.charts.page import render, write_file
from usage_platform.analysis.charts.plots import plot
from usage_platform.core.errors import UsageError

_PIXELS_PER_POINT = 2


@dataclass(frozen=True, repr=False)
class Chart:
    """Shows itself in a notebook."""

    title: str
    # How to read it, what it leaves out, and what is amiss with the store.
    notes: list[str]
    # The drawing, in Vega-Lite.
    spec: drawing.Spec

    @classmethod
    def of(cls, answer: Answer) -> "Chart":
        spec, notes = plot(answer)
        warnings = (f"Warning: {warning}" for warning in answer.warnings)
        return cls(answer.title, [*notes, *answer.left_out, *warnings], spec)

    def save(self, path: Path | str) -> Path:
        """Writes a file that ends in `.html`, `.svg` or `.png`. Returns its path."""
        file = Path(path)
        match file.suffix.lower():
            case ".html":
                svg = drawing.to_svg(self.spec)
                content = render("charts/page.html", title=self.title, svg=svg, notes=self.notes).encode()
            case ".svg":
                content = self._repr_svg_().encode()
            case ".png":
                content = vl_convert.svg_to_png(self._repr_svg_(), scale=_PIXELS_PER_POINT)
            case _:
                raise UsageError(f"cannot draw to {file}. Name a file that ends in .html, .svg or .png.")
        return write_file(file, content)

    def _repr_svg_(self) -> str:
        return drawing.to_titled_svg(self.spec, self.title, self.notes)


def chart(result: pl.DataFrame) -> Chart:
    """Draws what an analysis returned."""
    if (answer := getattr(result, "answer", None)) is None:
        raise UsageError(
            "only the result of an analysis has a chart, and only as it was returned. "
            "To draw a part of it, give the analysis `where`, `start` or `end`."
        )
    return Chart.of(answer)
