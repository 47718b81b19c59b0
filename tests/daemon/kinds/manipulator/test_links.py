"""The clearance between whole arms, and from the table, judged by the plants' true joint angles."""

import contextlib

import numpy as np
import pytest
from helpers.body_gaps import TrueBody, compute_gaps_m, interpolate_rows

from steadyhand.configs.rig import Rig
from steadyhand.configs.schema import validate_table
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.driver import Fault
from steadyhand.hal.sim.arm import SimArm

WIDE = {"workspace_lower_m": [-2, -2, 0], "workspace_upper_m": [2, 2, 2]}
SMOOTHING = {"latency_s": 0.2, "sim": {"delay_s": 0.1, "moving_average_window_s": 0.2}}
OPPOSITE = {"kind": "arm", "base_position_m": [0.8, 0.3, 0], "base_rpy_rad": [0, 0, np.pi]}


@pytest.fixture
def make_lab():
    with contextlib.ExitStack() as stack:
        yield lambda tables: stack.enter_context(VirtualLab(validate_table(Rig, tables, "rig")))


def compute_min_gap_m(rig, samples):
    """`samples` has each arm's true samples, by name."""
    (first, first_samples), (second, second_samples) = samples.items()
    second_rad = interpolate_rows(first_samples["stamp_ns"], second_samples["stamp_ns"], second_samples["joints"])
    bodies = [TrueBody(getattr(rig, name)) for name in (first, second)]
    return compute_gaps_m(bodies[0], first_samples["joints"], bodies[1], second_rad).min()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_random_commands_never_bring_two_arms_together(make_lab, seed):
    """Both arms head for the space between them. Odd seeds allow four times the default tip speed."""
    generator = np.random.default_rng(seed)
    limits = WIDE | {"max_tip_speed_m_s": [0.25, 1.0][seed % 2]}
    lab = make_lab({"arm": limits | SMOOTHING, "other": OPPOSITE | limits | ({} if seed % 3 else SMOOTHING)})
    client = lab.client()
    client.enable()
    watches = {name: client.watch(f"truth/{name}") for name in ("arm", "other")}
    samples = {name: [] for name in watches}
    for _ in range(12):
        goals_rad = lab.supervisor.rig.arm.start_rad + generator.normal([0.4, 0, 0, 0, 0, 0], 0.35, (2, 6))
        verbs = generator.choice(["servo_jp", "servo_jp", "interpolate_jp", "move_jp"], 2)
        for _ in range(generator.integers(1, 8)):
            for name, verb, goal_rad in zip(watches, verbs, goals_rad, strict=True):
                with contextlib.suppress(Refused):
                    getattr(client[name], verb)(goal_rad)
            client.sleep(0.15)
        if generator.random() < 0.2:
            name = generator.choice(list(watches))
            client[name].disable()
            client[name].enable()
        for name, watch in watches.items():
            samples[name].append(watch.read())
    min_gap_m = compute_min_gap_m(lab.supervisor.rig, {name: np.concatenate(rows) for name, rows in samples.items()})
    assert 0.008 < min_gap_m < 0.03


def test_disabled_arm_still_counts_where_its_commands_in_flight_take_it(make_lab):
    lab = make_lab({"arm": WIDE | SMOOTHING, "other": OPPOSITE | WIDE})
    client = lab.client()
    client.enable()
    watch = client.watch("arm")
    client.arm.move_jr([-0.5, 0, 0, 0, 0, 0])
    client.sleep(0.8)
    client.arm.disable()
    client.sleep(1)
    records = watch.read()
    paths_rad = records["arm_body"]["path_rad"][records["powered"] == 0][:, :, 0]
    assert paths_rad.min(axis=1).max() <= client.newest("truth/arm")["joints"][0] + 1e-4
    assert not np.ptp(paths_rad[-1])


def test_move_of_a_wrist_into_another_is_refused_although_the_tips_stay_apart(make_lab):
    client = make_lab({"arm": {}, "other": OPPOSITE}).client()
    client.enable()
    with pytest.raises(Refused, match="another arm's links"):
        client.arm.move_cp(client["other"].setpoint_cp().position + np.array([0, -0.06, 0]))


def test_links_stay_above_the_table(make_lab):
    lab = make_lab({"arm": WIDE | {"tool_m": [0, 0, 0], "marker_m": [0, 0, 0]}})
    client = lab.client()
    client.enable()
    client.arm.move_jr([0, 0, 0, 0, -1.3, 0]).wait()  # so that the wrist is beside the flange
    goal_m = client.arm.setpoint_cp().position * [1, 1, 0] + [0, 0, 0.005]
    for _ in range(15):
        client.arm.servo_cp(goal_m)
        client.sleep(0.15)
    assert client.status().loops["arm"].detail["blocked_by"] == "the table"
    body = TrueBody(lab.supervisor.rig.arm)
    heights_m = body.place([client.newest("truth/arm")["joints"]])[0, :, 2::3].min(axis=1) - body.radii_m
    assert -1e-4 < heights_m[body.is_link & (body.frames > 1)].min() < 0.002


def test_arm_keeps_out_of_the_reach_of_a_peer_that_never_opened(make_lab, monkeypatch):
    def open_driver(driver):
        if driver.setup.device == "tissue":
            raise Fault("the tissue is not connected", "Connect it.")

    with monkeypatch.context() as patch:
        patch.setattr(SimArm, "open", open_driver)
        client = make_lab({"arm": {}, "tissue": {}}).client()
        client.arm.enable()
        start_m = client.arm.measured_cp().position
        with pytest.raises(Refused, match="has not reported its position"):
            client.arm.move_cr([0.02, 0, -0.02])
        client.arm.servo_cp(start_m + np.array([0.02, 0, -0.02]))
        client.sleep(0.4)
        assert client.arm.measured_cp().position == pytest.approx(start_m, abs=1e-5)
    client.enable()
    client.arm.move_cr([0.02, 0, 0.02]).wait()
