"""The command table. A command's module is imported only when it runs, so that `status` and `stop` start quickly.

To keep `--help` fast, a command that needs large libraries imports them inside its function.
"""

import gc
import importlib
from typing import Any

import click

from ..configs.errors import InputError
from ..daemon.api.errors import Refused, SteadyhandError

# name: (module and attribute, one line of help)
CommandTable = dict[str, tuple[str, str]]

COMMANDS: CommandTable = {
    "demo": ("experiment.command:demo", "Run both papers' experiments on a simulated lab, in real time."),
    "simulate": ("experiment.command:simulate", "Run the same experiments on the virtual clock."),
    "study": ("study.command:command", "Run conditions by seeds, and report their statistics."),
    "run": ("run:command", "Start the daemon."),
    "status": ("operate:status", "Show each robot's state and each loop's timing."),
    "enable": ("operate:enable", "Power the robots and hold them where they are."),
    "pause": ("operate:pause", "Bring the robots to rest and keep them powered."),
    "resume": ("operate:resume", "Accept motion again after a pause or stop."),
    "disable": ("operate:disable", "Put the robots in their safe states."),
    "stop": ("operate:stop", "Brake every robot now."),
    "move": ("operate:move", "Move one robot to a goal."),
    "zero": ("zero:command", "Zero a force sensor whose tool touches nothing."),
    "hold-force": ("hold_force:command", "Press an arm's tool against the tissue with a constant force."),
    "follow": ("follow:command", "Move one robot with the tissue and the stylus."),
    "init": ("bring_up.init:command", "Write a commented rig for the devices that a lab has."),
    "check": ("bring_up.check:command", "Test a rig's devices and this machine, without moving anything."),
    "contract": ("contract.command:command", "Run the driver contract suite on a rig's devices."),
    "jog": ("bring_up.jog:command", "Move one joint or spool by a small step, in calibration mode."),
    "test-force": ("bring_up.stylus_force:command", "Push gently on the hand that holds the stylus, as a test."),
    "snapshot": ("bring_up.snapshot:command", "Save what the camera sees."),
    "release": ("calibrate.gluon:release", "Switch the Gluon off, once somebody holds it."),
    "emulate": ("emulate_command:command", "Emulate one device's protocol, for its real driver."),
    "reference": ("reference:command", "List every key that a rig may have."),
    "dashboard": ("dashboard.command:command", "Watch and operate the lab in a web page."),
    "igtl": ("bridges.command:igtl", "Serve the lab to 3D Slicer, over OpenIGTLink."),
    "ros": ("bridges.command:ros", "Bridge the lab to ROS 2, with CRTK's topics."),
    "keys": ("keys:command", "Make the keys that a client on another machine needs."),
    "predict": ("predict.command:command", "Forecast a track, causally, and score the forecast."),
    "track": ("track.command:command", "Track a point of tissue through a stereo video, with no marker."),
    "report": ("report.command:command", "Make a page of errors, timing and figures from recordings."),
    "replay": ("replay.command:command", "Run a recording through the same steps, or through others."),
    "export": ("export.command:command", "Write a recording as CSV, NumPy or MATLAB files."),
    "service": ("service:command", "Install or remove the systemd service."),
    "bench": ("bench.command:command", "Benchmark Steadyhand against other software."),
}
GROUPS: dict[str, tuple[str, CommandTable]] = {
    "calibrate": (
        "Calibrate a device.",
        {
            "stereo": ("calibrate.stereo:command", "Both lenses and the baseline, from views of a board."),
            "hand-eye": ("calibrate.hand_eye:command", "The camera's pose in the arm's base frame."),
            "latency": ("calibrate.latency:command", "The delay and smoothing from an arm command to the camera."),
            "tendons": ("calibrate.tendons:command", "Each spool's zero and direction, stiffness and friction."),
            "shape": ("calibrate.shape:command", "A continuum robot's shape model, from a log of its tip."),
            "gluon": ("calibrate.gluon:command", "The zero of each of the Gluon's joints."),
        },
    ),
    "train": (
        "Train a network and write it as ONNX.",
        {
            "controller": ("train.controller:command", "Distil the SDRE law for a rig's continuum robot."),
            "predictor": ("train.predictor:command", "Fit the paper's LSTM or TCN to a track."),
        },
    ),
    "reproduce": (
        "Make a paper's tables and figures.",
        {
            "continuum": ("reproduce.continuum.command:command", "The distilled neural SDRE paper."),
            "servo": ("reproduce.servo.command:command", "The predictive visual servoing paper."),
        },
    ),
}

_GC_THRESHOLD = 20_000  # with the default, garbage collection takes a quarter of the time of the imports


class InvalidInputError(click.ClickException):
    exit_code = 2


class LazyGroup(click.Group):
    def __init__(self, name: str, table: CommandTable, **options: Any) -> None:
        super().__init__(name, **options)
        self._table = table

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the process's entry point."""
        gc.set_threshold(_GC_THRESHOLD)
        try:
            return super().__call__(*arguments, **options)
        finally:
            gc.freeze()  # the interpreter's exit would otherwise traverse every object of the libraries

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self._table, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._table:
            return self.commands.get(cmd_name)
        module, attribute = self._table[cmd_name][0].split(":")
        return getattr(importlib.import_module(f".{module}", __package__), attribute)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, help_text) for name, (_, help_text) in self._table.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows + [(name, group.help or "") for name, group in self.commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, Refused) as error:
            raise InvalidInputError(str(error)) from None
        except SteadyhandError as error:
            raise click.ClickException(str(error)) from None


main = LazyGroup(
    "steadyhand",
    COMMANDS,
    commands=[LazyGroup(name, table, help=line) for name, (line, table) in GROUPS.items()],
    help="Real-time control for a surgical-robotics bench. Start with `steadyhand demo`.",
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
click.version_option(package_name="steadyhand")(main)
