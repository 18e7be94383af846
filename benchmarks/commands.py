"""Time each command from start to exit, and the Python API, on a small and a larger input.

Memory is the peak resident size of the largest process. It needs a POSIX system.
"""

import argparse
import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TOOLS = Path(__file__).absolute().parents[1] / "tools"
DGM4_ROWS = 50_705
API = """
import glob, sgs
sgs.Detector.load("random.pth").predict(glob.glob("{data}/DGM4/*.jpg"), "A caption")
"""
LOAD_RUN = "import sgs; sgs.load_run('stored/results/first')"
FUSED = "--config test --checkpoint random.pth val_file={records}"
ONCE = {
    "--help": "test --help",
    "a config error": "test --config test val_fle=x",
    f"test --check, {DGM4_ROWS:,} records": f"test {FUSED} --check",
    "predict, one photo": "predict --image small/DGM4/0.jpg --text Hello --checkpoint random.pth",
    "predict, the scene alone": "predict --image small/DGM4/0.jpg --text Hello",
    "prepare, all cached": "prepare",
    "test, the demo": "test --config demo",
}
STORED = "--config stored/config.yaml --output_dir stored/results"
ON_STORED_OUTPUTS = {
    "test": f"test {STORED} --log_num first",
    "test, fusion changed": f"test {STORED} --log_num second fusion.weights.fg_bg=2",
    "ablate": f"ablate {STORED}",
    "ablate --compare": "ablate --compare stored/results/first stored/results/second",
    "calibrate": "calibrate --run stored/results/first --out stored.json",
    "plot_samples": "plot_samples --run stored/results/first --outcome fixed --out stored.pdf",
    "submit": "submit --run stored/results/first --out stored.zip",
}
AT_EACH_SIZE = {
    "test, fused": f"test {FUSED} --log_num {{data}}",
    "test, fusion changed": f"test {FUSED} fusion.weights.fg_bg=2",
    "test, fused, fast": f"test {FUSED} precision=fast",
    "ablate": f"ablate {FUSED} ablation.folds=2",
    "calibrate": "calibrate --run results/{data} --false_alarm_rate 0.25 --out {data}.json",
    "predict, a table": "predict --image {records} --checkpoint random.pth --json",
    "make_crops": "make_crops --data {records} --img_root {data} --out_dir {data}/crops",
    "check_crops": "check_crops --fg_dir {data}/crops/fg --bg_dir {data}/crops/bg "
    "--out_csv {data}.csv --caption_model HuggingFaceTB/SmolVLM-256M-Instruct",
    "swap_scenes": "swap_scenes --data {records} --out_dir {data}/swaps",
    "plot_samples": "plot_samples --run results/{data} --rows 0,1,2,3 --out {data}.pdf",
    "submit": "submit --run results/{data} --out {data}.zip",
    "test, CSCL": "test --config cscl --checkpoint cscl.pth val_file={records}",
    "train, hammer-small": "train --config train-small --log_num {data} train_file={records} "
    "val_file={records} batch_size_train=8",
}


def measure_command(name: str, arguments: list[str], directory: Path, status: int = 0) -> None:
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=log, stderr=log
        )
        _, waited, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(waited)
        log.seek(0)
        failure = "" if child.returncode == status else f" FAILED: {log.read().decode()[-400:]}"
    print(f"{name:<36}{seconds:7.2f} s{usage.ru_maxrss * 1024 / 1e9:6.2f} GB{failure}", flush=True)


def measure_server(directory: Path) -> None:
    command = build_tool_command("serve --config test --checkpoint random.pth --port 0", "")
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *command], cwd=directory, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(match[0] for line in server.stdout if (match := re.search(r"http\S+", line)))
            print(f"{'serve, until it listens':<36}{time.perf_counter() - start:7.2f} s")
            image = base64.b64encode((directory / "small/DGM4/0.jpg").read_bytes()).decode()
            body = json.dumps({"image": image, "text": "The mayor opens a library"}).encode()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for route in ("verdict", "attention"):
                start, headers = time.perf_counter(), {"Content-Type": "application/json"}
                opener.open(urllib.request.Request(url + route, body, headers)).close()
                print(f"{f'serve, /{route}':<36}{time.perf_counter() - start:7.2f} s")
        finally:
            server.terminate()


def build_tool_command(command: str, data: str) -> list[str]:
    name, *rest = command.format(data=data, records=f"{data}/DGM4/metadata/test.json").split()
    return [str(TOOLS / f"{name}.py"), *rest]


def write_inputs(directory: Path, sizes: dict[str, int], stored_rows: int) -> None:
    from inputs import write_checkpoint, write_cscl_checkpoint, write_records
    from simulated_run import simulate_run

    keys = simulate_run(directory / "stored", {"test": stored_rows}, rows_per_id=1)
    (directory / "stored/config.yaml").write_text(json.dumps(keys))
    write_cscl_checkpoint(directory / "cscl.pth")
    write_checkpoint(directory / "random.pth")
    write_records(directory / "full", DGM4_ROWS, photo_count=100)
    for seed, (data, rows) in enumerate(sizes.items()):
        write_records(directory / data, rows, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=24, help="rows")
    parser.add_argument("--large", type=int, default=200, help="rows")
    parser.add_argument("--stored", type=int, default=DGM4_ROWS, help="rows of simulated outputs")
    args = parser.parse_args()
    sizes = {"small": args.small, "large": args.large}
    with tempfile.TemporaryDirectory() as name:
        # In another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, directory := Path(name), sizes, args.stored).result()
        for title, command in ONCE.items():
            measure_command(
                title, build_tool_command(command, "full"), directory, status=2 * ("error" in title)
            )
        measure_server(directory)
        for title, command in ON_STORED_OUTPUTS.items():
            measure_command(
                f"{title}, {args.stored:,} stored", build_tool_command(command, ""), directory
            )
        measure_command(f"load_run, {args.stored:,} stored", ["-c", LOAD_RUN], directory)
        for data, rows in sizes.items():
            for title, command in AT_EACH_SIZE.items():
                measure_command(
                    f"{title}, {rows} rows", build_tool_command(command, data), directory
                )
            measure_command(
                f"Detector.predict, {rows} rows", ["-c", API.format(data=data)], directory
            )


if __name__ == "__main__":
    main()
