"""A client that follows docs/protocol.md and imports nothing of Steadyhand's: a pattern for another language.

python examples/plain_zmq.py ipc://$XDG_RUNTIME_DIR/steadyhand/command
"""

import itertools
import sys

import zmq
from msgspec import msgpack

endpoint = sys.argv[1]
ids = itertools.count(1)


def send_request(op, **fields):
    request_id = next(ids)
    commands.send(msgpack.encode({"op": op, "id": request_id, **fields}))
    pinged = False
    while True:
        if not commands.poll(2000):
            if pinged:
                sys.exit(f"No daemon answers at {endpoint}")  # and the request is never sent again
            commands.send(msgpack.encode({"op": "ping", "id": next(ids)}))  # `enable` may just be slow
            pinged = True
            continue
        reply = msgpack.decode(commands.recv())
        pinged = False
        if reply.get("id", 0) in (request_id, 0):
            if "error" in reply:
                sys.exit(f"{op} was refused: {reply['error']}")
            return reply.get("result")


with zmq.Context() as context, context.socket(zmq.DEALER) as commands, context.socket(zmq.SUB) as status:
    commands.linger = 0
    commands.connect(endpoint)

    send_request("ping")
    send_request("operate", verb="enable", robot="continuum")
    goal = send_request("move", robot="continuum", space="jp", goal=[0.5, 0.35])["goal"]
    while not send_request("wait", goal=goal, timeout_s=1.0):  # closing the socket now would stop the robot
        pass
    print("q1 {:.2f}, q2 {:.2f} rad".format(*send_request("query", robot="continuum", what="measured_js")["position"]))

    status.subscribe("status")
    status.connect(f"{endpoint}.status")
    if status.poll(5000):
        _, message, _ = status.recv_multipart()
        print("continuum is", msgpack.decode(message)["robots"]["continuum"]["state"])
    send_request("operate", verb="disable", robot="continuum")
