import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from steadyhand.models.kernel import kernel


@kernel(nogil=True)
def wait_for_flag(flags, counter, max_count):
    """`counter` may alias `flags`, so the flag is read again on each pass."""
    for _ in range(max_count):
        counter[0] += 1
        if flags[0]:
            return True
    return False


def test_nogil_kernel_lets_python_run():
    flags = np.zeros(1, np.int64)
    wait_for_flag(flags, flags.copy(), 1)
    state = np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(wait_for_flag, state, state[1:], 3_000_000_000)
        while not state[1]:
            time.sleep(0.001)
        state[0] = 1
        assert future.result()
