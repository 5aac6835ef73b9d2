"""Compares `ironlease-agent write` with `curl | dd`, on loopback and into a file.

Usage: write_speed.py AGENT DIRECTORY [MIB]. Fails below 80% of that speed, or at 64 MiB of memory.
"""

import functools
import hashlib
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

MIB = 1 << 20
ROUNDS = 5
LEAST_RATIO = 0.8
MOST_MEMORY_MIB = 64
# How each is made, and what stands between curl and dd. A qcow2 cannot go through a pipe.
FORMATS = {
    "raw": ("cp source raw", ""),
    "gz": ("gzip -1 <source >gz", "| gzip -d"),
    "zst": ("zstd -q --long=25 <source >zst", "| zstd -d"),
    "qcow2": ("qemu-img convert -f raw -O qcow2 source qcow2", None),
}


class Handler(SimpleHTTPRequestHandler):
    connection: socket.socket

    def copyfile(self, source: Any, outputfile: Any) -> None:  # noqa: ANN401
        self.connection.sendfile(source)

    def log_message(self, format: str, *args: object) -> None:
        pass


def sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def measure(command: list[str], disk: Path, size: int, expected: str) -> tuple[float, float]:
    """MiB of disk a second, and peak memory in MiB. The kernel counts this program's own as the least."""
    disk.write_bytes(b"")
    os.truncate(disk, size)
    os.sync()
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0 and sha256(disk) == expected, f"{command} did not write the image"
    return size / MIB / seconds, usage.ru_maxrss / 1024


def compare(agent: str, directory: Path, size: int) -> bool:
    # Half of each MiB compresses and none is empty, so the agent can skip nothing.
    numbers = random.Random(0)
    with open(directory / "source", "wb") as source:
        for _ in range(size // MIB):
            source.write(numbers.randbytes(MIB // 2) + numbers.randbytes(64) * (MIB // 128))
    disk, expected, is_met = directory / "disk", sha256(directory / "source"), True
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=str(directory)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"

    print("| Image | Agent, MiB/s | curl and dd, MiB/s | Ratio | Agent's peak memory, MiB |")
    print("|---|---|---|---|---|")
    for name, (making, stage) in FORMATS.items():
        if not shutil.which(making.split()[0]):
            print(f"| {name} | not measured: {making.split()[0]} is missing | | | |")
            continue
        subprocess.run(making, shell=True, check=True, cwd=directory)
        ours = [agent, "write", f"{base}/{name}", str(disk), "--checksum", sha256(directory / name)]
        pipe = (
            f'curl -sf --noproxy "*" "$0" {stage or ""} | dd of="$1" bs=1M iflag=fullblock conv=notrunc,fsync'
        )
        theirs = ["sh", "-c", pipe, f"{base}/{'source' if stage is None else name}", str(disk)]
        rounds = [
            [measure(command, disk, size, expected) for command in (ours, theirs)] for _ in range(ROUNDS)
        ]
        speed, baseline = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
        memory = max(pair[0][1] for pair in rounds)
        print(
            f"| {name} | {speed:.0f} | {baseline:.0f} | {speed / baseline:.0%} | {memory:.0f} |", flush=True
        )
        is_met &= speed >= LEAST_RATIO * baseline and memory < MOST_MEMORY_MIB
        (directory / name).unlink()
    return is_met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2]) as scratch:
        mib = int(sys.argv[3]) if len(sys.argv) > 3 else 1024
        sys.exit(0 if compare(sys.argv[1], Path(scratch), mib * MIB) else "A target was missed.")
