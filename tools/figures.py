"""The shared style of every figure."""

import functools
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, patheffects
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

# Okabe and Ito's palette, which readers with colour-vision deficiency can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")

mpl.rcParams.update(
    {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "grid.color": "#e6e6e6",
        "font.size": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    }
)


def figure(rows: int = 1, columns: int = 1, *, height_in: float = 3.0, **options: Any) -> tuple[Figure, Any]:
    """Return a figure of a journal's full width, and its axes."""
    fig = Figure(figsize=(7.2, height_in), layout="constrained")
    return fig, fig.subplots(rows, columns, **options)


def literal(name: str) -> str:
    """Return `name` as Matplotlib can draw it: with no mathtext, and "?" for each character that no font has."""
    return _replace_missing_characters(name).replace("$", r"\$")


def substitute_fonts(fig: Figure) -> None:
    """Draw each character that the default font lacks in an installed font that has it, or as "?" if none does.

    Such text becomes outlines, because a PDF cannot embed most CJK fonts as TrueType. A tick's label is set again when
    it is drawn, so it must also have passed through `literal`.
    """
    for text in fig.findobj(Text):
        if families := _find_font_families(text.get_text()):
            text.set_text(_replace_missing_characters(text.get_text()))
            text.set_fontfamily([_get_default_font().family_name, *dict.fromkeys(filter(None, families.values()))])
            text.set_path_effects([patheffects.Normal()])


def _get_default_font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))


def _find_font_families(text: str) -> dict[str, str | None]:
    """Return the family, if there is one, for each character of `text` that the default font lacks."""
    return {
        character: _find_font_family(character)
        for character in text
        if not character.isascii()
        and character.isprintable()
        and not _get_default_font().get_char_index(ord(character))
    }


def _replace_missing_characters(text: str) -> str:
    families = _find_font_families(text)
    return text.translate({ord(character): "?" for character, family in families.items() if not family})


@functools.cache
def _find_font_family(character: str) -> str | None:
    fonts = [font for font in font_manager.fontManager.ttflist if font.weight == 400 and font.style == "normal"]
    for font in sorted(fonts, key=lambda font: ("Sans" not in font.name, "Mono" in font.name, font.name)):
        if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def save(fig: Figure, stem: Path) -> Path:
    """Write PNG, SVG and PDF, and return the PNG's path."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    substitute_fonts(fig)
    for suffix in ("svg", "pdf", "png"):
        path = stem.with_name(f"{stem.name}.{suffix}")
        fig.savefig(path, dpi=160)
    return path
