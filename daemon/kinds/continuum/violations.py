"""The limits that a continuum robot can violate, each with its fault's cause and remedy."""

from enum import IntEnum


class TendonViolation(IntEnum):
    NONE = 0
    RUNAWAY = 1
    SLACK = 2
    WORKSPACE = 3
    SPEED = 4
    FOLLOWING = 5
    LOAD = 6
    STUCK = 7
    TRAVEL = 8


FAULT_MESSAGES = {
    TendonViolation.RUNAWAY: (
        "more tendon is wound in than the bend explains: one has broken or slipped, or a spool turns the wrong way",
        "Check the tendons, then run `steadyhand calibrate tendons`.",
    ),
    TendonViolation.SLACK: (
        "a tendon is slack",
        "Check that every motor turns and every tendon is on its spool, then run `steadyhand calibrate tendons`.",
    ),
    TendonViolation.WORKSPACE: (
        "the robot is bent beyond {name}.limits.bend_rad",
        "Check its load and its calibration.",
    ),
    TendonViolation.TRAVEL: (
        "the insertion stage is beyond {name}.insertion.min_m or max_m",
        "Check its load and its calibration, and return it with `enable --calibrating`.",
    ),
    TendonViolation.SPEED: (
        "the robot moved far faster than {name}.limits.speed_rad_s: a sudden load, a dead motor or instability",
        "Check the tendons, the encoders, the delay, and the missed ticks in status.",
    ),
    TendonViolation.FOLLOWING: (
        "the robot is far from its setpoint: a load, a dead motor or too little tension",
        "Clear its path, and check that {name}.limits.tension_n can bend it that far.",
    ),
    TendonViolation.LOAD: (
        "the load on the robot is more than {name}.limits.load_nm, or its encoders have frozen",
        "Clear its path. If the load is intended, add it to the rig or raise the limit.",
    ),
    TendonViolation.STUCK: (
        "no encoder turns under a tension that should move it: frozen encoders, a dead motor or an obstructing load",
        "Check the motors and clear the robot's path. If the contact is intended, set {name}.limits.load_nm.",
    ),
}
