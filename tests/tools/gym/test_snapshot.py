"""Saving and restoring an environment's state."""

import collections
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyhand.configs.errors import InputError
from steadyhand.tools.gym.snapshot import Snapshot

DRIVER_SOURCE = """
import itertools
from steadyhand.hal.sim.tendons import SimTendons
from steadyhand.hal.tendons import TendonMotors

class Driver(TendonMotors):
    SIMULATED = True

    def __init__(self, setup):
        super().__init__(setup)
        self.inner = SimTendons(setup)
        self.generator = setup.generator()
        self.offsets = {offsets}

    def read(self, now_ns, reading):
        self.inner.read(now_ns, reading)
        reading["counts"][0] += self.generator.integers(2) + next(self.offsets) % 2

    def write(self, now_ns, command):
        self.inner.write(now_ns, command)

    def open(self): ...
    def enable(self): ...
    def close(self): ...
"""
SENSOR = {"tracker": {"kind": "sensor", "attached_to": "continuum", "sim": {"latency_s": 0.05}}}


def run_steps(env, seed, step_count):
    """Return every result of the steps, and each loop's last record."""
    actions = np.random.default_rng(seed).uniform(-1, 1, (step_count, *env.action_space.shape))
    results = [(observation.tobytes(), *others) for observation, *others in map(env.step, actions)]
    lab = env.unwrapped.lab
    return results, [lab.rings[name].read_latest() for name in lab.runners]


def check_branches(env):
    env.reset(seed=1)
    run_steps(env, 0, 5)
    first_state = env.unwrapped.save_state()
    first_expected = run_steps(env, 1, 12)
    second_state = env.unwrapped.save_state()
    second_expected = run_steps(env, 2, 12)
    env.unwrapped.restore_state(first_state)
    assert run_steps(env, 3, 20)[0][:12] != first_expected[0]
    env.unwrapped.restore_state(second_state)
    assert run_steps(env, 2, 12) == second_expected
    env.reset(seed=2)
    env.unwrapped.restore_state(first_state)
    assert run_steps(env, 1, 12) == first_expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"action_type": "feedback"},
        {"action_type": "tensions", "settings": {"continuum.sim.plant": "rod", "continuum.sim.tendon_friction": 0.1}},
        {"settings": SENSOR},
        {"rig": "sim-lab"},
        *(pytest.param({"rig": rig}, marks=pytest.mark.slow) for rig in ("sim-three-segment", "sim-macro-micro")),
    ],
    ids=str,
)
def test_restored_state_continues_identically(make_env, options):
    check_branches(make_env(control_rate_hz=100, **options))


def test_restoring_undoes_a_fault(make_env):
    env = make_env(control_rate_hz=50)
    env.reset(seed=0)
    state = env.unwrapped.save_state()
    expected = run_steps(env, 0, 10)
    env.unwrapped.lab.driver("continuum").fail("unplugged")
    assert env.step([0, 0])[2]
    env.unwrapped.restore_state(state)
    assert run_steps(env, 0, 10) == expected
    with pytest.raises(InputError, match="this environment's save_state"):
        make_env().unwrapped.restore_state(state)


def make_driver_env(make_env, path, offsets):
    path.write_text(DRIVER_SOURCE.format(offsets=offsets))
    path.with_suffix(".toml").write_text(f'format = 1\n[continuum]\ndriver = "{path.name}:Driver"\n')
    return make_env(rig=path.with_suffix(".toml"), control_rate_hz=1000 / 7, action_type="feedback")


def test_own_driver_is_saved_without_code_of_its_own(make_env, tmp_path):
    check_branches(make_driver_env(make_env, tmp_path / "counter.py", "itertools.count()"))


@pytest.mark.slow
def test_driver_with_unreadable_state_runs_but_cannot_be_saved(make_env, tmp_path):
    env = make_driver_env(make_env, tmp_path / "cycle.py", "itertools.cycle([0, 1, 1])")
    env.reset(seed=0)
    expected = run_steps(env, 0, 5)
    env.reset(seed=0)
    assert run_steps(env, 0, 5) == expected
    with pytest.raises(InputError, match=r"itertools\.cycle.*save_state\(\)"):
        env.unwrapped.save_state()


@pytest.mark.slow
def test_plugin_in_another_process_runs_but_cannot_be_saved(make_env):
    plugin = {"file": str(Path(__file__).parents[3] / "examples/controller.py"), "rate_hz": 500}
    env = make_env(settings={"continuum.plugin": plugin}, control_rate_hz=100)
    env.reset(seed=0)
    run_steps(env, 0, 5)
    assert env.unwrapped.lab.client().status().loops["continuum"].detail["controller"] == "plugin"
    with pytest.raises(InputError, match="plug-in with rate_hz"):
        env.unwrapped.save_state()


@pytest.mark.slow
def test_mujoco_state_is_restored_in_place():
    import mujoco

    model = mujoco.MjModel.from_xml_string(
        "<mujoco><worldbody><body><joint/><geom size='1' pos='0 0 1'/></body></worldbody></mujoco>"
    )
    data = mujoco.MjData(model)
    data.qvel[0] = 1.0
    positions = data.qpos
    snapshot = Snapshot([model, data, positions], [])
    mujoco.mj_step(model, data, 10)
    expected = (positions[0], data.time)
    snapshot.restore()
    mujoco.mj_step(model, data, 10)
    assert (positions[0], data.time) == expected and expected[0] > 0


class Slotted:
    __slots__ = ("total",)


class Mixer:
    """Keeps state in every kind of object that a driver might use."""

    def __init__(self):
        self.values = np.zeros((3, 3), order="F")
        self.row = self.values[1]
        self.queue = collections.deque([np.ones(1)], maxlen=3)
        self.seen = {"values": set()}
        self.counter = itertools.count(0, 3)
        self.generators = (random.Random(0), np.random.RandomState(0), np.random.default_rng(0))
        self.slotted = Slotted()
        self.slotted.total = 0
        call_count = 0

        def count_call():
            nonlocal call_count
            call_count += 1
            return call_count

        self.count_call = count_call

    def mix(self, value):
        self.row += value
        self.queue[0] += value
        self.queue.append(np.full(1, float(value)))
        self.seen["values"].add(value)
        self.slotted.total += value
        setattr(self, f"last_{value}", value)
        noise = [generator.random() for generator in self.generators]
        totals = self.values.sum(), sum(self.queue).item(), len(self.seen["values"]), self.slotted.total
        return noise, totals, next(self.counter), self.count_call(), sorted(vars(self))


@settings(max_examples=10)
@given(*[st.lists(st.integers(0, 5), max_size=5)] * 3)
def test_restored_objects_behave_like_untouched_ones(before, between, after):
    mixer = Mixer()
    untouched = Mixer()
    assert list(map(mixer.mix, before)) == list(map(untouched.mix, before))
    snapshot = Snapshot([mixer], [])
    list(map(mixer.mix, between))
    snapshot.restore()
    assert list(map(mixer.mix, after)) == list(map(untouched.mix, after))
