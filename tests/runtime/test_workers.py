import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from sgs.base.cpus import count_available_cpus
from sgs.base.errors import InputError
from sgs.data.decoding import DecodedImages
from sgs.evaluation.inference import batches
from sgs.runtime.workers import start_workers


@pytest.mark.slow
def test_each_thread_receives_its_own_writable_array():
    sizes = np.random.default_rng(0).integers(0, 3_000_000, 12).tolist()
    with start_workers(2) as run_task, ThreadPoolExecutor(3) as pool:
        tasks = [partial(np.arange, size) for size in sizes]
        for size, array in zip(sizes, pool.map(run_task, tasks), strict=True):
            assert np.array_equal(array, np.arange(size)) and array.flags.writeable


@pytest.mark.slow
def test_workers_ignore_printing_and_the_default_socket_timeout(request):
    request.addfinalizer(partial(socket.setdefaulttimeout, socket.getdefaulttimeout()))
    socket.setdefaulttimeout(1e-4)
    with start_workers(1) as run_task:
        assert run_task(partial(print, "text", flush=True)) is None
        process_id = run_task(os.getpid)
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


@pytest.mark.slow
def test_a_dead_worker_fails_every_later_task():
    with start_workers(1) as run_task:
        for _ in range(2):
            with pytest.raises(InputError, match="exited with status 7"):
                run_task(partial(os._exit, 7))


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_workers_exit_when_it_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import functools, os\n"
        "from sgs.runtime.workers import start_workers\n"
        "with start_workers(2) as run_task:\n"
        "    run_task(functools.partial(exec, 'import sgs.data.decoding, hammer.images'))\n"
        "    for _ in range(2):\n"
        '        code = \'"torch" in __import__("sys").modules\'\n'
        "        print(run_task(functools.partial(eval, code)), flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    # The workers share these pipes, so `run` returns only once they have exited.
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (-9, "False\nFalse\n", "")


@pytest.mark.parametrize(("local_rank_count", "expected"), [("1", 8), ("4", 2), ("16", 1)])
def test_the_cpu_count_follows_affinity_and_local_ranks(monkeypatch, local_rank_count, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setenv("WORLD_SIZE", "64")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", local_rank_count)
    assert count_available_cpus() == expected


def test_decoding_threads_select_the_run_s_gpu(monkeypatch):
    thread_state, device = threading.local(), torch.device("cuda:3")
    monkeypatch.setattr(torch.cuda, "set_device", partial(setattr, thread_state, "device"))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda _: vars(thread_state).get("device"))
    decoded = DecodedImages(pixels={"head": np.zeros(1)})
    monkeypatch.setattr(batches, "decode_images", lambda *_: decoded)
    with batches.decode_batches([[]] * 4, {}, device, workers=2) as results:
        assert [batch.pixels["head"] for batch in results] == [device] * 4
