"""Worker processes that return large arrays without holding the caller's GIL. POSIX only.

`multiprocessing` would import the user's script again in each worker. It also passes results
either through /dev/shm, which is 64 MB under Docker, or through one thread that copies them under
the GIL. Here each worker has its own socket, which `pickle` reads directly into an array's memory.
"""

import io
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Buffer, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from sgs.base.errors import InputError
from sgs.runtime.memory import disable_malloc_trimming

_DISCONNECT_ERRORS = (EOFError, ConnectionError, pickle.UnpicklingError)


class _Connection(io.RawIOBase):
    """Wraps a socket so that a read or write of any size acquires the GIL only once."""

    def __init__(self, endpoint: socket.socket) -> None:
        self._endpoint = endpoint
        endpoint.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.

    def readinto(self, buffer: Buffer, /) -> int:
        view, count = memoryview(buffer), 0
        # A signal can end the call early.
        while count < len(view) and (
            received := self._endpoint.recv_into(view[count:], 0, socket.MSG_WAITALL)
        ):
            count += received
        return count

    def write(self, buffer: Buffer, /) -> int:
        self._endpoint.sendall(buffer)
        return memoryview(buffer).nbytes


type _Worker = tuple[subprocess.Popen[bytes], _Connection]


@contextmanager
def start_workers(worker_count: int) -> Iterator[Callable[[Callable[[], Any]], Any]]:
    """Yield a thread-safe function that runs a picklable task in an idle worker and waits."""
    idle_workers: SimpleQueue[_Worker] = SimpleQueue()
    with ExitStack() as stack:
        for _ in range(worker_count):
            parent_socket, child_socket = map(stack.enter_context, socket.socketpair())
            process = subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", "-m", __name__],
                stdin=child_socket.fileno(),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C interrupts only the caller.
            )
            child_socket.close()
            stack.callback(stack.enter_context(process).kill)
            idle_workers.put((process, _Connection(parent_socket)))
        yield partial(_run_task, idle_workers)


def _run_task(idle_workers: SimpleQueue[_Worker], task: Callable[[], Any]) -> Any:
    process, connection = worker = idle_workers.get()
    try:
        pickle.dump(task, connection, protocol=5)
        return pickle.load(connection)
    except _DISCONNECT_ERRORS as error:
        process.kill()
        raise InputError(
            f"A worker process exited with status {process.wait()}. If memory ran out, lower "
            "`workers`. The same command resumes from the stored rows."
        ) from error
    finally:
        idle_workers.put(worker)


def _serve_tasks() -> None:
    """Run tasks until the parent's socket closes, which also happens if the parent is killed."""
    disable_malloc_trimming()
    connection = _Connection(socket.socket(fileno=sys.stdin.fileno()))
    with suppress(*_DISCONNECT_ERRORS):
        while True:
            pickle.dump(pickle.load(connection)(), connection, protocol=5)


if __name__ == "__main__":
    _serve_tasks()
