"""Grids of panels, marks with intervals, and figure files with reproducible bytes."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any
from urllib.parse import quote

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import PIL.Image
import pypdf
import seaborn as sns
from IPython.display import HTML, Image
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Bbox, ScaledTranslation
from seaborn.utils import relative_luminance

from undertow.core import paths

INK, GREY, RED = "#333333", "#888888", "#D55E00"
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#CC79A7", RED, "#009E73", "#0072B2", "#E69F00", "#56B4E9")
THEME = {
    "text.parse_math": False,  # a `$` in a name or a prefix is a dollar sign
    "font.family": "DejaVu Sans",  # ships with matplotlib, so it is the same everywhere
    "axes.titley": 1,  # otherwise every draw measures every tick to position the title
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "figure.dpi": 150,
}
TITLE_CHARACTERS_PER_INCH = 13
PHONE_WIDTH = 3.7
"""In inches. At this width a tick label is about 11 pixels high on a phone."""
MAX_MARK_LUMINANCE, MAX_DARK_LUMINANCE = 0.55, 0.18
"""A lighter mark is too faint on white. On a darker cell, white text has the better contrast."""
UNTITLED_DIRECTORY = "data/findings/untitled"
sns.set_theme("paper", "ticks", rc=THEME)


def begin(study: str) -> None:
    """Create the figure directories of `study`, which DVC expects even if nothing is drawn."""
    (directory := paths.get_output_path(f"figures/{study}")).mkdir(parents=True, exist_ok=True)
    paths.get_output_path(f"{UNTITLED_DIRECTORY}/{study}").mkdir(parents=True, exist_ok=True)
    if paths.is_draft_mode():
        print(
            f"Run by hand, so figures go to {paths.format_relative_path(directory)}. "
            "`dvc repro` publishes them."
        )


def assign_colours(
    names: Iterable[str],
    palette: Sequence[str] = PALETTE,
    chosen: dict | None = None,
    ramp: str = "cividis",
) -> dict[str, Any]:
    """Return a colour for each name.

    Args:
        names: The names to colour, in order.
        palette: The colours for the names that are not in `chosen`.
        chosen: Fixed colours, by name.
        ramp: The colormap that replaces `palette` if that has too few unused colours. Its
            palest colours are left out.
    """
    names, chosen = list(dict.fromkeys(names)), chosen or {}
    unassigned = [name for name in names if name not in chosen]
    available = [colour for colour in palette if colour not in map(chosen.get, names)]
    if len(available) < len(unassigned):
        colours = sns.color_palette(ramp, 16 * len(unassigned))
        visible = [c for c in colours if relative_luminance(c) <= MAX_MARK_LUMINANCE] or colours
        visible = list(dict.fromkeys(visible))  # a qualitative palette repeats its colours
        indexes = np.linspace(0, len(visible) - 1, len(unassigned)).round().astype(int)
        available = [visible[index] for index in indexes]
    return {name: chosen.get(name) or available[unassigned.index(name)] for name in names}


class Panels(sns.FacetGrid):
    """A seaborn grid with a panel for each value of a column. Iterating yields (axes, rows).

    Args:
        table: The data to plot.
        by: The column whose values get a panel each.
        height: The height of a panel, in inches.
        width: The minimum width of a panel, in inches.
        across: The maximum number of panels in a row.
        labels: The left margin for tick labels, in inches.
        **options: Passed to `seaborn.FacetGrid`.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        by: str,
        height: float = 2.4,
        width: float = 2.7,
        across: int = 3,
        labels: float = 0.6,
        **options: Any,
    ) -> None:
        panel_count = max(table[by].nunique(), 1)
        column_count = min(across, panel_count)
        row_count = math.ceil(panel_count / column_count)
        if table.empty:  # one blank panel, since seaborn needs a level
            options["col_order"] = [""]
        super().__init__(table, col=by, col_wrap=column_count, **options)
        self.set_titles("{col_name}")
        max_title_length = max((len(str(name)) for name in table[by].unique()), default=0)
        width = max(width, max_title_length / TITLE_CHARACTERS_PER_INCH)
        size = max(5.5, labels + column_count * width), 0.9 + row_count * height
        self.figure.set_size_inches(size)
        self._panel_size, self._label_width = (width, height), labels

    def __iter__(self) -> Iterator[tuple[Axes, pd.DataFrame]]:
        return ((self.axes[index], rows) for (_, index, _), rows in self.facet_data() if len(rows))

    def tight_layout(self) -> None:
        """Do nothing. Seaborn calls this after every plot, and `save` lays the grid out once."""

    def save(
        self,
        name: str,
        title: str,
        x: str = "",
        y: str = "",
        key: dict[str, Any] | None = None,
        phone: bool = False,
    ) -> Image | HTML:
        """Label the figure, write it as PNG and PDF unless it has no data, and return it to show.

        Args:
            name: The path under `figures/`, without a suffix, such as `framing/outcomes`.
            title: The figure's title.
            x: The label of the x axis.
            y: The label of the y axis.
            key: For each legend entry, a colour or the keyword arguments of a `Line2D`.
            phone: Whether to write also a narrow layout, which the report shows on a phone.
        """
        plt.close(self.figure)
        metadata = {"figure": name, "title": title, "drawn": not self.data.empty}  # for the report
        if self.data.empty:
            return HTML(f"<p>There are no data for {escape(name)}.</p>", metadata=metadata)
        self._add_labels(title, x, y, key)
        for ax in self.axes:
            _set_annotation_colours(ax)
        _write_figure(self.figure, name)
        if phone and not paths.is_draft_mode():
            self._write_phone_layout(name, x, y, key)
        if not paths.is_draft_mode():  # the stage's copy of the notebook is in `executed/<study>/`
            image = f'<img src="../../figures/{quote(name)}.png" alt="{escape(title)}">'
            return HTML(image, metadata=metadata)
        png_path = paths.get_output_path(f"figures/{name}.png")
        with PIL.Image.open(png_path) as png:
            return Image(png_path, width=round(100 * png.width / self.figure.dpi))

    def _add_labels(self, title: str, x: str, y: str, key: dict[str, Any] | None) -> None:
        figure, font_size = self.figure, plt.rcParams["font.size"]
        wrapped_title = textwrap.fill(title, _get_line_length(figure))
        figure.suptitle(wrapped_title, fontsize=1.1 * font_size, fontweight="bold")
        for ax in self.axes:
            ax.set(xlabel="", ylabel="")
            ax.legend_ = None
        if len(self.axes) == 1:
            self.axes[0].set(xlabel=x, ylabel=y)
        else:
            figure.supxlabel(x, fontsize=font_size)
            figure.supylabel(y, fontsize=font_size)
            for ax in self.axes:  # automatic positioning is slow, even for empty labels
                ax.xaxis.set_label_coords(0, 0)
                ax.yaxis.set_label_coords(0, 0)
        if key:
            _add_legend(figure, key)

    def _write_phone_layout(self, name: str, x: str, y: str, key: dict[str, Any] | None) -> None:
        """Rearrange the panels in one or two columns, and write them as a PNG with no title."""
        figure, (width, height) = self.figure, self._panel_size
        if len(figure.axes) > len(self.axes):  # a colour bar is tied to the first layout
            return
        column_count = 2 if len(self.axes) > 1 and self._label_width < 1 else 1
        row_count = math.ceil(len(self.axes) / column_count)
        panel_width = max(PHONE_WIDTH - self._label_width, 1) / column_count
        scale = 1 if self._label_width >= 1 else min(1, max(0.6, panel_width / width))
        figure.set_size_inches(PHONE_WIDTH, 0.5 + row_count * height * scale)
        grid = figure.add_gridspec(row_count, column_count)
        for index, ax in enumerate(self.axes):
            ax.set_subplotspec(grid[index])
            if ax.get_shared_y_axes().get_siblings(ax)[1:]:
                ax.tick_params(labelleft=index % column_count == 0)
            if ax.get_shared_x_axes().get_siblings(ax)[1:]:
                ax.tick_params(labelbottom=index >= len(self.axes) - column_count)
            title_length = int(panel_width * TITLE_CHARACTERS_PER_INCH) + 4
            ax.title.set_text(textwrap.fill(ax.get_title(), title_length))
        figure.texts[0].set(text="", visible=False, in_layout=False)
        labels = figure.texts[1:3] or [self.axes[0].xaxis.label, self.axes[0].yaxis.label]
        y_length = int(_get_line_length(figure) * figure.get_figheight() / PHONE_WIDTH)
        labels[0].set_text(textwrap.fill(x, _get_line_length(figure)))
        labels[1].set_text(textwrap.fill(y, y_length))
        if key:
            figure.legends.clear()
            _add_legend(figure, key)
        path = paths.get_output_path(f"{UNTITLED_DIRECTORY}/{name}-phone.png")
        bbox = _lay_out(figure)
        for ax in self.axes:
            _drop_overlapping_ticks(ax)
        figure.savefig(path, dpi=220, bbox_inches=bbox, metadata={"Software": None})


def _get_line_length(figure: Figure) -> int:
    """Return the number of characters of a title that fit the width of `figure`."""
    return int(figure.get_figwidth() * 110 / plt.rcParams["font.size"])


def _add_legend(figure: Figure, key: dict[str, Any]) -> None:
    """Add a legend below `figure`, with as many columns as fit its width."""
    square = {"marker": "s", "linestyle": ""}
    styles = (v if isinstance(v, dict) else square | {"color": v} for v in key.values())
    handles = [Line2D([], [], **style) for style in styles]
    widths = [len(str(entry)) + 7 for entry in key]

    def measure_width(row_count: int) -> int:
        return sum(map(max, np.array_split(widths, math.ceil(len(key) / row_count))))

    max_width, row_counts = 1.4 * _get_line_length(figure), range(1, len(key))
    row_count = next((n for n in row_counts if measure_width(n) <= max_width), len(key))
    position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
    figure.legend(handles, list(map(str, key)), ncols=math.ceil(len(key) / row_count), **position)


def _set_annotation_colours(ax: Axes) -> None:
    """If `ax` is a heat map, make the text of each cell black or white, whichever is readable."""
    for mesh in (artist for artist in ax.collections if isinstance(artist, QuadMesh)):
        colours = np.asarray(mesh.to_rgba(np.ma.asarray(mesh.get_array())))
        for text in (text for text in ax.texts if text.get_transform() is ax.transData):
            column, row = map(math.floor, text.get_position())
            if 0 <= row < colours.shape[0] and 0 <= column < colours.shape[1]:
                *rgb, alpha = colours[row, column]
                is_dark = alpha > 0 and relative_luminance(rgb) < MAX_DARK_LUMINANCE
                text.set_color("white" if is_dark else "black")


def _drop_overlapping_ticks(ax: Axes) -> None:
    """Remove each x tick of `ax` whose label would touch the next one, starting from the right."""
    low, high = sorted(ax.get_xlim())
    labels = [label for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    kept = labels[-1:]
    for label in reversed(labels[:-1]):
        if not label.get_window_extent().padded(4).overlaps(kept[0].get_window_extent()):
            kept.insert(0, label)
    if len(kept) < len(labels) and all(any(map(str.isdigit, t.get_text())) for t in labels):
        ax.set_xticks([t.get_position()[0] for t in kept], [t.get_text() for t in kept])


def _lay_out(figure: Figure) -> Bbox:
    """Position the parts of `figure`, and return their bounding box in inches."""
    ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.06).execute(figure)
    return figure.get_tightbbox().padded(0.08)


def _write_figure(figure: Figure, name: str) -> None:
    """Write `figure` as PDF and PNG, and both again with the title cropped off, for a paper."""
    stem = paths.get_output_path(f"figures/{name}")
    untitled_stem = paths.get_output_path(f"{UNTITLED_DIRECTORY}/{name}")
    for path in (stem, untitled_stem):
        path.parent.mkdir(parents=True, exist_ok=True)
    bbox, title = _lay_out(figure), figure.texts[0]
    title_inches = bbox.y1 - title.get_window_extent().y0 / figure.dpi
    empty_metadata = dict.fromkeys(["Creator", "Producer", "CreationDate"])
    figure.savefig(f"{stem}.pdf", bbox_inches=bbox, metadata=empty_metadata)
    figure.savefig(f"{stem}.png", bbox_inches=bbox, metadata={"Software": None})
    with PIL.Image.open(f"{stem}.png") as png:
        top = math.ceil(title_inches * figure.dpi)
        png.crop((0, top, *png.size)).save(f"{untitled_stem}.png", dpi=png.info["dpi"])
    document = pypdf.PdfWriter(clone_from=f"{stem}.pdf")
    document.pages[0].mediabox.top -= 72 * title_inches
    document.write(f"{untitled_stem}.pdf")


def draw_dots(
    ax: Axes,
    rows: pd.DataFrame,
    x: str,
    y: str,
    order: Sequence[str],
    colour: Any = INK,
    shift: float = 0,
    **options: Any,
) -> None:
    """Draw a dot for each row, with a horizontal line from `ci_low` to `ci_high`.

    Args:
        ax: The axes to draw on.
        rows: The data.
        x: The column of estimates.
        y: The column of category names.
        order: The categories, from top to bottom.
        colour: One colour, or one for each row.
        shift: A vertical offset, as a fraction of the distance between categories.
        **options: Passed to `Axes.scatter`.
    """
    position = rows[y].map({name: index for index, name in enumerate(order)}).astype(float) + shift
    ax.hlines(position, rows.ci_low, rows.ci_high, color=colour)
    ax.scatter(rows[x], position, color=colour, zorder=3, **options)
    ax.set_yticks(range(len(order)), order)
    ax.set_ylim(len(order) - 0.5, -0.5)


def draw_bands(
    ax: Axes,
    rows: pd.DataFrame,
    y: str,
    hue: str,
    palette: dict,
    low: str = "ci_low",
    high: str = "ci_high",
) -> None:
    """Draw curves against `n_turns`, with a band around a single curve and error bars on several.

    Args:
        ax: The axes to draw on.
        rows: The data.
        y: The column of estimates.
        hue: The column whose values get a curve each.
        palette: The colour of each value of `hue`. A value that it lacks gets an unused colour.
        low: The column of the intervals' lower ends.
        high: The column of their upper ends.
    """
    curve_count, marker_size = rows[hue].nunique(), 0.625 * plt.rcParams["lines.markersize"]
    names = sorted({*map(str, palette), *map(str, rows[hue])})
    palette = assign_colours(names, chosen={str(name): colour for name, colour in palette.items()})
    for index, (name, curve) in enumerate(rows.groupby(hue)):
        offset_points = (index - (curve_count - 1) / 2) * min(2.2, 8 / curve_count)
        offset = ScaledTranslation(offset_points / 72, 0, ax.figure.dpi_scale_trans)
        colour, interval = palette[str(name)], (curve.n_turns, curve[low], curve[high])
        if curve_count == 1:
            spread: Artist = ax.fill_between(*interval, color=colour, alpha=0.18, linewidth=0)
        else:
            spread = ax.vlines(*interval, color=colour, alpha=0.55, linewidth=0.7)
        lines = ax.plot(curve.n_turns, curve[y], color=colour, marker="o", markersize=marker_size)
        for artist in (spread, *lines):
            artist.set_transform(ax.transData + offset)  # after the data limits are updated


def format_percent_axis(ax: Axes, axis: str = "x", symbol: str = "%") -> None:
    """Show the shares on `axis` ("x" or "y") of `ax` as percentages, followed by `symbol`."""
    scale = getattr(ax, f"{axis}axis")
    scale.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    scale.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}{symbol}")


def format_turns_axis(ax: Axes, n_turns: Iterable[int]) -> None:
    """Give `ax` an x axis for the values in `n_turns`: linear up to 1, then logarithmic."""
    grid = sorted(set(n_turns))
    ticks = grid if len(grid) < 9 else [*grid[:2], *grid[2::2]]
    if ax.get_xscale() != "symlog":  # setting it rebuilds the ticks of every panel that shares it
        ax.set_xscale("symlog", linthresh=1, linscale=0.35)
    ax.set_xticks(ticks, map(str, ticks))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(grid[0] - 0.2, grid[-1] * 1.1 + 0.1)
