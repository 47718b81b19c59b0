"""HTML generation. Every string is escaped unless it is a `Markup`."""

import base64
import html
from collections.abc import Iterable, Sequence

_MEDIA_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "toml": "application/toml"}


class Markup(str):
    pass


def join_markup(children: Iterable[object]) -> Markup:
    return Markup("".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children))


def render_tag(name: str, *children: object, **attributes: object) -> Markup:
    """A trailing underscore is dropped from an attribute's name, as in `class_`."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>" + ("" if name == "img" else f"{join_markup(children)}</{name}>"))


def render_row(cells: Iterable[object], cell_tag: str = "td", **attributes: object) -> Markup:
    return render_tag("tr", *(render_tag(cell_tag, cell) for cell in cells), **attributes)


def render_table(headers: Sequence[object], rows: Iterable[Markup], css_class: str) -> Markup:
    header = [render_tag("thead", render_row(headers, "th"))] if headers else []
    return render_tag("table", *header, render_tag("tbody", *rows), class_=css_class)


def build_labelled_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Each cell has its column header in `data-label`, so that a narrow screen can stack a row's cells vertically."""
    cells = (
        [render_tag("td", cell, **{"data-label": header}) for header, cell in zip(headers, row_cells, strict=True)]
        for row_cells in rows
    )
    return render_table(headers, (render_tag("tr", *row_cells) for row_cells in cells), "stacked")


def encode_data_uri(suffix: str, data: bytes) -> str:
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(data).decode()}"


def render_download_link(name: str, suffix: str, data: bytes) -> Markup:
    return render_tag("a", suffix.upper(), href=encode_data_uri(suffix, data), download=f"{name}.{suffix}")
