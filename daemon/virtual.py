"""A whole lab in one process, on the virtual clock: the same runners, steps and supervisor, faster than real time."""

import heapq
import itertools
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from ..configs.errors import InputError
from ..configs.rig import Rig
from ..hal.clock import VirtualClock
from ..hal.driver import Driver
from .api.client import Client
from .api.messages import Reply, Request
from .api.transport import decode_reply, encode_request
from .loop.environment import RunnerEnvironment
from .loop.runner import LoopRunner
from .supervisor.request_dispatcher import RequestDispatcher
from .supervisor.ring_registry import make_rings
from .supervisor.server import dispatch
from .supervisor.supervisor import POLL_PERIOD_NS, Supervisor


class VirtualLab:
    """Time passes only inside a client's call, or in `run`. The same rig, seed and calls give the same records."""

    def __init__(self, rig: Rig, seed: int = 0) -> None:
        if real_device_names := [name for name, device in rig.get_devices().items() if not device.is_simulated]:
            raise InputError(f"the virtual clock needs simulated devices: add --set {real_device_names[0]}.driver=sim")
        self.clock = VirtualClock()
        self.rings = make_rings(rig)
        self.seed = seed
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="steadyhand-")
        self.upload_directory = Path(self._temporary_directory.name)
        self.runners: dict[str, LoopRunner] = {}
        self.poll_callbacks: list[Callable[[], None]] = []
        """Called every 10 ms or sooner, as a recorder needs."""
        self.poll_period_ns = POLL_PERIOD_NS
        """A loop's event always causes a poll. A longer period delays only the supervisor's own timed work."""
        self._deadline_heap: list[tuple[int, int, LoopRunner]] = []
        self._exit_statuses: dict[str, str] = {}
        self._poll_due_ns = self.clock.now_ns()
        self.supervisor = Supervisor(rig, self.rings, self.clock, self)
        try:
            self.supervisor.start_loops()
        except BaseException:
            self.close()
            raise
        self.dispatcher = RequestDispatcher(self.supervisor)
        self.run(0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for runner in self.runners.values():
            runner.device.close()
            runner.step.close()
        self._temporary_directory.cleanup()

    def client(self, name: str | None = None) -> Client:
        """Without a `name`, status calls it "client 1", "client 2" and so on."""
        return Client(_VirtualTransport(self, name))

    def driver(self, name: str) -> Driver:
        """Return the driver of the loop or device called `name`."""
        if name in self.runners:
            return self.runners[name].device.driver
        return self.runners[self.supervisor.rig.get_devices()[name].loop_name].device.driver.wrapped_driver

    def run(self, duration_s: float) -> None:
        end_ns = self.clock.now_ns() + round(duration_s * 1e9)
        while self.run_until_poll(end_ns):
            pass

    def run_until_poll(self, end_ns: int = 2**62) -> bool:
        """Tick the loops until the supervisor's next poll, and run that. Return False if `end_ns` came first."""
        deadline_heap = self._deadline_heap
        sleep_until = self.clock.sleep_until
        while deadline_heap:
            deadline_ns, priority, runner = deadline_heap[0]
            if deadline_ns > self._poll_due_ns or deadline_ns > end_ns:
                break
            runner.tick(sleep_until(deadline_ns))
            heapq.heapreplace(deadline_heap, (runner.deadline_ns, priority, runner))
        if self._poll_due_ns > end_ns:
            sleep_until(end_ns)
            return False
        self._poll_due_ns = sleep_until(self._poll_due_ns) + self.poll_period_ns
        self.supervisor.poll()
        self.dispatcher.poll()
        for callback in self.poll_callbacks:
            callback()
        return True

    def stall_loop(self, loop_name: str, duration_s: float) -> None:
        """Delay a loop's next tick, as an overrun or a stopped process would."""
        until_ns = self.clock.now_ns() + round(duration_s * 1e9)
        self._deadline_heap[:] = sorted(
            (max(deadline_ns, until_ns) if runner.name == loop_name else deadline_ns, priority, runner)
            for deadline_ns, priority, runner in self._deadline_heap
        )

    def kill_loop(self, loop_name: str) -> None:
        """End a loop as SIGKILL would, which also discards its simulated plant."""
        self._deadline_heap[:] = sorted(entry for entry in self._deadline_heap if entry[2].name != loop_name)
        self._exit_statuses[loop_name] = "was killed"

    # The methods of `LoopLauncher`.

    def start_loop(self, name: str, rig: Rig) -> None:
        self.kill_loop(name)
        environment = RunnerEnvironment(self.clock, self._wake_supervisor, run_synchronously, lambda: 0)
        self.runners[name] = runner = LoopRunner(rig, name, self.rings, self.seed, environment)
        runner.open(None, dict)
        priority = list(rig.get_loops()).index(name)  # for equal deadlines
        heapq.heappush(self._deadline_heap, (runner.deadline_ns, priority, runner))
        del self._exit_statuses[name]

    def get_exit_status(self, name: str) -> str | None:
        return self._exit_statuses.get(name)

    def submit_job(self, job: Callable[..., Any], data: bytes, *arguments: Any) -> Future[Any]:
        return run_synchronously(lambda: job(data, *arguments))

    def _wake_supervisor(self) -> None:
        self._poll_due_ns = self.clock.now_ns()


class _VirtualTransport:
    def __init__(self, lab: VirtualLab, name: str | None) -> None:
        self._lab = lab
        self._client = lab.supervisor.connect_client()
        self.sleep = lab.run
        self._client.name = name or ""
        self._request_ids = itertools.count(1)

    def call(self, request: Request, attachment: bytes = b"") -> Reply:
        request.id = next(self._request_ids)
        replies: list[bytes] = []
        dispatch.dispatch_message(
            self._lab.dispatcher, self._client, encode_request(request), attachment, replies.append
        )
        while not replies:
            self._lab.run_until_poll()
        return decode_reply(replies[0])

    def close(self) -> None:
        self._lab.supervisor.disconnect_client(self._client)


def run_synchronously(job: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
    return future
