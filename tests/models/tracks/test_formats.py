"""Other tools' exports. The numbers in `tests/cases/tracks` are generated; the layouts follow real files."""

import io
import warnings
from pathlib import Path

import ezc3d
import h5py
import numpy as np
import pytest
import scipy.io
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyhand.configs.errors import InputError
from steadyhand.models.tracks import table
from steadyhand.models.tracks.reader import parse_track, read_track

CASE_DIRECTORY = Path(__file__).parents[2] / "cases" / "tracks"
TIME_S = np.arange(60) / 100
TIP_MM = np.round([10, -17, 150] + [4, 3, 2] * np.sin(np.outer(TIME_S, [7, 9, 11])), 4)
BASE_MM = TIP_MM[::-1] + 30
QUATERNION = [0.1, 0.2, 0.3, 0.9274]
FRAMES = np.arange(60)
UNIX_NS = 1_700_000_000 * 10**9 + 10**9 // 2 + FRAMES * 10**7
SPANS_MM = (7.861, 5.999, 3.998)
NDI_SPANS_MM = (7.984, 6.0, 3.992)

CASES = {
    "anipose.csv": ({"rate_hz": 100}, 60, 100, SPANS_MM),
    "four-points.mat": ({"marker": 1}, 60, 25, None),
    "ndi-lost-frame.csv": ({}, 58, 20, NDI_SPANS_MM),
    "ndi-one-tool.csv": ({}, 60, 20, NDI_SPANS_MM),
    "ndi-with-markers.csv": ({}, 60, 20, NDI_SPANS_MM),
    "tum-metres.txt": ({}, 60, 100, (786.121, 599.905, 399.842)),
    "vicon-two-markers.csv": ({"marker": "tip"}, 60, 100, SPANS_MM),
}


@pytest.mark.parametrize("path", sorted(CASE_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_export_has_expected_rate_and_positions(path):
    options, sample_count, rate_hz, spans_mm = CASES.get(path.name, ({}, 60, 100, SPANS_MM))
    track = read_track(path, **options)
    assert (len(track.time_s), track.rate_hz) == (sample_count, rate_hz)
    np.testing.assert_allclose(track.position_m[0], (0.01, -0.017, 0.15))
    if spans_mm:
        np.testing.assert_allclose(1e3 * np.ptp(track.position_m, axis=0), spans_mm, atol=0.002)


def format_rows(header, *blocks, separator=","):
    """A block is an array with a row for each sample, or a list of cells that every row repeats."""
    rows = [
        [cell for block in blocks for cell in (block if isinstance(block, list) else np.atleast_1d(block[index]))]
        for index in range(len(blocks[0]) if not isinstance(blocks[0], list) else 60)
    ]
    return (header + "".join(separator.join(map(str, row)) + "\n" for row in rows)).encode()


def encode_mat(**variables):
    scipy.io.savemat(file := io.BytesIO(), variables)
    return file.getvalue()


def encode_mat_73(**variables):
    """HDF5 after a 512-byte header, with each matrix transposed."""
    with h5py.File(file := io.BytesIO(), "w", userblock_size=512) as contents:
        for name, value in variables.items():
            contents.create_dataset(name, data=np.atleast_2d(value).T).attrs["MATLAB_class"] = "double"
    return b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + b"\x00\x02IM" + file.getvalue()[128:]


def encode_workbook():
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as workbook:
        workbook.add_worksheet("Subject").write_row(0, 0, ["weight", 61, "age", 2])
        sheet = workbook.add_worksheet("Trial")
        sheet.write_row(2, 1, ["Time (s)", "X", "Y", "Z"])
        for index, row in enumerate(np.column_stack([TIME_S, TIP_MM])):
            sheet.write_row(3 + index, 1, row)
    return file.getvalue()


def encode_npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


VICON_TABLE = format_rows(
    "Trajectories\n100\n,,Pig:base,,,Pig:tip,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n",
    FRAMES,
    [0],
    BASE_MM,
    TIP_MM,
)
VICON_DEVICES = format_rows("Devices\n1000\n,,Plate\nFrame,Sub Frame,Fx,Fy,Fz\n,,N,N,N\n", FRAMES, [0], BASE_MM)
QUALISYS_HEADER = "NO_OF_FRAMES\t60\nFREQUENCY\t100\nANALOG_FREQUENCY\t1000\nMARKER_NAMES\tbase\ttip\n"
NDI_TOOL = "Frame,Time [sec],Face,State,Q0,Qx,Qy,Qz,Tx,Ty,Tz,Error"
ROS_MESSAGE = (
    "header:\n  stamp:\n    sec: {}\n    nanosec: {}\n  frame_id: cam\npoint:\n  x: {}\n  y: {}\n  z: {}\n---\n"
)
TIP = {"marker": "tip"}

EXPORTS = {
    "vicon sections": (VICON_DEVICES + b"\n" + VICON_TABLE + b"\n" + VICON_DEVICES.replace(b"Devices", b"Joints"), TIP),
    "vicon objects": (
        format_rows(
            "Objects\n100\n,,Global Angle base,,,,,,Global Angle tip,,,,,\n"
            f"Frame,Sub Frame{',RX,RY,RZ,TX,TY,TZ' * 2}\n,{',rad,rad,rad,mm,mm,mm' * 2}\n",
            *(FRAMES, [0, 1, 2, 3], BASE_MM, [1, 2, 3], TIP_MM),
        ),
        TIP,
    ),
    "qualisys without column names": (format_rows(QUALISYS_HEADER, BASE_MM, TIP_MM, separator="\t"), TIP),
    "qualisys with times only": (format_rows(QUALISYS_HEADER, FRAMES, TIME_S, BASE_MM, TIP_MM, separator="\t"), TIP),
    "qualisys bodies": (
        format_rows(
            "Frame,Time,base X,Y,Z,Roll,Pitch,Yaw,tip X,Y,Z,Roll,Pitch,Yaw\n",
            *(FRAMES, TIME_S, BASE_MM, [1, 2, 3], TIP_MM, [1, 2, 3]),
        ),
        TIP,
    ),
    "motive": (
        format_rows(
            "Format Version,1.23,Capture Frame Rate,200.0,Export Frame Rate,100.0,Length Units,Centimeters\n\n"
            f",Type{',Rigid Body' * 8}{',Marker' * 3}\n,Name{',Probe' * 8}{',Probe:tip' * 3}\n,ID{',1' * 8}{',2' * 3}\n"
            f",{',Rotation' * 4}{',Position' * 3},Mean Marker Error{',Position' * 3}\n"
            "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,,X,Y,Z\n",
            *(FRAMES, TIME_S, QUATERNION, BASE_MM / 10, [0.01], TIP_MM / 10),
        ),
        TIP,
    ),
    "trc in metres": (
        format_rows(
            "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\tOrigDataRate\t"
            "OrigDataStartFrame\tOrigNumFrames\n100\t100\t60\t2\tm\t100\t1\t60\nFrame#\tTime\tbase\t\t\ttip\t\t\n"
            "\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n",
            *(FRAMES, TIME_S, BASE_MM / 1e3, TIP_MM / 1e3),
            separator="\t",
        ),
        TIP,
    ),
    "optotrak": (
        format_rows(
            "Number of frames: 60\nFrequency: 100\nUnits: mm\n\n"
            "Frame\tMarker_1 x\tMarker_1 y\tMarker_1 z\tMarker_2 x\tMarker_2 y\tMarker_2 z\n",
            *(FRAMES, BASE_MM, TIP_MM),
            separator="\t",
        ),
        {"marker": "Marker_2"},
    ),
    "ndi tools": (
        format_rows(
            f"Tools,Port 0x01: base,{NDI_TOOL},Port 0x02: tip,{NDI_TOOL}\n",
            *([2, "Port 0x01: base"], FRAMES, 2 * TIME_S, [1, "OK", *QUATERNION], BASE_MM, [0.2]),
            *(["Port 0x02: tip"], FRAMES, TIME_S, [1, "OK", *QUATERNION], TIP_MM, [0.2]),
        ),
        TIP,
    ),
    "euroc": (
        format_rows(
            "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
            "v_RS_R_x [m s^-1], v_RS_R_y [m s^-1], v_RS_R_z [m s^-1], "
            "b_w_RS_S_x [rad s^-1], b_w_RS_S_y [rad s^-1], b_w_RS_S_z [rad s^-1]\n",
            *(UNIX_NS, TIP_MM / 1e3, QUATERNION, BASE_MM, BASE_MM),
        ),
        {},
    ),
    "rostopic with unset stamps": (
        format_rows("%time,field.header.stamp,field.point.x,field.point.y,field.point.z\n", UNIX_NS, [0], TIP_MM / 1e3),
        {},
    ),
    "ros2 csv": (format_rows("", UNIX_NS // 10**9, UNIX_NS % 10**9, ["cam"], TIP_MM / 1e3, QUATERNION), {}),
    "echoed messages": (
        "".join(
            ROS_MESSAGE.format(*divmod(ns, 10**9), *mm / 1e3) for ns, mm in zip(UNIX_NS, TIP_MM, strict=True)
        ).encode(),
        {},
    ),
    "deeplabcut": (
        format_rows(
            f"scorer{',DLC_3D' * 6}\nbodyparts{',base' * 3}{',tip' * 3}\ncoords{',x,y,z' * 2}\n",
            FRAMES,
            BASE_MM,
            TIP_MM,
        ),
        {"marker": "tip", "rate_hz": 100},
    ),
    "numbered markers": (format_rows("t,x0,y0,z0,x1,y1,z1\n", TIME_S, BASE_MM, TIP_MM), {"marker": "2"}),
    "quaternion first": (format_rows("", TIME_S, QUATERNION, TIP_MM), {}),
    "pose in mm": (format_rows("", TIME_S, TIP_MM, QUATERNION), {}),
    "unix microseconds": (format_rows("t,x,y,z\n", UNIX_NS // 1000, TIP_MM), {}),
    "stated in comments": (format_rows("# Sampling rate: 0.1 kHz\n# Units: cm\nx,y,z\n", TIP_MM / 10), {}),
    "columns by name": (
        format_rows("a,b (cm),clock,c (cm),d (cm)\n", [1], TIP_MM[:, 2] / 10, TIME_S, TIP_MM[:, :2] / 10),
        {"columns": "clock,c,D,b (cm)"},
    ),
    "columns by number": (format_rows("", ["left"], TIP_MM, FRAMES, TIME_S), {"columns": [6, 2, 3, 4]}),
    "columns with a counter": (VICON_TABLE, {"columns": "Frame,6,7,8"}),
    "columns without time": (format_rows("t,a,b,c\n", TIME_S, TIP_MM), {"columns": "a,b,c"}),
    "workbook": (encode_workbook(), {}),
    "matlab 7.3": (encode_mat_73(t=TIME_S, base=BASE_MM, tip=TIP_MM), TIP),
    "matlab time under any name": (encode_mat(tt=TIME_S, m=TIP_MM), {}),
    "matlab struct": (encode_mat(trial={"position": TIP_MM / 1e3, "fs": 100, "units": "m"}), {}),
    "qualisys struct": (
        encode_mat(
            trial={
                "FrameRate": 100,
                "Labeled": {
                    "Labels": np.array(["base", "tip"], object),
                    "Data": np.array([np.vstack([mm.T, np.ones(60)]) for mm in (BASE_MM, TIP_MM)]),
                },
            }
        ),
        TIP,
    ),
    "npz": (encode_npz(t=TIME_S, points=np.stack([BASE_MM, TIP_MM], axis=1)), {"marker": 2}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_parses_to_tip(name):
    data, options = EXPORTS[name]
    track = parse_track(data, name, **options)
    np.testing.assert_allclose(track.time_s, TIME_S, atol=1e-9)
    np.testing.assert_allclose(track.position_m, TIP_MM / 1e3, atol=1e-12)


def test_c3d_has_its_rate_unit_names_and_gaps(tmp_path):
    points = np.array([np.vstack([mm.T / 1e3, np.ones(60)]) for mm in (BASE_MM, TIP_MM)]).swapaxes(0, 1)
    points[:3, 1, 7] = np.nan
    contents = ezc3d.c3d()
    for key, value in {"RATE": [100], "UNITS": ["m"], "LABELS": ["base", "tip"]}.items():
        contents["parameters"]["POINT"][key]["value"] = value
    contents["data"]["points"] = points
    with warnings.catch_warnings(action="ignore"):
        contents.write(str(path := tmp_path / "trial.c3d"))
    track = read_track(path, marker="tip")
    np.testing.assert_allclose(track.time_s, np.delete(TIME_S, 7))
    np.testing.assert_allclose(track.position_m, np.delete(TIP_MM, 7, axis=0) / 1e3, rtol=1e-6)
    for size_bytes in (520, 1000, -1024):
        with pytest.raises(InputError, match="C3D file is truncated"):
            parse_track(path.read_bytes()[:size_bytes], "trial.c3d", marker="tip")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (VICON_TABLE, {}, r"--marker: 1 \(Pig:base\), 2 \(Pig:tip\)"),
        (VICON_TABLE, {"marker": 3}, "--marker 3 matches 0"),
        (VICON_TABLE, {"marker": "Pig"}, "--marker Pig matches 2"),
        (VICON_TABLE, {"marker": 1, "unit": "m"}, "contradicts"),
        (VICON_TABLE, {"columns": "Frame,X,Y,Z"}, r"'X' matches 2 .* 3 \(X\), 6 \(X\)"),
        (VICON_TABLE, {"columns": "0,1,2,3"}, "'0' matches 0"),
        (VICON_TABLE, {"columns": "1,3,3,4"}, "twice"),
        (VICON_TABLE, {"columns": "1,2"}, "expected T,X,Y,Z"),
        (format_rows("t,x,y,z\n", TIME_S, TIP_MM), TIP, "--marker tip matches 0"),
        (format_rows("t,gyro_x,gyro_y,gyro_z\n", TIME_S, TIP_MM), {}, "no columns x, y, z.*--columns"),
        (format_rows("Units: feet\nt,x,y,z\n", TIME_S, TIP_MM), {}, "'feet' is not one of"),
        (format_rows("", FRAMES, TIME_S, TIP_MM), {}, "5 columns.*--columns"),
        (
            format_rows("t,x,y,z\n", TIME_S.repeat(2), np.hstack([TIP_MM, BASE_MM]).reshape(-1, 3)),
            {},
            "different markers",
        ),
    ],
)
def test_ambiguous_file_or_wrong_option_is_rejected(data, options, cause):
    with pytest.raises(InputError, match=cause):
        parse_track(data, "lab.csv", **options)


@pytest.mark.parametrize("name", ["fnum", "frame_idx", "FrameNo", "Frame #", "seq", "n", "sample_number", "Item"])
def test_frame_counter_under_usual_name_keeps_gaps(name):
    track = parse_track(format_rows(f"x,y,z,{name}\n", TIP_MM[1:], np.delete(FRAMES, 9)), "lab.csv", rate_hz=100)
    np.testing.assert_allclose(track.time_s, np.delete(TIME_S, 9))


@pytest.mark.parametrize(("rate_hz", "decimal_count"), [(30, 3), (60, 2), (120, 2), (240, 2), (25, 0)])
@pytest.mark.parametrize("header", ["t,x,y,z\n", ""])
def test_rounded_times_give_true_rate(rate_hz, decimal_count, header):
    time_s = np.arange(300) / rate_hz
    data = format_rows(header, np.round(time_s, decimal_count), 50 + np.sin(np.outer(time_s, [7, 9, 11])))
    np.testing.assert_allclose(parse_track(data, "lab.csv").time_s, time_s, atol=1e-9)


def test_repeated_times_around_gap_are_interpolated():
    time_s = np.delete(np.arange(600) / 120, range(100, 130))
    track = parse_track(format_rows("t,x,y,z\n", time_s.round(2), 50 + np.sin(np.outer(time_s, [7, 9, 11]))), "lab.csv")
    np.testing.assert_allclose(track.time_s, time_s, atol=0.0051)
    assert track.rate_hz == pytest.approx(120, rel=0.005)


def test_dropped_sample_is_not_taken_for_rounding():
    data = format_rows("t,x,y,z\n", np.delete(TIME_S, 30), TIP_MM[1:])
    np.testing.assert_allclose(parse_track(data, "lab.csv").time_s, np.delete(TIME_S, 30))


def test_small_values_or_pose_without_unit_give_note():
    assert (
        "mm is assumed" in parse_track(format_rows("t,x,y,z,qx,qy,qz,qw\n", TIME_S, TIP_MM, QUATERNION), "a").notes[0]
    )
    assert (
        "--unit m" in parse_track(format_rows("t,x,y,z\n", TIME_S, TIP_MM / 10 - [0, 0, 15] + [0, 1, 0]), "a").notes[0]
    )


CELLS = st.floats(-1e9, 1e9).flatmap(lambda value: st.sampled_from([repr(value), f"{value:.3f}", f"{value:+.18E}"])) | (
    st.sampled_from(
        [
            "",
            "nan",
            "NaN",
            "nancy",
            "OK",
            "#N/A",
            "# c",
            "1e",
            "-",
            ".",
            "5.",
            "1.2.3",
            '"4"',
            "−2",
            " 7 ",
            "1,5",
            "1e400",
            "10:31:07",
        ]
    )
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(CELLS, max_size=6), max_size=8),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["OK", "4"]),
)
def test_compiled_scanner_agrees_with_general_parser(rows, separator, line_ending, last_cell):
    head = [["t", "x", "y", "state"], *[["0.25", "1.5", "-2.5", last_cell]] * 40]
    data = line_ending.join(map(separator.join, head + rows)).encode()
    expected = table.parse_table(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_HEAD_BYTES", 100)
        actual = table.parse_table(data)
    indices = [index for index in range(actual.values.shape[1]) if index not in expected.column_errors]
    np.testing.assert_allclose(actual.values[:, indices], expected.values[:, indices], rtol=1e-15)
    assert np.isnan(expected.values[:, actual.values.shape[1] :]).all()
    assert actual.line_numbers.tolist() == expected.line_numbers.tolist()
    assert (actual.column_errors, actual.notes) == (expected.column_errors, expected.notes)


def test_decimation_keeps_ends_and_stays_near_every_sample():
    track = parse_track(format_rows("t,x,y,z\n", TIME_S, TIP_MM), "lab.csv")
    np.testing.assert_allclose(track.decimate(25).time_s, [*TIME_S[::4], TIME_S[-1]])
    kept_m = track.decimate_by_distance(0.002).position_m
    distances_m = np.abs(track.position_m[:, None] - kept_m).max(axis=2).min(axis=1)
    assert len(kept_m) < 30 and distances_m.max() < 0.002
