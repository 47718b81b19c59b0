"""The server's side of one open page: its heartbeats, its samples and the dispatch of its actions."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from ...daemon.api.client import Client
from ...daemon.api.errors import SteadyhandError
from ...daemon.api.messages import HALTING_VERBS, Status
from ..stop_route import format_stop_command
from .actions import (
    Action,
    Command,
    HandAction,
    HeartbeatAction,
    MotionAction,
    OperateAction,
    PlayFileAction,
    SelectPointAction,
)
from .controls import RobotControls
from .feed import PageFeed
from .lease import PAGE_TIMEOUT_S, PageLease

_HEARTBEAT_INTERVAL_S = 0.05
_STATUS_TIMEOUT_S = 0.6
_SAMPLE_INTERVAL_S = 0.08
_IMAGE_INTERVAL_S = 0.17
_decode_action = msgspec.json.Decoder(Action).decode
_encode_message = msgspec.json.Encoder(enc_hook=lambda value: value.tolist()).encode


def _describe_command(command: Command) -> str:
    match command:
        case OperateAction(verb):
            return verb
        case MotionAction(_, label):
            return label
    return f"Play {command.name}"


class PageSession:
    """`Client` blocks, so the feed, each robot's commands and each halting verb run on separate threads."""

    def __init__(self, socket: web.WebSocketResponse, endpoint: str | None, feed_type: type[PageFeed]) -> None:
        self.socket = socket
        self.page_id = secrets.token_hex(3)
        self.uploads: dict[str, bytes] = {}
        """For each robot, the file that the next `PlayFileAction` plays."""
        self._endpoint = endpoint
        self._client_name = f"dashboard page {self.page_id}"
        self._feed = feed_type(Client(endpoint, timeout_s=_STATUS_TIMEOUT_S), Client(endpoint))
        self._feed_executor = ThreadPoolExecutor(2)
        self._selection_executor = ThreadPoolExecutor(1)
        self._lease = PageLease(endpoint, self._client_name, time.monotonic())
        self._halt_executors = {verb: ThreadPoolExecutor(1) for verb in HALTING_VERBS}
        self._tasks: set[asyncio.Task[None]] = set()
        self._sample_acknowledged = asyncio.Event()

    async def serve(self) -> None:
        stop_command = format_stop_command(self._endpoint)
        session = {"page_id": self.page_id, "client_name": self._client_name, "stop_command": stop_command}
        try:
            await self._send_message({"session": session})
            for sender in (self._send_heartbeats, self._send_samples, self._send_images):
                self._spawn_task(sender())
            async for message in self.socket:
                if message.data == "ack":
                    self._sample_acknowledged.set()
                elif message.type == WSMsgType.TEXT:
                    self._dispatch_action(message.data)
        finally:
            self._lease.end()
            for task in self._tasks:
                task.cancel()
            await asyncio.shield(asyncio.to_thread(self._close))

    def _close(self) -> None:
        for executor in (*self._halt_executors.values(), self._selection_executor, self._feed_executor):
            executor.shutdown()  # a stop that arrived just before the page closed is still sent
        self._feed.close()

    def _dispatch_action(self, text: str) -> None:
        try:
            action = _decode_action(text)
        except msgspec.DecodeError as error:
            return self._report_error(f"bad request: {error}")
        age_s = time.monotonic() - action.stamp_s
        is_fresh = 0 <= age_s < PAGE_TIMEOUT_S
        if is_fresh and not self._lease.extend_deadline(action.stamp_s):
            self._lease = PageLease(self._endpoint, self._client_name, action.stamp_s)
        match action:
            case HeartbeatAction():
                pass
            case HandAction():
                # A late one is ignored: the lease has expired, which opens the clutch.
                if is_fresh and (controls := self._open_controls(action.robot)):
                    self._spawn_task(self._report_result(controls.submit_hand(action)))
            case SelectPointAction():  # it moves nothing, and names its frame, so it may be late
                self._spawn_task(self._report_result(self._selection_executor.submit(self._select_point, action)))
            case OperateAction("stop" | "pause"):  # these only brake, so they are obeyed however late they arrive
                self._submit_halt(action)
            case _ if not is_fresh:
                self._report_error(
                    f'"{_describe_command(action)}" was dropped: it reached the server {age_s:.1f} s late'
                )
            case OperateAction("disable"):
                self._submit_halt(action)
            case _ if action.robot:
                self._submit_command(action.robot, action)
            case _:
                self._report_error("bad request: enable and resume need a robot")
        return None

    def _open_controls(self, robot_name: str) -> RobotControls | None:
        return self._lease.open_controls(robot_name, self._feed.get_group_name(robot_name))

    def _submit_command(self, robot_name: str, command: Command) -> None:
        file_data = self.uploads.pop(robot_name, b"") if isinstance(command, PlayFileAction) else b""
        if controls := self._open_controls(robot_name):
            self._spawn_task(self._report_result(controls.submit_command(command, file_data)))
        else:
            self._report_error(f'"{_describe_command(command)}" was dropped: the page\'s lease has expired')

    def _submit_halt(self, action: OperateAction) -> None:
        for name, controls in self._lease.controls.items():
            if not action.robot or self._feed.get_group_name(action.robot) == self._feed.get_group_name(name):
                controls.cancel_commands(f'"{action.verb}" came after it')
        self._spawn_task(self._report_result(self._halt_executors[action.verb].submit(self._halt_robots, action)))

    def _halt_robots(self, action: OperateAction) -> None:
        with Client(self._endpoint, name=self._client_name) as client:
            getattr(client.robot(action.robot) if action.robot else client, action.verb)()

    def _select_point(self, action: SelectPointAction) -> None:
        with Client(self._endpoint, name=self._client_name) as client:
            client.select_point(*self._feed.locate_click(action.frame_stamp_s, action.x, action.y))

    async def _report_result(self, result: Future[Any]) -> None:
        try:
            notes = await asyncio.shield(asyncio.wrap_future(result))
        except SteadyhandError as error:
            self._report_error(str(error))
        else:
            if notes is not None:
                await self._send_message({"notes": notes})

    def _report_error(self, message: str) -> None:
        self._spawn_task(self._send_message({"error": message}))

    async def _send_heartbeats(self) -> None:
        """`is_lease_valid` tells the page when only its own messages are lost."""
        while True:
            await self._send_message({"heartbeat_s": time.monotonic(), "is_lease_valid": self._lease.is_valid})
            await asyncio.sleep(_HEARTBEAT_INTERVAL_S)

    async def _send_samples(self) -> None:
        """One at a time, so that a slow page skips samples and never works through old ones."""
        while True:
            sample = await asyncio.wrap_future(self._feed_executor.submit(self._feed.read_sample))
            for name, controls in self._lease.controls.items():
                if not self._is_play_origin_valid(sample.get("status"), name):
                    controls.clear_play_origin()
            self._sample_acknowledged.clear()
            await self._send_message(sample)
            await self._sample_acknowledged.wait()
            await asyncio.sleep(_SAMPLE_INTERVAL_S)  # idle time for a slow page, in which it answers heartbeats

    def _is_play_origin_valid(self, status: Status | None, robot_name: str) -> bool:
        """False if the daemon may have restarted, or another client is moving the robot."""
        robot = status.robots.get(robot_name) if status else None
        return robot is not None and robot.owner in (None, self._client_name)

    async def _send_images(self) -> None:
        """Separate from the samples, so that a camera that sends no frames cannot delay its own fault report."""
        while True:
            await self._sample_acknowledged.wait()
            if image := await asyncio.wrap_future(self._feed_executor.submit(self._feed.read_camera_image)):
                await self._send_message(image)
            await asyncio.sleep(_IMAGE_INTERVAL_S)

    async def _send_message(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(ConnectionError):
            await self.socket.send_str(_encode_message(message).decode())

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
