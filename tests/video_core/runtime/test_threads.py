from concurrent.futures import ThreadPoolExecutor

import torch

from damvsr.video_core.runtime.threads import Worker


def test_a_worker_keeps_to_one_core_and_leaves_the_hosts_threads_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with Worker(0) as worker, ThreadPoolExecutor() as hosts:
            assert hosts.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
            assert worker.submit(torch.get_num_threads) == [1]
    finally:
        torch.set_num_threads(before)
