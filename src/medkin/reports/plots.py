"""The report's pictures, each as a data URI so that the page needs no other file."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

# A label such as $x$ stays text, and the browser draws it with its own fonts.
STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
MOST_IN_LEGEND = 13


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def sheet_uri(sheet: Image.Image) -> str:
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=88)
    return data_uri(file.getvalue(), "jpeg")


@contextmanager
def canvas(x: str, y: str) -> Iterator[Axes]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((5.6, 3.5), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def svg_uri(axes: Axes, names: list[str]) -> str:
    if len(names) <= MOST_IN_LEGEND:
        labels = [name if len(name) <= 24 else name[:23] + "…" for name in names]
        axes.legend([*axes.lines, *axes.collections], labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return data_uri(file.getvalue(), "svg+xml")


def line_plot(table: pd.DataFrame, x: str, y: str, by: str) -> str:
    """A line for each value of `by`. The first, the model's own ranking, is drawn on top. Chance is dotted."""
    with canvas(x.replace("_", " "), y.replace("_", " ")) as axes:
        groups = list(table.groupby(by, sort=False))
        for place, (_, rows) in enumerate(groups):
            width = 2.4 if by == "measure" and place == 0 else 1.2
            axes.plot(rows[x], rows[y], linewidth=width, zorder=3 if place == 0 else 2)
        first = groups[0][1]
        chance = first.get(f"chance/{y}", first[x])  # On a ROC curve it is the diagonal.
        axes.plot(first[x], chance, ":", color="grey", linewidth=1.2)
        axes.set_ylim(0, 1.02)
        return svg_uri(axes, [*(str(name) for name, _ in groups), "chance"])


def map_plot(table: pd.DataFrame) -> str:
    with canvas("first component", "second component") as axes:
        groups = list(table.groupby(table["label"].fillna("no label")))
        for _, rows in groups:
            axes.scatter(rows["x"], rows["y"], s=8, alpha=0.7, linewidths=0)
        return svg_uri(axes, [str(name) for name, _ in groups])
