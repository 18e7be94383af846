"""Copies to and from a device that still has kernels queued."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from sgs.runtime.transfers import HostCopy, copy_to_device


@pytest.mark.parametrize("seed", range(3))
def test_another_thread_receives_the_results_of_queued_kernels(device, seed):
    values = np.random.default_rng(seed).random((512, 512), dtype=np.float32)
    order = np.random.default_rng(seed).permutation(512)
    matrix = torch.eye(512, device=device)[copy_to_device(order.tolist(), torch.device(device))]
    result, expected = copy_to_device(values, torch.device(device)), values
    for _ in range(50):
        result = matrix @ result
    copy = HostCopy(result, result.T > 0.5)
    del result
    with ThreadPoolExecutor(1) as pool:
        floats, flags = pool.submit(copy.wait_for_arrays).result()
    for _ in range(50):
        expected = expected[order]
    np.testing.assert_array_equal(floats, expected)
    np.testing.assert_array_equal(flags, expected.T > 0.5)
    assert floats.flags.owndata  # Not a view of pinned memory.
