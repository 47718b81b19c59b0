"""Jobs for worker processes, which cannot import a test module."""

import os
import time

from steadyhand.configs.errors import InputError


def report_and_return(value, report_progress):
    report_progress(1.0, "done")
    return value, os.getpid()


def raise_input_error(report_progress):
    raise InputError("the track is too short")


def sleep_forever(report_progress):
    time.sleep(3600)
