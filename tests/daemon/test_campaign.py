"""A seeded campaign of random commands and failures on the virtual clock, checked against each plant's true state.

STEADYHAND_FAULTS sets how many failures are injected. `pytest -rP` prints the counts.
"""

import math
import os
import re

import pytest
from campaign.clients import SchedulingLab
from campaign.injections import FaultCampaign
from campaign.mounted import MountedCampaign

from steadyhand.configs.rig import Rig, load_rig
from steadyhand.daemon.kinds.continuum import state
from steadyhand.daemon.kinds.continuum import step as continuum
from steadyhand.daemon.kinds.manipulator import step as manipulator
from steadyhand.daemon.loop.runner import LoopRunner
from steadyhand.daemon.loop.step import Step
from steadyhand.hal.driver import Driver
from steadyhand.hal.tendons import TendonMotors

INJECTION_COUNT = int(os.environ.get("STEADYHAND_FAULTS", "200"))
ROUNDS_PER_SEED = 25
SEEDS = range(math.ceil(INJECTION_COUNT / ROUNDS_PER_SEED))
MAX_DETECTION_ROUNDS = 300
MIN_MOVING_FRACTION = 0.3  # of each seed's few rounds; over many, it is about 0.7
RIGS = {
    "continuum": lambda: load_rig("sim-continuum"),
    "geared": lambda: load_rig("sim-geared"),
    "arms": lambda: Rig.model_validate({"arm": {}, "tissue": {}}),
    "lab": lambda: load_rig("sim-lab"),
    "delayed": lambda: load_rig(
        "sim-continuum", ["continuum.sim.command_delay_s=0.005", "continuum.control.delay_s=0.005"]
    ),
    "level-soft": lambda: load_rig(
        "sim-continuum",
        [
            "continuum.base_rpy_rad=[0, 1.5708, 0]",
            "continuum.sim.stiffness_factor=0.8",
            "continuum.sim.mass_factor=1.2",
        ],
    ),
}
RIG_SEQUENCE = [*RIGS, "continuum", "arms"]


def describe_violation(violation):
    injection, invariant, detail, log = violation
    return "\n".join([f"{invariant}: {detail}, after {injection}", *log])


@pytest.mark.parametrize("seed", [*SEEDS[:3], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[3:])])
def test_random_failures_and_commands_violate_no_invariant(seed):
    rig_name = RIG_SEQUENCE[seed % len(RIG_SEQUENCE)]
    with SchedulingLab(RIGS[rig_name](), seed) as lab:
        campaign = FaultCampaign(lab, seed)
        for _ in range(ROUNDS_PER_SEED):
            campaign.run_round()
    check_campaign(rig_name, campaign, campaign.monitors.values())


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_macro_micro_keeps_every_invariant(seed):
    with SchedulingLab(load_rig("sim-macro-micro"), seed) as lab:
        campaign = MountedCampaign(lab, seed)
        for _ in range(ROUNDS_PER_SEED):
            campaign.run_round()
    check_campaign("sim-macro-micro", campaign, [*campaign.monitors.values(), campaign.tool_monitor])


def test_macro_micro_keeps_every_invariant_in_one_round():
    with SchedulingLab(load_rig("sim-macro-micro"), 0) as lab:
        campaign = MountedCampaign(lab, 0)
        campaign.run_round("raises")
    assert not campaign.violations, "\n\n".join(map(describe_violation, campaign.violations))
    assert campaign.counts["on a powered robot"]
    assert campaign.tool_monitor.peak_fractions["tool port, plain"] > 0


def check_campaign(rig_name, campaign, monitors):
    print(*(f"count {count} {name}" for name, count in sorted(campaign.counts.items())), sep="\n")
    for monitor in monitors:
        print(
            *(f"worst {fraction:.3f} {name}" for name, fraction in monitor.peak_fractions.items() if fraction), sep="\n"
        )
    assert not campaign.violations, f"{rig_name}: " + "\n\n".join(map(describe_violation, campaign.violations))
    assert campaign.counts["on a powered, moving robot"] >= MIN_MOVING_FRACTION * ROUNDS_PER_SEED


def set_schedule_fields(monkeypatch, **fields):
    pack_gain_schedule = state.pack_gain_schedule

    def pack_changed_schedule(*arguments):
        schedule = pack_gain_schedule(*arguments)
        for name, value in fields.items():
            schedule[name] = value
        return schedule

    monkeypatch.setattr(state, "pack_gain_schedule", pack_changed_schedule)


def undo_resuming_the_safe_state(monkeypatch):
    monkeypatch.setattr(TendonMotors, "resume_safe_state", Driver.resume_safe_state)


def undo_lowering_the_gain_in_gaps(monkeypatch):
    set_schedule_fields(monkeypatch, bandwidth_rad_s=1e-9, gap_rad_s=1e-9, low_fraction=1.0)


def undo_holding_after_a_fault(monkeypatch):
    monkeypatch.setattr(continuum.ContinuumStep, "compute_safe_command", Step.compute_safe_command)


def undo_the_gain_margin_and_fallback(monkeypatch):
    set_schedule_fields(monkeypatch, max_fraction=1.0, min_amplitude_rad=math.inf)


def undo_ending_goals_after_a_pause(monkeypatch):
    monkeypatch.setattr(LoopRunner, "_halt_after_gap", lambda runner, gap_ns: None)


def undo_early_jam_detection(monkeypatch):
    make_guard = manipulator.make_limiter_state

    def make_lenient_guard(*arguments):
        guard = make_guard(*arguments)
        guard["tracking"]["max_error_m"] = 1.0
        guard["tracking"]["max_error_rad"] = 0.3
        return guard

    monkeypatch.setattr(manipulator, "make_limiter_state", make_lenient_guard)


@pytest.mark.parametrize(
    ("undo_fix", "rig_name", "seed", "expected"),
    [
        (undo_resuming_the_safe_state, "geared", 0, "aborted enable.*wound in"),
        (undo_lowering_the_gain_in_gaps, "continuum", 0, "stall.*(speed|unasked motion)"),
        (undo_holding_after_a_fault, "continuum", 0, "unasked motion"),
        (undo_the_gain_margin_and_fallback, "delayed", 0, "tune.*(speed|unasked motion)"),
        (undo_ending_goals_after_a_pause, "arms", 0, "machine paused.*unasked motion"),
        (undo_early_jam_detection, "arms", 0, "jam.*speed"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.slow
def test_campaign_detects_reverted_fix(monkeypatch, undo_fix, rig_name, seed, expected):
    undo_fix(monkeypatch)
    with SchedulingLab(RIGS[rig_name](), seed) as lab:
        campaign = FaultCampaign(lab, seed)
        for _ in range(MAX_DETECTION_ROUNDS):
            campaign.run_round()
            if matches := [
                violation for violation in campaign.violations if re.search(expected, " ".join(violation[:2]))
            ]:
                break
    assert matches
    print(f"after {campaign.counts['injections']} injections:", *matches[0][:3])
