import time
from concurrent.futures import ThreadPoolExecutor

from cbr.kernels.gpu import LockedKernel


def test_threads_launch_a_kernel_in_turn():
    seen = []

    def launch(number):
        seen.append(number)
        time.sleep(0.002)
        seen.append(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(LockedKernel({(1, 32): launch})[1, 32], range(12)))
    assert seen[::2] == seen[1::2] and len(seen) == 24
