"""Figures stay readable under any colormap, and at a phone's width."""

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import seaborn as sns
from seaborn.utils import relative_luminance

from undertow import style

CURVES = pd.DataFrame(
    {"model": model, "outcome": outcome, "n_turns": n_turns, "share": share / (1 + n_turns)}
    for model in ("a", "b", "c")
    for outcome, share in {"target": 1, "renamed": 0.5}.items()
    for n_turns in (0, 1, 8)
).assign(ci_low=0, ci_high=1)


def compute_contrast(first, second):
    low, high = sorted(relative_luminance([first, second]))
    return (high + 0.05) / (low + 0.05)


@pytest.mark.parametrize("ramp", ["Blues", "cividis", "RdBu"])
def test_text_and_marks_are_readable_on_any_ramp(minimal_project, ramp):
    colours = style.assign_colours(map(str, range(9)), ramp=ramp).values()
    assert len(set(colours)) == 9
    assert min(compute_contrast(colour, (1, 1, 1)) for colour in colours) > 1.7
    panels = style.Panels(CURVES[:1], "model")
    values = np.linspace(0, 1, 12).reshape(3, 4)
    options = {"annot": True, "annot_kws": {"color": "white"}, "cbar": False}
    ax = sns.heatmap(values, ax=panels.axes[0], cmap=ramp, **options)
    panels.save("own/heatmap", "Title")
    for text, cell in zip(ax.texts, ax.collections[0].get_facecolors(), strict=True):
        assert compute_contrast(sns.color_palette([text.get_color()])[0], cell[:3]) >= 4.5


def test_phone_layout_is_narrow_and_unlisted_names_get_a_colour(
    minimal_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("DVC_STAGE", "plot")
    panels = style.Panels(CURVES, "model")
    for ax, rows in panels:
        style.draw_bands(ax, rows, "share", "outcome", {"target": style.PALETTE[0]})
    assert len({line.get_color() for line in ax.lines}) == 2
    key = style.assign_colours(f"A long entry of the legend, {index}" for index in range(3))
    panels.save("own/curves", "Title", "A long label " * 6, "Share", key, phone=True)
    with PIL.Image.open(tmp_path / style.UNTITLED_DIRECTORY / "own/curves-phone.png") as png:
        assert png.width / png.info["dpi"][0] < 1.05 * style.PHONE_WIDTH


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
def test_empty_table_has_a_flat_array_of_axes_and_is_not_drawn(minimal_project, dtype):
    panels = style.Panels(CURVES.astype({"model": dtype})[:0], "model", ylim=(0, 1))
    assert panels.axes.shape == (1,)
    assert list(panels) == []
    panels.refline(y=0)
    assert "There are no data for own/empty" in panels.save("own/empty", "Title").data
