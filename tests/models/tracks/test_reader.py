import contextlib
import io

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.configs.errors import InputError
from steadyhand.models.tracks.columns import ColumnLayout
from steadyhand.models.tracks.header import ANGLE_UNITS
from steadyhand.models.tracks.reader import POSITION_LAYOUT, parse_track, read_track
from steadyhand.models.tracks.series import parse_series
from steadyhand.models.tracks.table import MAX_FILE_BYTES

TIME_S = np.arange(60) * 0.04
POSITIONS_MM = np.round(np.random.default_rng(0).normal([5, -1, 40], 1, (60, 3)), 4)
ROWS = np.column_stack([TIME_S, POSITIONS_MM])


def format_table(rows=ROWS, header="t,x,y,z", separator=",", line_ending="\n", format_cell="{:.10g}".format):
    return (
        line_ending.join([header] * bool(header) + [separator.join(map(format_cell, row)) for row in rows])
        + line_ending
    )


def format_decimal_comma(value):
    return f"{value:.10g}".replace(".", ",")


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_mat(**variables):
    scipy.io.savemat(file := io.BytesIO(), variables, do_compression=True)
    return file.getvalue()


def parse_contents(contents, **options):
    return parse_track(contents.encode() if isinstance(contents, str) else contents, "lab.csv", **options)


def replace_cell(row, column, cell):
    lines = [line.split(",") for line in format_table().splitlines()]
    lines[row + 1][column] = cell
    return "\n".join(map(",".join, lines))


EQUIVALENT_FILES = {
    "clean": format_table(),
    "windows": format_table(line_ending="\r\n").encode("utf-8-sig"),
    "excel unicode": format_table(header="t\tx\ty\tz", separator="\t", line_ending="\r\n").encode("utf-16"),
    "latin title": ("Größe über Zeit\n" + format_table()).encode("cp1252"),
    "decimal commas": format_table(header='"T";"X";"Y";"Z"', separator=";", format_cell=format_decimal_comma),
    "quoted decimal commas": format_table(format_cell=lambda value: f'"{format_decimal_comma(value)}"'),
    "spaces and decimal commas": format_table(
        header="t (s)  x (mm)  y (mm)  z (mm)", separator="   ", format_cell=format_decimal_comma
    ),
    "savetxt": format_table(header="# t x y z", separator=" ", format_cell="{:.18e}".format),
    "titles": "Pig 3, 2024\nrate,25\n\n" + format_table() + "End of export\n",
    "no header": format_table(header=""),
    "title and no header": "Heart point\n" + format_table(header=""),
    "time last, no header": format_table(ROWS[:, [1, 2, 3, 0]], header=""),
    "other order": format_table(ROWS[:, [3, 0, 2, 1]], header="PosZ, Time ,pos_y,X"),
    "units": format_table(ROWS * [1e3, 1e-3, 1e-1, 1e3], header="time_ms,x (m),y [cm],z/µm"),
    "row of units": format_table(ROWS * [1e3, 1e-3, 1e-3, 1e-3], header="t,x,y,z\nms,m,m,m"),
    "unstated milliseconds": format_table(ROWS * [1e3, 1, 1, 1]),
    "empty rows and trailing commas": format_table(line_ending=",\n\n,,,\n"),
    "words in another column": format_table(header="t,x,y,z,quality", line_ending=",very good\n").replace(
        "quality,very good", "q"
    ),
    "pandas index": format_table(np.column_stack([np.arange(60), ROWS]), header=",t,x,y,z"),
    "clock times": "t,x,y,z\n" + "".join(f"10:31:{t:05.2f},{x},{y},{z}\n" for t, x, y, z in ROWS),
    "typographic minus": format_table().replace("-", "−"),
    "newest first": format_table(ROWS[::-1]),
    "two rows swapped": format_table(ROWS[[0, 1, 3, 2, *range(4, 60)]]),
    "repeated row": format_table(ROWS[[0, 1, 1, *range(2, 60)]]),
    "wrong stamp": replace_cell(30, 0, "0.0007"),
    "closing zeros": format_table() + "0,0,0,0\n",
    "npy": encode_npy(ROWS),
    "npy on its side": encode_npy(ROWS.T),
    "npy with names": encode_npy(np.rec.fromarrays(ROWS.T[::-1], names="z,y,x,t")),
    "mat with time apart": encode_mat(positions=POSITIONS_MM.T, t=TIME_S, rate=25, comment="pig"),
    "mat of vectors": encode_mat(z=POSITIONS_MM[:, 2], x=POSITIONS_MM[:, 0], y=POSITIONS_MM[:, 1], time=TIME_S),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_parse_to_same_track(name):
    track = parse_contents(EQUIVALENT_FILES[name])
    np.testing.assert_allclose(track.time_s, TIME_S, atol=1e-9)
    np.testing.assert_allclose(track.position_m, POSITIONS_MM / 1e3, atol=1e-12)


INVALID_FILES = {
    "no rows of numbers": "t,x,y,z\n",
    "no columns x, y, z; it names t, x, y": format_table(ROWS[:, :3], header="t,x,y"),
    "line 9: 'oops' is not a number": replace_cell(7, 2, "oops"),
    "line 2: '#DIV/0!' is not a number": replace_cell(0, 0, "#DIV/0!"),
    "line 9: '1,234' is ambiguous": replace_cell(7, 2, '"1,234"'),
    "line 9: inf": replace_cell(7, 2, "inf"),
    "semicolons": format_table(format_cell=format_decimal_comma),
    "'px' is not one of m, cm, mm": format_table(header="t,x_px,y_px,z_px"),
    "could both be x": format_table(ROWS[:, [0, 1, 2, 3, 1]], header="t,left x,y,z,right x"),
    "if 'clock' is time": format_table(header="clock,x,y,z"),
    "step by 1 in no stated unit.*--rate": format_table(ROWS * [25, 1, 1, 1]),
    "line 62: time must rise": format_table(np.vstack([ROWS, ROWS])),
    "3 columns of numbers and no header": format_table(ROWS[:, :3], header=""),
    "has 4 markers; select one with --marker": encode_mat(measures=np.tile(POSITIONS_MM, 4).T),
    r"--marker: 1 \(a\), 2 \(b\)": encode_mat(a=POSITIONS_MM, b=POSITIONS_MM),
    r"a \(60, 3\), t \(1, 59\)": encode_mat(a=POSITIONS_MM, t=TIME_S[1:]),
    "not a readable NumPy": encode_npy(ROWS)[:-9],
    "not a readable MATLAB": encode_mat(a=POSITIONS_MM)[:-9],
    "workbook": b"PK\x03\x04",
    "column 3 has no numbers": "t,x,y,z\n0,1,,3\n0.04,2,,4\n",
    "line 2: '10,000' is ambiguous.*thousands": 'time_ms,x,y,z\n"10,000",1,2,3\n"10,040",2,3,4\n',
    "line 3: '1.020' is ambiguous.*thousands": "time_ms;x (um);y;z\n0;980;2;3\n40;1.020;3;4\n",
    "at least 2": format_table(ROWS[:1]),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_is_rejected_with_name_and_cause(cause):
    with pytest.raises(InputError, match=f"^lab.csv: .*{cause}"):
        parse_contents(INVALID_FILES[cause])


def test_input_above_size_limits_is_rejected(monkeypatch):
    monkeypatch.setattr("steadyhand.models.tracks.limits.MAX_CELL_COUNT", 1000)
    for contents in (bytes(MAX_FILE_BYTES + 1), encode_mat(a=np.zeros((3, 334), np.uint8))):
        with pytest.raises(InputError, match="limit"):
            parse_contents(contents)


OVERSIZE_FILES = {
    "line 1 is longer than the limit of 100,000 characters": lambda: "1," * 10_000_000,
    "limit of 4,000 columns": lambda: ("1 " * 4001 + "\n") * 3,
    "limit of 20,000,000 lines": lambda: "1,2\n" * 20_000_001,
    "limit of 100,000,000 numbers": lambda: ("1," * 1000 + "\n") * 10 + "\n" * 100_000,
    "limit of 4,000 variables": lambda: encode_mat(**{f"v{index}": 1 for index in range(4001)}),
}


@pytest.mark.parametrize("cause", OVERSIZE_FILES)
def test_oversize_input_is_refused_before_any_cell_is_converted(cause, monkeypatch):
    monkeypatch.setattr("steadyhand.models.tracks.table.read_cell", lambda *_: pytest.fail("a cell was converted"))
    with pytest.raises(InputError, match=cause):
        parse_contents(OVERSIZE_FILES[cause]())


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("header", [[], ["t", "x", "y", "z", "quality"]])
@pytest.mark.parametrize("time_cell", ["O.00", "0.0.0", "", "#", "%"])
def test_first_row_with_bad_time_cell_is_reported(separator, header, time_cell):
    rows = [[*map(str, row), *["good"] * bool(header)] for row in ROWS]
    rows[0][0] = time_cell
    try:
        message = " ".join(parse_contents("\n".join(map(separator.join, [header, *rows]))).notes)
    except InputError as error:
        message = str(error)
    assert "line 2" in message


def test_possible_thousands_separator_gives_note_unless_another_number_rules_it_out():
    contents = "t;x;y;z\n10.000;5.484;1.526;40.155\n10.040;5.661;1.450;40.518\n"
    assert "line 2: '10.000' is read as a decimal fraction" in parse_contents(contents).notes[0]
    assert (
        parse_contents(contents.replace("1.450", "0.950")).notes
        == parse_contents(contents.replace(";", ",")).notes
        == ()
    )


def test_titles_and_units_give_no_note():
    assert (
        parse_contents("Subject,3,Trial,2,Rate,25\nrate,25\n" + format_table(header="t,x,y,z\ns,mm,mm,mm")).notes == ()
    )


@pytest.mark.parametrize("missing", ["", "NaN", "#N/A"])
def test_missing_value_becomes_gap_with_note(missing):
    track = parse_contents(replace_cell(7, 2, missing))
    np.testing.assert_allclose(track.time_s, np.delete(TIME_S, 7))
    assert track.rate_hz == 25
    assert "line 9" in track.notes[0]


def test_zero_position_is_gap_only_when_far_from_other_samples():
    far = ROWS.copy()
    near = np.column_stack([TIME_S, POSITIONS_MM - POSITIONS_MM[7]])
    far[7, 1:] = 0
    assert [len(parse_contents(format_table(rows)).time_s) for rows in (far, near)] == [59, 60]


def test_array_of_three_samples_is_not_transposed():
    np.testing.assert_allclose(parse_contents(encode_npy(ROWS[:3])).position_m, POSITIONS_MM[:3] / 1e3)


def test_non_uniform_times_are_preserved():
    rows = ROWS.copy()
    rows[1:, 0] += np.random.default_rng(1).uniform(-0.01, 0.01, 59)
    np.testing.assert_allclose(parse_contents(format_table(rows)).time_s, rows[:, 0])


def test_assumed_rate_and_unit_add_notes_and_options_override_them():
    assert "--rate" in parse_contents(encode_npy(POSITIONS_MM)).notes[0]
    assert "--unit" in parse_contents(format_table(ROWS / [1, 1e3, 1e3, 1e3])).notes[0]
    track = parse_contents(encode_npy(POSITIONS_MM / 1e3), rate_hz=50, unit="m")
    assert (track.rate_hz, track.notes) == (50, ())
    np.testing.assert_allclose(track.position_m, POSITIONS_MM / 1e3)
    assert parse_contents(format_table(ROWS * [25, 1, 1, 1]), rate_hz=30).rate_hz == 30
    with pytest.raises(InputError, match="contradicts"):
        parse_contents(EQUIVALENT_FILES["row of units"], unit="mm")


def test_header_or_column_count_selects_layout():
    layouts = [bend := ColumnLayout(("q1", "q2"), ANGLE_UNITS, "rad"), POSITION_LAYOUT]
    series = parse_series(b"t,q2 (deg),q1 (deg)\n0,0,90\n5,45,180\n", "path", layouts)
    assert (series.layout, list(series.time_s)) == (bend, [0, 5])
    np.testing.assert_allclose(series.values, np.pi * np.array([[0.5, 0], [1, 0.25]]))
    assert parse_series(encode_npy(ROWS), "path", layouts).layout is POSITION_LAYOUT
    with pytest.raises(InputError, match="--rate"):
        parse_series(b"q1,q2\n1,2\n3,1\n", "path", layouts)


@given(
    st.sampled_from(list(EQUIVALENT_FILES)),
    st.integers(0, 400),
    st.integers(0, 40),
    st.binary(max_size=6) | st.just(b",;\n0"),
)
def test_corrupted_file_returns_valid_track_or_raises_input_error(name, offset, removed, inserted):
    contents = EQUIVALENT_FILES[name].encode() if isinstance(EQUIVALENT_FILES[name], str) else EQUIVALENT_FILES[name]
    with contextlib.suppress(InputError):
        track = parse_contents(contents[:offset] + inserted + contents[offset + removed :])
        assert np.isfinite(track.position_m).all()
        assert (np.diff(track.time_s) > 0).all()


def test_breathing_recordings_parse_without_sample_loss(data_directory):
    paths = sorted((data_directory / "breathing").glob("*.csv"))
    assert len(paths) == 15
    for path in paths:
        rows = np.loadtxt(io.StringIO(path.read_text().replace(",", ".")), delimiter=";", skiprows=1)
        rows = rows[rows.any(axis=1)]
        track = read_track(path)
        np.testing.assert_allclose(track.position_m, rows[:, 2:] / 1e3)
        np.testing.assert_allclose(track.time_s, (rows[:, 0] - rows[0, 0]) / 60, atol=0.002)


def test_published_matlab_file_matches_csv(data_directory):
    csv_track, matlab_track = (read_track(data_directory / "heart" / name) for name in ("invivo.csv", "invivo.mat"))
    np.testing.assert_allclose(matlab_track.time_s, csv_track.time_s)
    np.testing.assert_allclose(matlab_track.position_m, csv_track.position_m, atol=1e-9)
