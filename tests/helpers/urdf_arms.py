from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from steadyhand.configs.rig import BUILT_IN_RIGS

UR5E = BUILT_IN_RIGS["sim-lab"].parent / "arms" / "ur5e.urdf"
PANDA = UR5E.with_name("panda.urdf")


def rotate_link_frames(text, seed):
    """Returns the same robot with each link's frame rotated at random, so that its axes are arbitrary."""
    robot = ElementTree.fromstring(text)
    generator = np.random.default_rng(seed)
    rotations = {}
    for joint in robot.findall("joint"):
        parent = rotations.get(joint.find("parent").get("link"), Rotation.identity())
        child = Rotation.identity()
        if joint.get("type") == "revolute":
            child = rotations[joint.find("child").get("link")] = Rotation.random(rng=generator)
            joint.find("axis").set("xyz", _format_vector(child.inv().apply(_parse_vector(joint.find("axis"), "xyz"))))
        origin = joint.find("origin")
        rotation = parent.inv() * Rotation.from_euler("xyz", _parse_vector(origin, "rpy")) * child
        origin.set("xyz", _format_vector(parent.inv().apply(_parse_vector(origin, "xyz"))))
        origin.set("rpy", _format_vector(rotation.as_euler("xyz", suppress_warnings=True)))
    return ElementTree.tostring(robot, encoding="unicode")


def _parse_vector(element, attribute):
    return np.array(element.get(attribute).split(), float)


def _format_vector(vector):
    return " ".join(map(str, vector.tolist()))
