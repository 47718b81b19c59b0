"""An rclpy node that shares no code with the bridge. It runs under ROS's Python.

Each argument is "TOPIC=PACKAGE/TYPE", to which it subscribes, and it prints each message as a line of JSON. Each input
line is JSON [topic, type, fields, rate in Hz]: it publishes that once a subscriber is matched, repeatedly unless the
rate is 0.
"""

import importlib
import json
import os
import sys
import threading
import time
from typing import Any

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile


def load_type(name: str) -> Any:
    package, _, class_name = name.partition("/")
    return getattr(importlib.import_module(f"{package}.msg"), class_name)


def convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "get_fields_and_field_types"):
        return {name: getattr(value, name) for name in value.get_fields_and_field_types()}
    return list(value)


def subscribe(node: Any, topic: str, type_name: str) -> None:
    def print_message(message: Any) -> None:
        print(json.dumps([topic, time.time_ns(), message], default=convert_to_builtin), flush=True)

    is_latched = topic.endswith(("operating_state", "tf_static"))
    durability = DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
    node.create_subscription(load_type(type_name), topic, print_message, QoSProfile(depth=5000, durability=durability))


def publish(publisher: Any, message: Any, rate_hz: float) -> None:
    while not publisher.get_subscription_count():
        time.sleep(0.01)
    time.sleep(0.1)  # the subscriber matches the publisher separately
    publisher.publish(message)
    while rate_hz:
        time.sleep(1 / rate_hz)
        publisher.publish(message)


def publish_input_lines(node: Any) -> None:
    publishers = {}
    for line in sys.stdin:
        topic, type_name, fields, rate_hz = json.loads(line)
        message = load_type(type_name)()
        for path, value in fields.items():
            *parents, name = path.split(".")
            target = message
            for parent in parents:
                target = getattr(target, parent)
            setattr(target, name, value)
        if topic not in publishers:
            publishers[topic] = node.create_publisher(type(message), topic, 10)
        threading.Thread(target=publish, args=(publishers[topic], message, rate_hz), daemon=True).start()
    for publisher in publishers.values():
        node.destroy_publisher(publisher)
    time.sleep(60 * bool(publishers))  # the node outlives its publishers, until it is killed
    os._exit(0)


if __name__ == "__main__":
    rclpy.init()
    peer_node = rclpy.create_node(f"peer_{os.getpid()}", start_parameter_services=False)
    for argument in sys.argv[1:]:
        subscribe(peer_node, *argument.split("="))
    threading.Thread(target=publish_input_lines, args=(peer_node,), daemon=True).start()
    rclpy.spin(peer_node)
