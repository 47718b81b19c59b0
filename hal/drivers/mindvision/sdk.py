"""The part of MindVision's C interface that the driver uses, for x86-64 Linux."""

from ctypes import POINTER, Structure, c_char, c_char_p, c_double, c_float, c_int, c_uint, c_void_p

MONO8 = 0x01080001
PRIORITY_NEWEST = 1  # 0 returns the oldest frame, and some models treat 2 as 0
TICK_NS = 100_000

TIME_OUT = -12
BAD_FRAME_STATUSES = {-11, -25, -26, -27, -39}
_PERMISSION_REMEDY = "Install the udev rules (docs/bring-up.md) and plug the camera in again."
_CABLE_REMEDY = "Check the camera's cable, then enable."
STATUSES = {
    -4: ("not supported", "This model lacks a function that the driver needs."),
    -6: ("invalid parameter", "Check the driver's settings in the rig."),
    -7: ("parameter out of range", "Check the driver's settings in the rig."),
    -13: ("input/output error", _PERMISSION_REMEDY),
    -14: ("communication error", _CABLE_REMEDY),
    -15: ("bus error", _CABLE_REMEDY),
    -16: ("no device found", _CABLE_REMEDY),
    -18: ("it is already open", "Close the program that has the camera."),
    -33: ("USB control error", _CABLE_REMEDY),
    -34: ("USB bulk error", _CABLE_REMEDY),
    -38: ("device lost", _CABLE_REMEDY),
    -45: ("another program has it", "Close the program that has the camera."),
    -46: ("it needs a reset", "Unplug the camera, plug it in again, then enable."),
}

_Text = c_char * 32


class DeviceInfo(Structure):
    _fields_ = (
        *((name, _Text) for name in ("series", "product", "nickname", "link", "driver", "sensor", "port", "serial")),
        ("instance", c_uint),
    )


class FrameHead(Structure):
    _fields_ = (
        ("media_type", c_uint),
        ("bytes", c_uint),
        ("width", c_int),
        ("height", c_int),
        ("_zoom_and_trigger", c_int * 3),
        ("ticks", c_uint),
        ("exposure_us", c_uint),
        ("_processing", c_int * 7),
    )


class Resolution(Structure):
    _fields_ = (
        ("index", c_int),
        ("_modes_and_view", c_int * 16),
        ("width", c_int),
        ("height", c_int),
        ("_zoom", c_int * 4),
    )


class MediaType(Structure):
    _fields_ = (("index", c_int), ("description", _Text), ("code", c_uint))


class Capability(Structure):
    _fields_ = (
        ("_triggers", c_int * 4),
        ("resolutions", POINTER(Resolution)),
        ("resolution_count", c_int),
        ("_colour_temperatures", c_int * 5),
        ("media_types", POINTER(MediaType)),
        ("media_type_count", c_int),
        ("_speeds", c_void_p),
        ("speed_count", c_int),
        ("_packets_to_exposure", c_int * 35),
        ("max_height", c_int),
        ("_min_height", c_int),
        ("max_width", c_int),
        ("_rest", c_int * 29),
    )


_ARGUMENT_TYPES = {
    "CameraSdkInit": (c_int,),
    "CameraSetDataDirectory": (c_char_p,),
    "CameraEnumerateDevice": (POINTER(DeviceInfo), POINTER(c_int)),
    "CameraInit": (POINTER(DeviceInfo), c_int, c_int, POINTER(c_int)),
    "CameraGetCapability": (c_int, POINTER(Capability)),
    "CameraSetAutoConnect": (c_int, c_int),
    "CameraSetImageResolution": (c_int, POINTER(Resolution)),
    "CameraSetMediaType": (c_int, c_int),
    "CameraSetIspOutFormat": (c_int, c_uint),
    "CameraSetMirror": (c_int, c_int, c_int),
    "CameraSetHardwareMirror": (c_int, c_int, c_int),
    "CameraSetRotate": (c_int, c_int),
    "CameraSetTriggerMode": (c_int, c_int),
    "CameraSetFrameSpeed": (c_int, c_int),
    "CameraSetFrameRate": (c_int, c_int),
    "CameraSetAeState": (c_int, c_int),
    "CameraSetExposureTime": (c_int, c_double),
    "CameraGetExposureTime": (c_int, POINTER(c_double)),
    "CameraSetAnalogGainX": (c_int, c_float),
    "CameraPlay": (c_int,),
    "CameraClearBuffer": (c_int,),
    "CameraGetImageBufferPriority": (c_int, POINTER(FrameHead), POINTER(c_void_p), c_uint, c_uint),
    "CameraImageProcess": (c_int, c_void_p, c_void_p, POINTER(FrameHead)),
    "CameraReleaseImageBuffer": (c_int, c_void_p),
    "CameraConnectTest": (c_int,),
    "CameraUnInit": (c_int,),
}
SIGNATURES = {name: (c_int, *arguments) for name, arguments in _ARGUMENT_TYPES.items()}
OPTIONAL_SYMBOLS = ("CameraSetAutoConnect", "CameraSetHardwareMirror", "CameraSetFrameRate")
"""Some SDK releases lack these functions, and some models reject them."""
