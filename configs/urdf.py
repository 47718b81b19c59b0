"""Reads an arm's kinematics, joint limits and collision primitives from a URDF file. No mesh is opened."""

import dataclasses
import functools
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation
from urdf_parser_py.urdf import Joint, Robot
from urdf_parser_py.xml_reflection import ParseError

from .arm_geometry import compute_arm_length_m, find_singular_angles
from .arm_model import ArmModel
from .errors import InputError
from .files import read_file_with_limit
from .link_capsules import UrdfPart, build_link_capsules

_LIMIT_BYTES = 2**24
_REVOLUTE_TYPES = ("revolute", "continuous")
_JOINT_ATTRIBUTES = {
    "origin": ("xyz", "rpy"),
    "axis": ("xyz",),
    "parent": ("link",),
    "child": ("link",),
    "limit": ("lower", "upper", "velocity"),
    "mimic": ("joint",),
}
_GRIPPER_PATTERN = re.compile("gripper|finger|jaw", re.IGNORECASE)
_ARM_LENGTH_RANGE_M = (0.05, 10.0)
_Z_AXIS = (0.0, 0.0, 1.0)


def load_urdf(path: Path, flange: str | None = None, link_radius_m: float | None = None) -> ArmModel:
    """Return the chain from the root link to the link `flange`. Raises `InputError`, naming `path` and the cause."""
    data = read_file_with_limit(path, _LIMIT_BYTES)
    try:
        return _parse_arm(data, flange, link_radius_m)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


@functools.lru_cache(maxsize=8)
def _parse_arm(data: bytes, flange: str | None, link_radius_m: float | None) -> ArmModel:
    document = _parse_document(data)
    robot = _parse_robot(document)
    root = _check_tree(robot)
    if flange is None:
        flange = _find_flange(robot, root)
    elif flange not in robot.link_map:
        raise ValueError(f"flange = {flange!r} is none of its links: {', '.join(robot.link_map):.500}")
    joints = [robot.joint_map[name] for name in robot.get_chain(root, flange, links=False)]
    for joint in joints:
        if joint.type != "fixed" and (joint.mimic or joint.type not in _REVOLUTE_TYPES):
            raise ValueError(
                f"joint {joint.name!r} is {'a mimic joint' if joint.mimic else joint.type}, "
                "but an arm's joints must be revolute, continuous or fixed"
            )
    if (joint_count := sum(joint.type != "fixed" for joint in joints)) not in (6, 7):
        raise ValueError(
            f"an arm has 6 or 7 joints, but there are {joint_count} from {root!r} to {flange!r}; "
            "if the arm ends at another link, name that as `flange`"
        )
    model = _build_model(joints)
    if not _ARM_LENGTH_RANGE_M[0] < (length_m := compute_arm_length_m(model)) < _ARM_LENGTH_RANGE_M[1]:
        raise ValueError(f"the arm is {length_m:.4g} m long; a URDF's lengths must be in metres")
    capsules = build_link_capsules(model, _list_parts(document, robot, root, joints), link_radius_m)
    return dataclasses.replace(model, singular_rad=find_singular_angles(model), capsules=capsules)


def _parse_document(data: bytes) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from None
    for element in document.iter():
        is_kinematic = element.tag in ("link", "joint", *_JOINT_ATTRIBUTES)
        if "xacro}" in element.tag or (is_kinematic and any("$" in value for value in element.attrib.values())):
            raise ValueError("this is a xacro file; expand it first, as in `xacro arm.urdf.xacro > arm.urdf`")
        element.tag = element.tag.rpartition("}")[2]
    if document.tag != "robot":
        raise ValueError(f"not a URDF: its root element is <{document.tag}>, not <robot>")
    return document


def _parse_robot(document: ElementTree.Element) -> Robot:
    """Parse the kinematic elements only, as ROS's parser rejects or warns about many vendors' extensions."""
    kinematics = ElementTree.Element("robot", name="arm")
    for link in document.findall("link"):
        _copy_element(kinematics, link, ("name",))
    for joint in document.findall("joint"):
        joint_copy = _copy_element(kinematics, joint, ("name", "type"))
        for tag, attributes in _JOINT_ATTRIBUTES.items():
            for element in joint.findall(tag):
                _copy_element(joint_copy, element, attributes)
    for limit in kinematics.iter("limit"):
        limit.attrib = {"effort": "0", "velocity": "0"} | limit.attrib
    try:
        return Robot.from_xml_string(ElementTree.tostring(kinematics))
    except ParseError as error:
        raise ValueError(f"not a valid URDF at {error.path}: {error.e}") from None


def _copy_element(
    parent: ElementTree.Element, element: ElementTree.Element, attributes: tuple[str, ...]
) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, element.tag, {key: value for key, value in element.items() if key in attributes}
    )


def _check_tree(robot: Robot) -> str:
    """Return the root link, after checking that the joints connect all links into one tree."""
    for joint in robot.joints:
        for link in (joint.parent, joint.child):
            if link not in robot.link_map:
                raise ValueError(f"joint {joint.name!r} names the link {link!r}, which is not defined")
        if robot.joint_map[joint.name] is not joint:
            raise ValueError(f"two joints are named {joint.name!r}")
        if robot.parent_map[joint.child][0] != joint.name:
            raise ValueError(f"link {joint.child!r} is the child of two joints")
    roots = [link for link in robot.link_map if link not in robot.parent_map]
    if len(roots) != 1:
        raise ValueError(f"it must have one root link, not {len(roots)}: {', '.join(roots):.200}")
    if len(_list_joints_below(robot, roots[0])) < len(robot.joints):
        raise ValueError("its joints form a loop")
    return roots[0]


def _list_child_joints(robot: Robot, link: str) -> list[Joint]:
    return [robot.joint_map[name] for name, _ in robot.child_map.get(link, ())]


def _list_joints_below(robot: Robot, link: str) -> list[Joint]:
    joints = _list_child_joints(robot, link)
    for joint in joints:  # breadth first: the list grows while it is iterated
        joints += _list_child_joints(robot, joint.child)
    return joints


def _find_flange(robot: Robot, root: str) -> str:
    """Return the link `tool0`. Without one, return the outermost frame on the axis of the arm's last joint."""
    if len(tool_links := [link for link in robot.link_map if link.endswith("tool0")]) == 1:
        return tool_links[0]
    link = root
    last_joint = None
    while True:  # as far as a fork, a gripper or the last revolute joint
        branches = [
            joint
            for joint in _list_child_joints(robot, link)
            if any(other.type in _REVOLUTE_TYPES for other in (joint, *_list_joints_below(robot, joint.child)))
        ]
        if len(branches) != 1 or (last_joint and _GRIPPER_PATTERN.search(branches[0].name)):
            break
        link = branches[0].child
        if branches[0].type != "fixed":
            last_joint = branches[0]
    if last_joint is None:
        return link
    axis = _get_axis_rotation(last_joint).apply(_Z_AXIS)
    distances_m = {
        joint.child: np.linalg.norm(offset_m)
        for joint in _list_child_joints(robot, last_joint.child)
        if joint.type == "fixed" and np.linalg.norm(np.cross(offset_m := _get_origin(joint).translation, axis)) < 1e-3
    }
    return max(distances_m, key=distances_m.__getitem__, default=last_joint.child)


def _build_model(joints: list[Joint]) -> ArmModel:
    """Merge fixed joints into the links, and rotate each joint's frame so that its axis is z."""
    links = [RigidTransform.identity()]
    limits = []
    for joint in joints:
        links[-1] = links[-1] * _get_origin(joint)
        if joint.type != "fixed":
            axis_transform = RigidTransform.from_rotation(_get_axis_rotation(joint))
            links[-1] = links[-1] * axis_transform
            links.append(axis_transform.inv())
            limits.append(_get_limits(joint))
    lower_rad, upper_rad, speed_rad_s = np.array(limits).T
    return ArmModel(
        link_offsets_m=np.array([link.translation for link in links]),
        link_rotations=np.array([link.rotation.as_quat() for link in links]),
        joint_names=tuple(joint.name for joint in joints if joint.type != "fixed"),
        zero_rad=np.zeros(len(limits)),
        singular_rad=np.full(len(limits), np.nan),
        lower_rad=lower_rad,
        upper_rad=upper_rad,
        speed_rad_s=speed_rad_s,
        acceleration_rad_s2=np.full(len(limits), np.inf),  # a URDF has neither acceleration nor jerk
        jerk_rad_s3=np.full(len(limits), np.inf),
    )


def _list_parts(document: ElementTree.Element, robot: Robot, root: str, joints: list[Joint]) -> list[UrdfPart]:
    """Assign each `<link>` to a link of the chain `joints`. Joints outside the chain count as fixed at zero.

    What branches off before the first joint, such as a table, is no part of the arm.
    """
    elements = {element.get("name"): element for element in document.findall("link")}
    parts = {root: UrdfPart(elements[root], 0, RigidTransform.identity())}
    for joint in _list_joints_below(robot, root):
        is_in_chain = any(joint is other for other in joints)
        if (parent := parts.get(joint.parent)) is None or not (is_in_chain or parent.link_index):
            continue
        element = elements[joint.child]
        if is_in_chain and joint.type != "fixed":
            link_from_part = RigidTransform.from_rotation(_get_axis_rotation(joint).inv())
            parts[joint.child] = UrdfPart(element, parent.link_index + 1, link_from_part)
        else:
            parts[joint.child] = UrdfPart(element, parent.link_index, parent.link_from_part * _get_origin(joint))
    return list(parts.values())


def _get_origin(joint: Joint) -> RigidTransform:
    if joint.origin is None:
        return RigidTransform.identity()
    if not np.isfinite([joint.origin.xyz, joint.origin.rpy]).all():
        raise ValueError(f"the origin of joint {joint.name!r} is not finite")
    return RigidTransform.from_components(joint.origin.xyz, Rotation.from_euler("xyz", joint.origin.rpy))


def _get_axis_rotation(joint: Joint) -> Rotation:
    """Return a rotation from z to the joint's axis."""
    axis = joint.axis or (1.0, 0.0, 0.0)
    if not 1e-9 < math.hypot(*axis) < 1e9:
        raise ValueError(f"the axis of joint {joint.name!r} must be a unit vector, not {axis}")
    return Rotation.align_vectors(np.divide(axis, math.hypot(*axis)), _Z_AXIS)[0]


def _get_limits(joint: Joint) -> tuple[float, float, float]:
    """Return the lower limit, the upper limit and the speed limit. CAD exporters write 0 for an unknown speed."""
    limit = joint.limit
    speed_rad_s = (limit and limit.velocity) or math.inf
    if not speed_rad_s > 0:
        raise ValueError(f"the velocity limit of joint {joint.name!r} must be positive, not {speed_rad_s:g}")
    if joint.type == "continuous":
        return -math.inf, math.inf, speed_rad_s
    if not (limit and limit.lower < limit.upper):
        raise ValueError(f'revolute joint {joint.name!r} needs a <limit> with lower below upper, or type="continuous"')
    return limit.lower, limit.upper, speed_rad_s
