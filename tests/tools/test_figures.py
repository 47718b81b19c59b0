import io
import warnings

import matplotlib as mpl
from matplotlib import font_manager

from steadyhand.tools.figures import figure, literal, substitute_fonts


def test_log_axis_uses_mathtext_and_title_is_literal():
    mpl_figure, panel = figure()
    panel.set(yscale="log", ylim=(1, 1000), title=literal(r"cost $\nonsense{$"))
    with mpl.rc_context({"svg.fonttype": "none"}):
        mpl_figure.savefig(svg := io.StringIO(), format="svg")
    assert r">cost $\nonsense{$</text>" in svg.getvalue()
    assert "mathdefault{10^{2}}$</text>" not in svg.getvalue()


def test_no_character_is_drawn_as_missing_glyph():
    mpl_figure, panel = figure()
    panel.set_title("试验 7 Hz")
    substitute_fonts(mpl_figure)
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each glyph that it lacks
        mpl_figure.savefig(io.BytesIO(), format="pdf")
    has_cjk_font = any("CJK" in font.name for font in font_manager.fontManager.ttflist)
    assert panel.get_title("left") in ("试验 7 Hz", *["?? 7 Hz"] * (not has_cjk_font))


def test_tick_label_without_a_font_is_replaced():
    mpl_figure, panel = figure()
    panel.set_yticks([0], [literal("trial \N{EGYPTIAN HIEROGLYPH A001}")])
    substitute_fonts(mpl_figure)
    with warnings.catch_warnings(action="error"):
        mpl_figure.savefig(io.BytesIO(), format="svg")
    assert panel.get_yticklabels()[0].get_text() in ("trial ?", "trial \N{EGYPTIAN HIEROGLYPH A001}")
