"""Throwaway conductors. As a program: stores.py IRONLEASE COMMAND..., see scripts/on-both-stores."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATIENCE_SECS = 60
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def answers(url: str) -> bool:
    try:
        with HTTP.open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Shows the log if the block fails."""
    settings = {
        name: value for name, value in os.environ.items() if not name.startswith(("IRONLEASE_", "ETCD_"))
    }
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=settings) as process,
    ):
        try:
            yield process
        except Exception:
            print(log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            process.kill()


@contextmanager
def etcd(directory: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        url, peer = (f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second))
    command = [os.environ.get("ETCD_BINARY") or "etcd", "--data-dir", str(directory / "etcd")]
    command += ["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer]
    command += ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
    with running(command, directory / "etcd.log"):
        wait_until("etcd", lambda: answers(f"{url}/health"))
        yield url


@contextmanager
def conductor(program: str, store: str) -> Iterator[str]:
    """Yields its URL."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = directory / "conductor.log"
        command = [
            program,
            "serve",
            "--name",
            "conductor-1",
            "--listen",
            "127.0.0.1:0",
            "--log-format",
            "json",
        ]
        command += ["--data-dir", str(directory / "data")]
        if store == "etcd":
            command += ["--etcd", stack.enter_context(etcd(directory))]
        process = stack.enter_context(running(command, log))

        def urls() -> list[str]:
            if process.poll() is not None:
                raise RuntimeError("the conductor ended")
            entries = (json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{"))
            return [entry["url"] for entry in entries if "url" in entry]

        wait_until("the conductor", lambda: any(answers(f"{url}/readyz") for url in urls()[:1]))
        yield urls()[0]


def passes(program: str, store: str, command: list[str]) -> bool:
    with conductor(program, store) as url:
        began = time.monotonic()
        words = [word.replace("{url}", url) for word in command]
        suite = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(
        f"== {store}: exit status {suite.returncode} after {time.monotonic() - began:.0f} s\n{suite.stdout}"
    )
    return suite.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        results = list(
            threads.map(lambda store: passes(sys.argv[1], store, sys.argv[2:]), ["embedded", "etcd"])
        )
    sys.exit(not all(results))
