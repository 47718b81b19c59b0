"""A test harness for a continuum robot on the virtual clock, which collects the true motion and the loop's records."""

import numpy as np

from steadyhand.tools.experiment.collect import RecordCollector


class ContinuumHarness:
    def __init__(self, make_virtual_lab, *settings, rig="sim-continuum", enable=True):
        self.virtual_lab = make_virtual_lab(rig, *settings)
        self.client = self.virtual_lab.client()
        self.driver = self.virtual_lab.driver("continuum")
        self.robot = self.client.continuum
        self.plant = self.driver.robot.plant
        if enable:
            self.client.enable()
            self.client.sleep(0.5)

    @property
    def status_detail(self):
        return self.client.status().loops["continuum"].detail

    @property
    def fault_cause(self):
        fault = self.client.status().robots["continuum"].fault
        return fault and fault.cause

    def start_trace(self):
        return ContinuumTrace(self.client)


class ContinuumTrace:
    def __init__(self, client):
        self._client = client
        self.records = RecordCollector(client, "continuum", "command", "source", "setpoint_bend", "setpoint_rate")
        self.truth = RecordCollector(client, "truth/continuum", "stamp_ns", "joints")

    def collect_records(self, duration_s):
        for interval_s in np.diff([*np.arange(0, duration_s, 4), duration_s]):
            self._client.sleep(interval_s)
            self.records.collect_records(), self.truth.collect_records()
        return self

    @property
    def bend(self):
        return self.truth["joints"][:, :2] @ [1, 1j]

    @property
    def speed(self):
        return np.abs(np.diff(self.bend)) / np.diff(self.truth["stamp_ns"]) * 1e9

    @property
    def setpoint(self):
        return self.records["setpoint_bend"] @ [1, 1j]

    @property
    def tension_n(self):
        return self.records["command"]["tension_n"][:, :3]
