import time


def wait_until(condition, timeout_s, poll_interval_s=0.05):
    """Return the first truthy result of `condition`, or fail after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(poll_interval_s)
    return result
