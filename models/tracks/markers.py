"""Finds the markers in a header, each a triple of x, y and z columns, and selects one."""

import re
from collections import defaultdict
from dataclasses import dataclass

from ...configs.errors import InputError
from .formats import ExportFormat
from .header import LENGTH_UNITS, HeaderCell, TableColumn

AXES = ("x", "y", "z")
_POSITION_WORDS = frozenset(["position", "pos", "translation"])
_OTHER_QUANTITY_WORDS = frozenset(
    re.findall(
        r"\w+",
        "q quat quaternion orientation ori rot rotation euler angle angular v vel velocity speed twist acc accel "
        "acceleration gyro mag force torque wrench err error std sigma variance covariance",
    )
)
_TYPE_LABELS = re.compile(r"((rigid body|bone) ?)?(marker)?|position", re.IGNORECASE)
_MAX_LISTED_COUNT = 60

type _Triple = tuple[HeaderCell, ...]


@dataclass(frozen=True)
class Marker:
    name: str
    columns: list[TableColumn]
    is_primary: bool = False
    """If exactly one marker is primary, it needs no --marker."""


def find_markers(header: list[HeaderCell], export_format: ExportFormat) -> list[Marker]:
    """Return the positions in `header`. Rotations, velocities and other triples are omitted."""
    cells_by_axis = [[cell for cell in header if axis in cell.words and not is_other_quantity(cell)] for axis in AXES]
    triples = _group_axes(cells_by_axis)
    triples = [triple for triple in triples if triple[0].column.unit in (None, *LENGTH_UNITS)] or triples
    label_rows = [
        ["" if _TYPE_LABELS.fullmatch(label) else label for label in row]
        for row in zip(*(triple[0].labels for triple in triples), strict=True)
    ]
    # Motive has a row of unique identifiers below its row of names, and DeepLabCut has one scorer above them.
    labels = next((row for row in label_rows if len(set(row) - {""}) >= min(2, len(triples))), [""] * len(triples))
    markers: list[Marker] = []
    for triple, label in zip(triples, labels, strict=True):
        name = label or _remove_axis(triple[0])
        is_primary = not name
        if export_format.tool_column:
            tool_name, marker_number = _find_tool(header, triple[0], export_format)
            name = f"{tool_name} marker {marker_number}" if marker_number else tool_name
            is_primary = not marker_number
        markers.append(Marker(name, [cell.column for cell in triple], is_primary))
    return markers


def is_other_quantity(cell: HeaderCell) -> bool:
    words = cell.words | {label.lower() for label in cell.labels[-1:] if len(label) > 1}
    return bool(words & _OTHER_QUANTITY_WORDS and not words & _POSITION_WORDS)


def select_marker(markers: list[Marker], requested: str | int | None, notes: list[str]) -> Marker:
    """`requested` is the user's --marker: a number from 1, a name, or words that occur in only one name."""
    if requested is None:
        matches = [marker for marker in markers if marker.is_primary] or markers
        if len(matches) > 1:
            raise InputError(f"has {len(markers)} markers; select one with --marker: {_format_markers(markers)}")
        if len(markers) > 1:
            notes.append(
                f"read marker {markers.index(matches[0]) + 1}; --marker selects from {_format_markers(markers)}"
            )
        return matches[0]
    text = str(requested).strip().casefold()
    if text.isdecimal() and len(text) < 10 and 0 < int(text) <= len(markers):
        return markers[int(text) - 1]
    matches = [marker for marker in markers if text in (marker.name.casefold(), marker.name.casefold().split(":")[-1])]
    if not matches and not text.isdecimal():
        pattern = re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])")
        matches = [marker for marker in markers if pattern.search(marker.name.casefold())]
        matches = [marker for marker in matches if marker.is_primary] or matches
    if len(matches) != 1:
        raise InputError(f"--marker {requested} matches {len(matches)} of its markers: {_format_markers(markers)}")
    return matches[0]


def _group_axes(cells_by_axis: list[list[HeaderCell]]) -> list[_Triple]:
    """Group cells whose other words are equal. Qualisys names a body only in its x column."""
    x_cells, y_cells, z_cells = cells_by_axis
    if len(x_cells) == len(y_cells) == len(z_cells) and all(len(cell.words) == 1 for cell in (*y_cells, *z_cells)):
        return list(zip(*cells_by_axis, strict=True))
    groups: dict[frozenset[str], list[list[HeaderCell]]] = defaultdict(lambda: [[], [], []])
    for axis_index, cells in enumerate(cells_by_axis):
        for cell in cells:
            groups[cell.words - {AXES[axis_index]} - _POSITION_WORDS][axis_index].append(cell)
    return [
        triple for group in groups.values() if len(set(map(len, group))) == 1 for triple in zip(*group, strict=True)
    ]


def _remove_axis(x_cell: HeaderCell) -> str:
    """Return the text of `x_cell` without its axis and unit. A name that would be only a number keeps its axis."""
    if x_cell.words == {"x"}:
        return ""
    unit = re.escape(x_cell.column.unit or "")
    text = re.sub(rf"[(\[].*?[)\]]|(?<![^\W_]){unit}$", "", x_cell.text, flags=re.IGNORECASE)
    name = re.sub(r"(?<![^\W_])[tp]?x(?![^\W_])|(?-i:(?<=[a-z\d])X\b)", "", text, flags=re.IGNORECASE).strip(" _./:-")
    return x_cell.text if name.isdecimal() else name


def _find_tool(header: list[HeaderCell], x_cell: HeaderCell, export_format: ExportFormat) -> tuple[str, int]:
    """Return the name of the tool that `x_cell` belongs to, and its number among the tool's markers or else 0."""
    tool_name = ""
    marker_number = 0
    has_markers = False
    for cell in header[: x_cell.column.index + 1]:
        if re.fullmatch(export_format.tool_column, cell.text, re.IGNORECASE):
            tool_name = cell.text
            marker_number = 0
            has_markers = False
        has_markers |= cell.text.lower() == export_format.tool_markers_column
        marker_number += has_markers and "x" in cell.words
    return tool_name, marker_number


def _format_markers(markers: list[Marker]) -> str:
    entries = [
        f"{number} ({marker.name or 'columns ' + ', '.join(str(column.index + 1) for column in marker.columns)})"
        for number, marker in enumerate(markers[:_MAX_LISTED_COUNT], 1)
    ]
    return ", ".join(entries + ["..."] * (len(markers) > _MAX_LISTED_COUNT))
