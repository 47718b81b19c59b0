"""The examples and the manual's code, against one daemon."""

import contextlib
import runpy
import shutil
import sys
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
import zmq
from click.testing import CliRunner
from manual import pages
from scipy.io import savemat

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools import launch
from steadyhand.tools.cli import main

pytestmark = pytest.mark.processes

# The rest take minutes, never end, need hardware or root, or have tests of their own. They are parsed in test_pages.py.
QUICK_COMMANDS = {
    "status",
    "enable",
    "pause",
    "resume",
    "disable",
    "stop",
    "move",
    "report",
    "export",
    "replay",
    "keys",
    "init",
}
RELEASED_EXAMPLES = pages.ROOT / "tests/compatibility/released/examples"
# Their scripts read files that the page says how to download or train. All others must run without input files.
PAGES_WITH_INPUT_FILES = {"docs/data.md", "docs/networks.md"}
EXAMPLES = {
    "sweep_gain.py": (["6", "12"], "steadyhand report /"),
    "stream_setpoints.py": (["1"], "The tip ended at"),
    "compare_predictors.py": (["heart.csv"], "steadyhand report predictors/"),
    "plot_recording.py": (["run.mcap"], "tensions.png"),
    "plain_zmq.py": (["ENDPOINT"], "rad\ncontinuum is ENABLED"),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    settings = "daemon.watchdog_s=2", "recording.min_free_gb=0", f"recording.folder={directory}"
    with launch.run_daemon("sim-lab", settings) as started:
        yield started


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with small versions of the input files that the manual refers to."""
    directory = tmp_path_factory.mktemp("files")
    track = generate_track(1.5, 0)
    np.savetxt(
        directory / "heart.csv",
        np.c_[track.time_s, 1e3 * track.position_m],
        delimiter=",",
        header="t,x,y,z",
        comments="",
    )
    for name in ("Invivo", "Phantom"):
        savemat(directory / f"measures{name}.mat", {"measures": np.ones((12, 750))})
    shutil.copy(pages.ROOT / "configs/rigs/emulated_lab/controller.onnx", directory / "bench.onnx")
    rig = load_rig("sim-continuum", ["recording.min_free_gb=0"])
    with VirtualLab(rig) as virtual_lab, record(virtual_lab, directory / "first-run") as recorder:
        client = virtual_lab.client()
        client.enable()
        client.continuum.move_jp([0.5, 0.35]).wait()
    for name in ("run", "before", "after"):
        shutil.copy(recorder.path, directory / f"{name}.mcap")
    shutil.copytree(directory / "first-run", directory / "kalman")
    return directory


@pytest.fixture(autouse=True)
def working_directory(daemon, input_directory, tmp_path, monkeypatch):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEADYHAND_ENDPOINT", daemon.endpoint)
    yield
    with steadyhand.Client(timeout_s=20) as client:
        faults = [robot.fault for robot in client.status().robots.values() if robot.fault]
        client.disable()
    assert not faults


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, daemon, monkeypatch, capsys):
    arguments, expected = EXAMPLES[name]
    monkeypatch.setattr(sys, "argv", [name, *(word.replace("ENDPOINT", daemon.endpoint) for word in arguments)])
    runpy.run_path(str(pages.ROOT / "examples" / name), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_released_plain_zmq_example(daemon, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["plain_zmq.py", daemon.endpoint])
    runpy.run_path(str(RELEASED_EXAMPLES / "plain_zmq.py"), run_name="__main__")
    assert EXAMPLES["plain_zmq.py"][1] in capsys.readouterr().out


def test_every_example_is_tested():
    plugins = {
        "controller.py",
        "driver.py",
        "mpc.py",
        "predictor.py",
        "simulated_driver.py",
        "train_policy.py",
        "tune_force_baseline.py",
    }  # tested elsewhere
    assert {path.name for path in (pages.ROOT / "examples").glob("*.py")} == EXAMPLES.keys() | plugins


@pytest.mark.parametrize(
    "page", [page for page in pages.PAGES if pages.extract_code_blocks(page, "python")], ids=pages.get_relative_path
)
def test_python_blocks_run(page, tmp_path_factory, monkeypatch):
    if pages.get_relative_path(page) not in PAGES_WITH_INPUT_FILES:
        directory = tmp_path_factory.mktemp("page")
        monkeypatch.chdir(directory)
        pages.write_named_blocks(page, directory)
        shutil.copy(pages.ROOT / "examples/simulated_driver.py", directory)  # as docs/your-own-robot.md instructs
    for code in pages.extract_code_blocks(page, "python"):
        with contextlib.ExitStack() as stack:
            namespace = {}
            if "lab." in code and "import " not in code:  # a fragment, which assumes an enabled client
                namespace["lab"] = stack.enter_context(steadyhand.Client())
                namespace["lab"].enable()
            exec(compile(code, str(page), "exec"), namespace)


def extract_quick_commands(page):
    return [words for words in pages.extract_commands(page) if words[0] in QUICK_COMMANDS and "--watch" not in words]


@pytest.mark.parametrize(
    "page", [page for page in pages.PAGES if extract_quick_commands(page)], ids=pages.get_relative_path
)
@pytest.mark.slow
def test_quick_commands_succeed(page):
    shutil.copy(pages.ROOT / "examples/driver.py", "spools.py")  # as docs/devices/adding.md instructs
    for words in extract_quick_commands(page):
        words = [word.replace("~/.local/state/steadyhand/recordings", "first-run") for word in words]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)


def list_curve_names(name, value):
    """Return the names of the numeric fields in `value`, in PlotJuggler's notation."""
    if isinstance(value, dict):
        return {curve for key, item in value.items() for curve in list_curve_names(f"{name}/{key}", item)}
    if isinstance(value, list):
        return {curve for index, item in enumerate(value) for curve in list_curve_names(f"{name}[{index}]", item)}
    return {name} if isinstance(value, int | float) else set()


@pytest.mark.parametrize("directory", [pages.ROOT / "examples", RELEASED_EXAMPLES], ids=["current", "released"])
def test_plotjuggler_layout_curves_are_published(daemon, directory):
    expected = {curve.get("name") for curve in ElementTree.parse(directory / "plotjuggler.xml").iter("curve")}
    latest_messages = {}
    with zmq.Context() as context, context.socket(zmq.SUB) as status:
        status.rcvtimeo = 20_000
        status.subscribe("")
        status.connect(f"{daemon.endpoint}.status")
        while not {name.partition("/")[0] for name in expected} <= latest_messages.keys():
            topic, message, _ = status.recv_multipart()
            latest_messages[topic.decode()] = msgspec.msgpack.decode(message)
    assert expected
    assert expected <= {curve for topic, fields in latest_messages.items() for curve in list_curve_names(topic, fields)}
