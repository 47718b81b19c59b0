"""The part of OpenHaptics' HDAPI that the Touch driver uses, for x86-64 Linux."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_int, c_uint, c_ulong, c_ushort, c_void_p

BUTTONS = 0x2000
TRANSFORM = 0x2052
FORCE = 0x2700
MODEL = 0x2501
DRIVER_VERSION = 0x2502
SERIAL = 0x2504
CALIBRATION_STYLE = 0x2555
CONTINUOUS_FORCE = 0x2604
FORCE_OUTPUT = 0x4000
FORCE_CLAMPING = 0x4001
FORCE_RAMPING = 0x4002
FORCE_LIMIT = 0x4003
CALIBRATED = 0x5000
NEEDS_UPDATE = 0x5001
CALIBRATION_STYLES = (2, 4, 1)  # in order of preference: automatic, inkwell, encoder reset
CONTINUE = 1
HIGHEST_PRIORITY = 65535
INVALID_HANDLE = 0xFFFFFFFF

INVALID_OPERATION = 0x0102
ALREADY_OPEN = 0x0301
FORCE_ERRORS = {
    0x0200: "warm motors",
    0x0201: "too large a force",
    0x0202: "too sudden a force",
    0x0203: "too fast a hand",
    0x0204: "a force error",
}
"""The pose remains valid after these errors."""
ERRORS = {
    INVALID_OPERATION: "rejected operation",
    0x0300: "device fault",
    ALREADY_OPEN: "already open",
    0x0302: "communication error",
    0x0303: "configuration error",
    0x0304: "timer error",
    0x0600: "invalid licence",
}


class ErrorInfo(Structure):
    _fields_ = (("code", c_uint), ("internal", c_int), ("device", c_uint))


Callback = CFUNCTYPE(c_uint, c_void_p)

SIGNATURES = {
    "hdInitDevice": (c_uint, c_char_p),
    "hdDisableDevice": (None, c_uint),
    "hdGetCurrentDevice": (c_uint,),
    "hdBeginFrame": (None, c_uint),
    "hdEndFrame": (None, c_uint),
    "hdGetDoublev": (None, c_uint, POINTER(c_double)),
    "hdGetIntegerv": (None, c_uint, POINTER(c_int)),
    "hdSetDoublev": (None, c_uint, POINTER(c_double)),
    "hdGetString": (c_char_p, c_uint),
    "hdEnable": (None, c_uint),
    "hdDisable": (None, c_uint),
    "hdGetError": (ErrorInfo,),
    "hdStartScheduler": (None,),
    "hdStopScheduler": (None,),
    "hdScheduleAsynchronous": (c_ulong, Callback, c_void_p, c_ushort),
    "hdUnschedule": (None, c_ulong),
    "hdCheckCalibration": (c_uint,),
    "hdUpdateCalibration": (None, c_uint),
}
