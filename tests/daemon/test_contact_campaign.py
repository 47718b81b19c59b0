"""The seeded campaign of failures, with the tool in contact, checked against the true force and motion.

STEADYHAND_CONTACT_FAULTS sets how many failures are injected. `pytest -rP` prints the counts and the peak forces.
"""

import math
import os

import pytest
from campaign.clients import SchedulingLab
from campaign.contact import ContactCampaign

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.kinds.arm.contact_step import ContactStep
from steadyhand.daemon.loop.step import Step

INJECTION_COUNT = int(os.environ.get("STEADYHAND_CONTACT_FAULTS", "25"))
ROUNDS_PER_SEED = 25


def run_campaign(seed, round_count, failure=None):
    with SchedulingLab(load_rig("sim-contact", ["stylus.rate_hz=200"]), seed) as lab:
        campaign = ContactCampaign(lab, seed, has_independent_beat=seed % 2 == 0)
        for _ in range(round_count):
            campaign.run_round(failure)
    print(*(f"count {count} {name}" for name, count in sorted(campaign.counts.items())), sep="\n")
    print(*(f"peak {force_n:.2f} N {name}" for name, force_n in sorted(campaign.peak_forces_n.items())), sep="\n")
    assert not campaign.violations, "\n\n".join(
        "\n".join([f"{invariant}: {detail}, after {injection}", *log])
        for injection, invariant, detail, log in campaign.violations
    )
    return campaign


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(math.ceil(INJECTION_COUNT / ROUNDS_PER_SEED)))
def test_random_failures_in_contact_violate_no_invariant(seed):
    assert run_campaign(seed, ROUNDS_PER_SEED).counts["in contact"] >= ROUNDS_PER_SEED / 2


def test_short_campaign_in_contact_violates_no_invariant():
    assert run_campaign(1000, 1).counts["in contact"]


@pytest.mark.slow
def test_campaign_detects_arm_that_holds_still_after_fault(monkeypatch):
    monkeypatch.setattr(ContactStep, "compute_safe_command", Step.compute_safe_command)
    with pytest.raises(AssertionError, match="contact after withdrawal"):
        run_campaign(1002, 1, "raises")
