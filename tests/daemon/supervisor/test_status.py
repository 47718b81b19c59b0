"""Status shows the loops' latest records, however often it is requested."""

import numpy as np
import pytest


@pytest.mark.parametrize("poll_period_s", [0.01, 1.0])
def test_status_details_match_the_latest_record(make_virtual_lab, poll_period_s):
    lab = make_virtual_lab("sim-lab")
    client = lab.client()
    client.enable()
    client.tissue.move_jr([0.1, 0, 0, 0, 0, 0])
    lab.poll_period_ns = round(poll_period_s * 1e9)
    angles_rad = []
    for interval_s in np.random.default_rng(0).uniform(0.005, 0.03, 20):
        client.sleep(interval_s)
        status = client.status()
        record = client.newest("tissue")
        assert status == lab.supervisor.get_status()
        assert status.loops["tissue"].detail["joints_rad"] == record["reading"]["position_rad"].tolist()
        assert status.loops["tissue"].detail["tip_m"] == record["poses"]["measured_m"].tolist()
        assert status.loops["stylus"].detail["position_m"] == client.newest("stylus")["reading"]["position_m"].tolist()
        assert 0 <= lab.rings["tissue"].head[0] - status.loops["tissue"].ticks <= 25  # 0.1 s
        angles_rad.append(record["reading"]["position_rad"][0])
    assert len(set(angles_rad)) > 5
