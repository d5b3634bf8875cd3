"""Figures as small PNG files."""

import io
import math
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from volterra_reports.document.blocks import Figure

DPI = 130

_SETTINGS: dict[Any, object] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    # A user's label may hold dollar signs.
    "text.parse_math": False,
}


def render_png(figure: Figure) -> bytes:
    """Draw a figure, untouched by the user's own matplotlib settings and leaving them untouched."""
    with matplotlib.style.context(["default", _SETTINGS]):
        drawing = matplotlib.figure.Figure(figsize=figure.size, dpi=DPI, layout="constrained")
        canvas = FigureCanvasAgg(drawing)
        figure.draw(drawing)
        for axes in drawing.axes:
            _label_plainly(axes.xaxis)
            _label_plainly(axes.yaxis)
        pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", size, pixels).convert("RGB")
    png = io.BytesIO()
    # A palette makes the file a third of the size.
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "PNG")
    return png.getvalue()


def _label_plainly(axis: Axis) -> None:
    """Replace a logarithmic axis's default labels, which are written as maths."""
    if not isinstance(axis.get_major_formatter(), ticker.LogFormatter):
        return
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    if decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(5))
    elif decades < 3:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2 else (1, 3)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())
