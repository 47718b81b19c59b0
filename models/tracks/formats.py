"""What differs between the export formats of trackers and robots. A file needs no entry here to be read."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ExportFormat:
    """Patterns ignore case, and match header text in which a tab separates cells."""

    name: str
    signature: str
    """Identifies the format. A group called `rate` captures a rate that has no key."""
    unit: str | None = None
    """The conventional length unit, for a file that states none."""
    time_unit: str | None = None
    time_column: str = ""
    """Preferred to the other time columns, if it increases."""
    column_aliases: Mapping[str, str] = field(default_factory=dict)
    """The usual name of each column that matches a pattern."""
    names_key: str = ""
    """The first cell of the row that lists the markers, for an export without column names."""
    tool_column: str = ""
    """Starts a tool's columns, and is the tool's name."""
    tool_markers_column: str = ""
    """Starts the columns of a tool's own markers, which only --marker selects."""


_VICON_SECTIONS = (b"Trajectories", b"Objects", b"Segments", b"Devices", b"Joints", b"Model Outputs", b"Events")
UNKNOWN_FORMAT = ExportFormat("", "")
_ARRAY_FORMAT = ExportFormat("arrays", "")
FORMATS = (
    ExportFormat("Vicon", r"^(trajectories|objects|segments)\s*\n(?P<rate>\d+([.,]\d+)?)\s*$", "mm"),
    ExportFormat("Qualisys", r"^no_of_frames\t", "mm", names_key="MARKER_NAMES"),
    ExportFormat("Motive", r"^format version\t", "m", "s"),
    ExportFormat("Optotrak", r"^number\sof\sframes:", "mm"),
    ExportFormat("TRC", r"^pathfiletype\t", "mm", "s"),
    ExportFormat("NDI", r"^tools\tport", "mm", tool_column=r"port\b.*", tool_markers_column="markers"),
    ExportFormat("TUM", r"^timestamp(\(s\))?\ttx\tty\ttz\tqx\tqy\tqz\tqw\s*$", "m"),
    ExportFormat("EuRoC", r"\tp_RS_R_x", "m", "ns"),
    ExportFormat("rostopic", r"^%?time\tfield\.", "m", "ns", time_column=r"field\..*header\.stamp"),
    ExportFormat("ROS", r"(^|\t)field\.|header[./]stamp|(pose[./]position|transform[./]translation)[./]x", "m"),
    ExportFormat(
        "Universal Robots",
        r"_TCP_pose",
        "m",
        column_aliases={rf"actual_TCP_pose[_\[]?{index}\]?": f"TCP {axis}" for index, axis in enumerate("xyz")},
    ),
    ExportFormat("DeepLabCut", r"^bodyparts\t", column_aliases={"coords": "frame"}),
)

# In order of preference. A key that could describe the motion, as in "heart rate", must start its line.
_RATE_KEYS = (
    r"\bexport\sframe\srate",
    r"\bdata[\s_]?rate",
    r"\b(frame|sampl(e|ing)|capture)[\s_]?(rate|freq(uency)?)",
    r"^(frequency|freq|rate|fps|fs)",
)
_RATE_VALUE = r"[\s_]?[(\[]?(hz)?[)\]]?[\t :=]+(?P<rate>\d+([.,]\d+)?(e[-+]?\d+)?)(?P<kilo>\s?khz)?"
_UNIT_PATTERNS = (r"(?:\b|_)units?[\t :=]+(\w+)", r"\bin\s(mm|cm|\w*met(?:er|re)s)\b")


@dataclass(frozen=True)
class FileDescription:
    format: ExportFormat = UNKNOWN_FORMAT
    rate_hz: float | None = None
    units: tuple[str, ...] = ()
    """Each word that the header gives as a unit for the whole file."""
    has_quaternion: bool = False


def describe_file(header_rows: list[list[str]], properties: Mapping[str, str]) -> FileDescription:
    """Identify the format, and find the rate and the unit that the file states."""
    header_text = "\n".join(map("\t".join, header_rows))
    default_format = _ARRAY_FORMAT if properties else UNKNOWN_FORMAT
    export_format = next((entry for entry in FORMATS if _search_text(entry.signature, header_text)), default_format)
    text = "\n".join([header_text, *map("\t".join, (*properties.items(), *_pair_keys_with_values(header_rows)))])
    rate_hz = None
    for pattern in (export_format.signature, *(key + _RATE_VALUE for key in _RATE_KEYS)):
        if (rate_match := _search_text(pattern, text)) and (fields := rate_match.groupdict()).get("rate"):
            rate_hz = float(fields["rate"].replace(",", ".")) * (1e3 if fields.get("kilo") else 1)
            break
    units = tuple(unit for pattern in _UNIT_PATTERNS for unit in re.findall(pattern, text.lower()))
    has_quaternion = bool(_search_text(r"(\bq|quat\w*|orientation|rot\w*)[._/]?w\b", header_text))
    return FileDescription(export_format, rate_hz if rate_hz and rate_hz < 1e9 else None, units, has_quaternion)


def find_section(data: bytes) -> tuple[int, int]:
    """Return the byte range of the table. A Vicon export can hold several, each under its title."""
    if not re.match(rb"(%b)[,;\t]*\r?\n" % b"|".join(_VICON_SECTIONS), data):
        return 0, len(data)
    title_pattern = re.compile(rb"\n(%b)[,;\t]*\r?\n" % b"|".join(_VICON_SECTIONS))
    starts = {title[1]: title.start(1) for title in title_pattern.finditer(data)}
    starts[next(title for title in _VICON_SECTIONS if data.startswith(title))] = 0
    start = next(starts[title] for title in _VICON_SECTIONS if title in starts)
    return start, min((offset for offset in starts.values() if offset > start), default=len(data))


def _pair_keys_with_values(header_rows: list[list[str]]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of a row of keys above a row of values, as in TRC."""
    for keys, values in itertools.pairwise(header_rows):
        if values[0][:1].isdecimal():
            yield from zip(keys, values, strict=False)


def _search_text(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
