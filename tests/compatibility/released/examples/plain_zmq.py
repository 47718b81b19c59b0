"""A client that follows docs/protocol.md and imports nothing of Steadyhand's: a pattern for another language.

python examples/plain_zmq.py ipc://$XDG_RUNTIME_DIR/steadyhand/command
"""

import itertools
import sys

import zmq
from msgspec import msgpack

endpoint, ids = sys.argv[1], itertools.count(1)


def ask(op, **fields):
    number = next(ids)
    commands.send(msgpack.encode({"op": op, "id": number, **fields}))
    pinged = False
    while True:
        if not commands.poll(2000):
            if pinged:
                sys.exit(f"No daemon answers at {endpoint}")  # and the request is never sent again
            commands.send(msgpack.encode({"op": "ping", "id": next(ids)}))  # `enable` may just be slow
            pinged = True
            continue
        reply, pinged = msgpack.decode(commands.recv()), False
        if reply.get("id", 0) in (number, 0):
            if "error" in reply:
                sys.exit(f"{op} was refused: {reply['error']}")
            return reply.get("result")


with zmq.Context() as context, context.socket(zmq.DEALER) as commands, context.socket(zmq.SUB) as status:
    commands.linger = 0
    commands.connect(endpoint)

    ask("operate", verb="enable", robot="continuum")
    goal = ask("move", robot="continuum", space="jp", goal=[0.5, 0.35])["goal"]
    while not ask("wait", goal=goal, timeout_s=1.0):  # closing the socket now would stop the robot
        pass
    print("q1 {:.2f}, q2 {:.2f} rad".format(*ask("query", robot="continuum", what="measured_js")["position"]))

    status.subscribe("status")
    status.connect(f"{endpoint}.status")
    if status.poll(5000):
        _, message, _ = status.recv_multipart()
        print("continuum is", msgpack.decode(message)["robots"]["continuum"]["state"])
    ask("operate", verb="disable", robot="continuum")
