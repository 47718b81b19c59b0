"""Capsules and their distances, against Pinocchio's reading of a URDF file and coal's distances."""

from xml.etree import ElementTree

import coal
import numpy as np
import pinocchio
import pytest
from helpers.body_gaps import TrueBody
from helpers.urdf_arms import UR5E, rotate_link_frames
from scipy.spatial.transform import Rotation

from steadyhand.configs.arms import ArmConfig
from steadyhand.configs.errors import InputError
from steadyhand.configs.urdf import load_urdf
from steadyhand.models.arm.capsules import compute_segment_distance

SHAPES = ('<sphere radius="{0}"/>', '<cylinder radius="{0}" length="{1}"/>', '<box size="{0} {1} {2}"/>')


def make_coal_capsule(segment_m):
    axis_m = segment_m[1] - segment_m[0]
    rotation = Rotation.align_vectors(axis_m, [0, 0, 1])[0] if axis_m.any() else Rotation.identity()
    return coal.Capsule(0.001, np.linalg.norm(axis_m)), coal.Transform3s(rotation.as_matrix(), segment_m.mean(axis=0))


def test_segment_distance_equals_coals():
    generator = np.random.default_rng(0)
    for case_index in range(400):
        first_m, second_m = generator.normal(0, 0.2, (2, 2, 3))
        if case_index % 4 == 0:  # parallel
            second_m[1] = second_m[0] + generator.normal() * (first_m[1] - first_m[0])
        if case_index % 5 == 0:
            first_m[1] = first_m[0]
        if case_index % 7 == 0:
            second_m[1] = second_m[0]
        capsules = (*make_coal_capsule(first_m), *make_coal_capsule(second_m))
        expected_m = coal.distance(*capsules, coal.DistanceRequest(), coal.DistanceResult()) + 0.002
        segments = (tuple(map(tuple, segment_m.tolist())) for segment_m in (first_m, second_m))
        assert compute_segment_distance(*segments) == pytest.approx(expected_m, abs=1e-7)


def write_urdf(path, link_elements):
    """Write a UR5e with arbitrary joint axes, whose links have the child elements that `link_elements` returns."""
    robot = ElementTree.fromstring(rotate_link_frames(UR5E.read_text(), 1))
    for link in robot.findall("link"):
        link[:] = ElementTree.fromstring(f"<link>{link_elements(link.get('name'))}</link>")
    path.write_text(ElementTree.tostring(robot, encoding="unicode"))
    return path


def list_surface_points_m(shape):
    if isinstance(shape, coal.Box):
        return shape.halfSide * (2 * np.array(list(np.ndindex(2, 2, 2))) - 1)
    rim_m = shape.radius * Rotation.from_rotvec(np.outer(np.arange(8), [0, 0, np.pi / 4])).apply([1, 0, 0])
    height_m = np.array([0, 0, shape.halfLength if isinstance(shape, coal.Cylinder) else 0])
    return np.vstack([rim_m + height_m, rim_m - height_m])


@pytest.mark.parametrize("shape_count", [1, 6])
def test_capsules_enclose_the_primitives_where_pinocchio_puts_them(tmp_path, shape_count):
    generator = np.random.default_rng(shape_count)

    def make_collision():
        shape = generator.choice(SHAPES).format(*generator.uniform(0.02, 0.1, 3))
        xyz, rpy = (" ".join(map(str, generator.normal(0, spread, 3))) for spread in (0.1, 1))
        return f'<collision><origin xyz="{xyz}" rpy="{rpy}"/><geometry>{shape}</geometry></collision>'

    path = write_urdf(tmp_path / "arm.urdf", lambda name: "".join(make_collision() for _ in range(shape_count)))
    model = pinocchio.buildModelFromUrdf(str(path))
    geometry = pinocchio.buildGeomFromUrdf(model, str(path), pinocchio.COLLISION)
    geometry_data = geometry.createData()
    config = ArmConfig(model=path, base_position_m=(0.3, -0.2, -0.1), base_rpy_rad=(0.1, 0.2, 0.3))
    world_from_base = Rotation.from_euler("xyz", config.base_rpy_rad)
    body = TrueBody(config)
    joints_rad = generator.uniform(-3, 3, 6)
    pinocchio.updateGeometryPlacements(model, model.createData(), geometry, geometry_data, joints_rad)
    capsules = [tuple(map(tuple, ends_m.reshape(2, 3).tolist())) for ends_m in body.place([joints_rad])[0]]
    assert len(geometry.geometryObjects) == 10 * shape_count
    for part, placement in zip(geometry.geometryObjects, geometry_data.oMg, strict=True):
        points_m = list_surface_points_m(part.geometry) @ placement.rotation.T + placement.translation
        for point_m in map(tuple, (world_from_base.apply(points_m) + config.base_position_m).tolist()):
            gaps_m = [compute_segment_distance((point_m, point_m), capsule) for capsule in capsules] - body.radii_m
            assert gaps_m[body.frames == part.parentJoint].min() < 2e-6
    assert shape_count > 1 or body.radii_m.max() <= 0.1


def test_link_with_a_mesh_gets_the_default_capsules(tmp_path):
    mesh = '<collision><geometry><mesh filename="package://absent.stl"/></geometry></collision>'
    path = write_urdf(tmp_path / "arm.urdf", lambda name: mesh)
    model = load_urdf(path)
    assert [capsule.link_index for capsule in model.capsules] == list(range(7))
    assert model.capsules[2].end_m == pytest.approx(model.link_offsets_m[2])
    assert [capsule.radius_m for capsule in model.capsules] == pytest.approx([0.104] * 4 + [0.073] * 3, abs=0.001)
    assert {capsule.radius_m for capsule in load_urdf(path, link_radius_m=0.03).capsules} == {0.03}


def test_default_capsules_cover_a_link_beside_its_joints(tmp_path):
    robot = ElementTree.fromstring(UR5E.read_text())
    robot.find("link[@name='upper_arm_link']")[:] = [
        ElementTree.fromstring('<inertial><origin xyz="-0.2 0 0.138"/></inertial>')
    ]
    (path := tmp_path / "arm.urdf").write_text(ElementTree.tostring(robot, encoding="unicode"))
    ends_m = np.array([capsule.end_m for capsule in load_urdf(path).capsules if capsule.link_index == 2])
    assert ends_m[ends_m[:, 2].argsort()] == pytest.approx(np.array([[-0.425, 0, 0], [-0.425, 0, 0.138]]))


@pytest.mark.parametrize("shape", ['<sphere radius="nan"/>', '<box size="1 2"/>', '<cylinder radius="0.1"/>'])
def test_invalid_primitive_is_named(tmp_path, shape):
    path = write_urdf(tmp_path / "arm.urdf", lambda name: f"<collision><geometry>{shape}</geometry></collision>")
    with pytest.raises(InputError, match=r"in link 'base_link', the (radius|size|length) of <\w+> must be"):
        load_urdf(path)
