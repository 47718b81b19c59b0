"""Arms from URDF files: kinematics against Pinocchio's own parser, defaults, and errors."""

import numpy as np
import pinocchio as pin
import pytest
from helpers.urdf_arms import PANDA, UR5E, rotate_link_frames
from scipy.spatial.transform import Rotation

from steadyhand.configs.arms import ArmConfig
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import Rig, load_rig
from steadyhand.configs.schema import validate_table
from steadyhand.daemon.kinds.manipulator.requests import make_reach_checker
from steadyhand.hal.arm import build_arm_model, build_kinematic_chain
from steadyhand.models.arm.kinematics import compute_forward_kinematics, compute_jacobian

UR5E_TEXT = UR5E.read_text()
PANDA_TEXT = PANDA.read_text()
VENDOR_EXTRAS = """<link name="base_link">
  <visual><geometry><mesh filename="package://absent/base.dae"/></geometry></visual><vendor_tag/></link>
  <ros2_control name="ur"><joint name="elbow_joint"/></ros2_control>
  <gazebo><plugin filename="$(find absent)/plugin.so"/></gazebo>"""


@pytest.fixture
def load_urdf_rig(tmp_path):
    def load(urdf_text, rig_text=""):
        (tmp_path / "robot.urdf").write_text(urdf_text)
        (tmp_path / "rig.toml").write_text(f'[arm]\nmodel = "robot.urdf"\n{rig_text}')
        return load_rig(tmp_path / "rig.toml")

    return load


@pytest.mark.parametrize(
    ("text", "flange_key", "frame"),
    [
        (UR5E_TEXT, "", "tool0"),
        (rotate_link_frames(UR5E_TEXT, 0), "", "tool0"),
        (PANDA_TEXT, "", "panda_link8"),
        (rotate_link_frames(PANDA_TEXT, 1), 'flange = "panda_hand"', "panda_hand"),
    ],
    ids=["ur5e", "ur5e, arbitrary axes", "panda", "panda's hand, arbitrary axes"],
)
def test_kinematics_and_limits_agree_with_pinocchio(load_urdf_rig, text, flange_key, frame):
    config = load_urdf_rig(text, f"tool_m = [0, 0, 0]\nmax_speed_rad_s = 9\n{flange_key}").arm
    chain = build_kinematic_chain(config)
    check_reach = make_reach_checker(config, chain)
    model = pin.buildModelFromXML(text)
    data = model.createData()
    frame_id = model.getFrameId(frame)
    count = config.joint_count
    assert chain["lower_rad"] == pytest.approx(model.lowerPositionLimit[:count])
    assert chain["upper_rad"] == pytest.approx(model.upperPositionLimit[:count])
    assert build_arm_model(config).speed_rad_s == pytest.approx(model.velocityLimit[:count])
    for joints in np.random.default_rng(0).uniform(-np.pi, np.pi, (100, model.nq)):
        jacobian = pin.computeFrameJacobian(model, data, joints, frame_id, pin.LOCAL_WORLD_ALIGNED)
        tip_m, attitude = compute_forward_kinematics(chain, joints[:count].copy())
        assert tip_m == pytest.approx(data.oMf[frame_id].translation, abs=1e-9)
        assert Rotation.from_quat(attitude).as_matrix() == pytest.approx(data.oMf[frame_id].rotation, abs=1e-9)
        assert compute_jacobian(chain, joints[:count]) == pytest.approx(jacobian[:, :count], abs=1e-9)
        check_reach([*tip_m, *Rotation.from_quat(attitude).as_rotvec()])
    with pytest.raises(InputError, match="reach"):
        check_reach([1.2, 0, 0.3])


@pytest.mark.parametrize(
    ("path", "joints_rad", "flange_m"),
    [(UR5E, [0] * 6, [0.8172, 0.2329, 0.0628]), (PANDA, [0] * 7, [0.088, 0, 0.926])],
    ids=["ur5e", "panda"],
)
def test_shipped_models_match_published_geometry(path, joints_rad, flange_m):
    chain = build_kinematic_chain(ArmConfig(model=path, tool_m=(0, 0, 0)))
    assert compute_forward_kinematics(chain, np.array(joints_rad, float))[0] == pytest.approx(flange_m)


@pytest.mark.parametrize(
    "text",
    [
        UR5E_TEXT.replace('<link name="base_link"/>', VENDOR_EXTRAS),
        UR5E_TEXT.replace("revolute", "continuous"),
        PANDA_TEXT,
    ],
    ids=["vendor extras", "continuous", "panda"],
)
def test_default_poses_are_safe(load_urdf_rig, text, capfd):
    config = load_urdf_rig(text).arm
    chain = build_kinematic_chain(config)
    heights_m = []
    for joints_rad in np.array([config.start_rad, config.park_rad]):
        tip_m, attitude = compute_forward_kinematics(chain, joints_rad)
        heights_m.append(tip_m[2])
        assert Rotation.from_quat(attitude).apply([0, 0, 1]) == pytest.approx([0, 0, -1], abs=1e-3)
        assert (np.subtract(tip_m, config.workspace_lower_m) > 0.1).all()
        assert (np.subtract(config.workspace_upper_m, tip_m) > 0.1).all()
        assert np.minimum(joints_rad - chain["lower_rad"], chain["upper_rad"] - joints_rad).min() > 0.19
        assert chain["origins_m"][:, 2].min() > 0.1
        assert np.linalg.svd(compute_jacobian(chain, joints_rad), compute_uv=False).min() > 0.1
    assert heights_m[1] > heights_m[0] + 0.1
    assert config.workspace_lower_m[0] > 0.1  # clear of the base
    assert capfd.readouterr() == ("", "")


def test_arm_with_forward_flange_and_revolute_gripper_gets_a_start_pose(load_urdf_rig):
    joints = [  # name, offset, axis, limit
        ("waist", "0 0 0.06", "0 0 1", 2.6),
        ("shoulder", "0 0 0.05", "0 1 0", 1.8),
        ("elbow", "0 0 0.35", "0 1 0", 1.5),
        ("forearm", "0.22 0 0.05", "1 0 0", 0.5),
        ("wrist", "0.07 0 0", "0 1 0", 1.8),
        ("roll", "0.05 0 0", "1 0 0", 0.5),
        ("gripper", "0.05 0 0", "0 1 0", 1.0),
    ]
    text = "".join(
        f'<link name="{index + 1}"/><joint name="{name}" type="revolute"><parent link="{index}"/>'
        f'<child link="{index + 1}"/><origin xyz="{offset}"/><axis xyz="{axis}"/>'
        f'<limit lower="{-limit}" upper="{limit}"/></joint>'
        for index, (name, offset, axis, limit) in enumerate(joints)
    )
    config = load_urdf_rig(f'<robot name="arm"><link name="0"/>{text}</robot>', "tool_m = [0.1, 0, 0]").arm
    assert config.joint_count == 6
    jacobian = compute_jacobian(build_kinematic_chain(config), config.start_rad)
    assert np.linalg.svd(jacobian, compute_uv=False).min() > 0.03


def test_singular_angles_follow_the_joints_zeros(load_urdf_rig):
    text = UR5E_TEXT.replace('xyz="-0.425 0 0" rpy="0 0 0"', 'xyz="-0.425 0 0" rpy="0 0 -0.7"')
    singular_rad = build_arm_model(load_urdf_rig(text).arm).singular_rad
    assert singular_rad == pytest.approx([np.nan, np.nan, 0.7, np.nan, 0, np.nan], abs=0.005, nan_ok=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "not valid XML"),
        ("robot", "mujoco", "not a URDF"),
        ("0.1625", "${d1}", "xacro arm.urdf.xacro > arm.urdf"),
        ("</robot>", '<x:include xmlns:x="http://www.ros.org/wiki/xacro"/></robot>', "is a xacro file"),
        ('"elbow_joint" type="revolute"', '"elbow_joint" type="fixed"', "6 or 7 joints, but there are 5"),
        ('"elbow_joint" type="revolute"', '"elbow_joint" type="prismatic"', "'elbow_joint' is prismatic"),
        ('lower="-3.1416" upper="3.1416"', "", "'elbow_joint' needs a <limit>"),
        ('velocity="3.1416"', 'velocity="-1"', "velocity limit"),
        ('<axis xyz="0 0 1"/>', '<axis xyz="0 0 0"/>', "axis of joint 'shoulder_pan_joint'"),
        ("0.1625", "nan", "not finite"),
        ("0.1625", "tall", "shoulder_pan_joint.*origin"),
        ("-0.425", "-425", "in metres"),
        ('rpy="1.5707963267948966 0 0"', 'rpy="0 0 0"', "all six directions"),
        ('<link name="forearm_link"/>', "", "'forearm_link', which is not defined"),
        ('<link name="base"/>', '<link name="base"/><link name="spare"/>', "one root link"),
        ('<parent link="base"/>', '<parent link="tool0"/>', "loop"),
        ('<child link="tool0"/>', '<child link="base"/>', "child of two joints"),
    ],
)
def test_bad_urdf_is_refused_with_key_and_cause(load_urdf_rig, old, new, cause):
    with pytest.raises(InputError, match=rf"arm\.model: .*robot\.urdf: .*{cause}"):
        load_urdf_rig(UR5E_TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("rig_text", "message"),
    [
        ("start_rad = [0, 0, 0, -1, 0, 1]", r"arm\.start_rad: must have 7 angles"),
        ('flange = "tool0"', r"arm\.model: .*'tool0' is none of its links: panda_link0"),
        ('driver = "elite"', r'arm\.model: the elite driver drives only "ec63"'),
        ('[tissue]\ndriver = "gluon"\nmodel = "ec63"', r'tissue\.model: the gluon driver drives only "gluon"'),
        ('[tissue]\nmodel = "ur5"', r'tissue\.model: must be "ec63", "gluon" or a URDF file'),
        ("table_m = 0.6", r"arm\.start_rad: is required .* below table_m"),
        ("base_position_m = [0, 1, 0]", r"arm\.base_position_m: must be zero"),
        ('[second]\nkind = "arm"', r"second\.base_position_m: second and arm both stand at"),
        ('[tissue]\n[liver]\nkind = "tissue"', r"liver\.base_position_m: liver and tissue both stand at"),
        ("[tissue]\nbase_m = [1, 0, 0]\nbase_position_m = [2, 0, 0]", r"tissue\.base_m: differs"),
    ],
)
def test_inconsistent_table_is_refused(load_urdf_rig, rig_text, message):
    with pytest.raises(InputError, match=message):
        load_urdf_rig(PANDA_TEXT, rig_text)


def test_dumped_rig_is_valid_without_its_urdf_but_does_not_start(load_urdf_rig, tmp_path):
    rig = load_urdf_rig(PANDA_TEXT)
    assert rig.get_files()["arm.model"] == tmp_path / "robot.urdf"
    assert rig.copy_with_settings({"arm.model": str(UR5E)}).arm.joint_count == 6
    (tmp_path / "robot.urdf").unlink()
    restored = validate_table(Rig, rig.model_dump(mode="json"), "a recording")
    assert restored.model_dump() == rig.model_dump()
    with pytest.raises(InputError, match=r"arm\.model: .*does not exist"):
        build_arm_model(restored.arm)


@pytest.mark.parametrize("model", ["ec63", "gluon", str(UR5E)], ids=["ec63", "gluon", "ur5e"])
@pytest.mark.parametrize("kind", ["arm", "tissue"])
def test_base_pose_moves_the_arm_and_its_default_workspace(kind, model):
    position_m = [0.3, 1.5, 0.9]
    rpy_rad = [0.4, -0.2, 2.0]
    table = {"kind": kind, "model": model, "tool_m": [0, 0, 0.1]}
    placed = table | {"base_position_m": position_m, "base_rpy_rad": rpy_rad}
    rig = validate_table(Rig, {"first": table | {"kind": "arm"}, "second": placed}, "rig")
    first_m, second_m = (
        compute_forward_kinematics(build_kinematic_chain(config), np.array(rig.second.start_rad))[0]
        for config in (rig.first, rig.second)
    )
    assert second_m == pytest.approx(pin.rpy.rpyToMatrix(*rpy_rad) @ first_m + position_m)
    assert (np.less(rig.second.workspace_lower_m, second_m) & np.less(second_m, rig.second.workspace_upper_m)).all()
