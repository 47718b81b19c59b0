"""Linux system calls, made through the C library of the running system.

Python has `os.memfd_create`, `os.pidfd_open` and `signal.pidfd_send_signal` only if it was built against recent
headers, which conda-forge's and uv's portable builds were not.
"""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)

_MFD_CLOEXEC = 1
# glibc has wrappers for these only from 2.36. Their numbers are the same on x86, Arm and RISC-V.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434


def create_memory_file(name: str) -> int:
    """Return the descriptor of an empty anonymous file, which is freed when its last descriptor is closed."""
    return _check_result(libc.memfd_create(f"steadyhand-{name}".encode(), _MFD_CLOEXEC))


def open_pidfd(pid: int) -> int:
    """Return a descriptor that becomes readable when process `pid` exits, and never refers to another process."""
    return _call_syscall(_SYS_PIDFD_OPEN, pid, 0)


def send_signal(pidfd: int, signal_number: int) -> None:
    _call_syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, signal_number, 0, 0)


def _call_syscall(*arguments: int) -> int:
    return _check_result(libc.syscall(*map(ctypes.c_long, arguments)))


def _check_result(result: int) -> int:
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result
