"""The number of CPUs that this process may use, for sizing thread and process pools."""

import os


def count_available_cpus() -> int:
    """Return the CPUs in the process's affinity mask, divided among this machine's ranks."""
    # `os.process_cpu_count` needs Python 3.13.
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((count or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
