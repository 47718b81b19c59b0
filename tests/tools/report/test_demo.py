import functools
import json
import re
import signal
import urllib.request

import pytest
import waiting

from steadyhand import Client
from steadyhand.tools import launch

pytestmark = pytest.mark.processes
RIG_ARGUMENTS = "sim-continuum", "--set=daemon.watchdog_s=2", "--set=continuum.rate_hz=500"


wait_until = functools.partial(waiting.wait_until, timeout_s=240)


@pytest.mark.slow
def test_demo_releases_control_on_stop_and_writes_report_on_sigint(tmp_path, monkeypatch):
    for name, value in (("BROWSER", "true"), ("TMPDIR", str(tmp_path))):
        monkeypatch.setenv(name, value)
    log_path = tmp_path / "log"
    output_directory = tmp_path / "out"
    arguments = "demo", *RIG_ARGUMENTS, "--dashboard", "--duration=600", f"--output={output_directory}", "--json"
    with log_path.open("wb") as output, launch.run_command(*arguments, output=output) as demo:

        def search_log(pattern):
            assert demo.poll() is None, log_path.read_text()
            return re.search(pattern, log_path.read_text())

        address = wait_until(lambda: search_log(r"Dashboard: (http://127.0.0.1:\d+/)#\S+\n"))[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=60) as reply:
            assert b"Stop" in reply.read()
        with Client(f"ipc://{next(tmp_path.glob('steadyhand-*/command'))}", timeout_s=20) as lab:
            wait_until(lambda: search_log("Running") and lab.status().recording.get("file"))
            lab.stop()
            wait_until(lambda: search_log("ended early(.|\n)*The lab is yours"))
            lab.resume()
            assert lab.continuum.move_jp([0.0, 0.1]).wait(60)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(240) == 0, log_path.read_text()
    document = json.loads(log_path.read_text()[log_path.read_text().index("{") :])
    assert (document["continuum"], document["report"]) == (None, str(output_directory / "report.html"))
    histograms = (output_directory / "report-figures/timing.svg").read_text()
    assert "Lateness" in histograms
    assert "mathdefault" not in histograms
    assert "cut short" not in (output_directory / "report.html").read_text()
    assert not list(tmp_path.glob("steadyhand-*"))
