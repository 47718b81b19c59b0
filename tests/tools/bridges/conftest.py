import contextlib

import pytest

from steadyhand import Client
from steadyhand.tools import launch
from steadyhand.tools.bench import bridge_peers

# A continuum robot with a rotated base and a name that neither protocol can carry as it is, an arm and a sensor.
RIG = """
format = 1
[daemon]
watchdog_s = 10
[recording]
enabled = false
[arm]
[left-catheter]
kind = "continuum"
rate_hz = 500
base_position_m = [0.2, -0.5, 0.1]
base_rpy_rad = [0.0, 0.0, 1.0]
[wrist]
kind = "sensor"
measures = ["force"]
sim = { force_n = [1, -2, 3], force_noise_n = 0 }
"""


@pytest.fixture(scope="module")
def bridged_daemon(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "bridged.toml"
    path.write_text(RIG)
    with launch.run_daemon(path) as daemon:
        yield daemon


@pytest.fixture
def lab(bridged_daemon):
    """A client, with every robot ENABLED and unowned."""
    with Client(bridged_daemon.endpoint, timeout_s=20) as client:
        client.stop()
        if client.status().state == "PAUSED":
            for name, robot in client.status().robots.items():
                if robot.state == "PAUSED":
                    client[name].resume()
        client.enable()
        yield client


@pytest.fixture(scope="session")
def igtl_peer_path(tmp_path_factory):
    try:
        return bridge_peers.build_igtl_peer(tmp_path_factory.mktemp("igtl"))
    except bridge_peers.PeerUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def start_peer():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(contextlib.closing(bridge_peers.PeerProcess(*arguments)))
