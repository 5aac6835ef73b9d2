"""The real ironic-python-agent inspects, cleans and deploys under a real conductor and a simulated BMC.

Usage: provision.py IRONLEASE. scripts/test-ipa runs it in a network namespace of its own.
"""

import hashlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

CONDUCTOR = "http://127.0.0.1:6385"
SIMULATOR = "http://127.0.0.1:8000"
NODE = f"{CONDUCTOR}/v1/nodes/ipa"
MACHINE = f"{SIMULATOR}/sim/machines/sim-0000"
PATIENCE_SECS = 180
# No devices, no capabilities, no programs on PATH, and nothing of this machine's that can be written.
SANDBOX = shlex.split("""
    bwrap --unshare-all --share-net --cap-drop ALL --die-with-parent
    --clearenv --setenv PATH /run --setenv TMPDIR /run
    --ro-bind / / --dev /dev --proc /proc --tmpfs /sys --tmpfs /run --tmpfs /var/log
""")
Json = dict[str, Any]


def fetch(url: str, method: str = "GET", body: object = None) -> bytes:
    headers = {"Content-Type": "application/json", "X-OpenStack-Ironic-API-Version": "latest"}
    data = None if body is None else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, data, headers, method=method), timeout=30
        ) as answer:
            return bytes(answer.read())
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{method} {url}: {error.code} {error.read()!r}") from None


def show(url: str) -> Json:
    return dict(json.loads(fetch(url)))


def until(is_so: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while not is_so():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)


def answers(url: str) -> bool:
    try:
        return bool(fetch(url))
    except (OSError, AssertionError):
        return False


def stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


class Machine:
    """Boots the agent when the BMC powers on with the agent's ISO, and kills it when the power goes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.boots = 0
        self.running = ExitStack()

    def follow_power(self) -> None:
        view = show(MACHINE)
        if view["boots"] == self.boots and view["os_running"]:
            return
        self.running.close()
        if view["boots"] != self.boots and view["os_running"]:
            self.boots = view["boots"]
            if view["booted_image"]:
                self.boot(fetch(view["booted_image"]), view["mac_address"])

    def boot(self, iso: bytes, mac_address: str) -> None:
        given = b" ".join(re.findall(rb"ipa-[a-z-]+=[^'\s\0]+", iso)).decode()
        assert "ipa-api-url" in given, "the ISO has no kernel parameters"
        command_line = self.directory / "cmdline"
        command_line.write_text(f"{given} ipa-listen-host=127.0.0.1 ipa-advertise-host=127.0.0.1")
        own = str(self.directory)
        sandbox = [
            *SANDBOX,
            "--ro-bind",
            str(command_line),
            "/proc/cmdline",
            "--bind",
            own,
            own,
            "--chdir",
            own,
        ]
        stand_in = [sys.executable, str(Path(__file__).resolve().with_name("stand_in.py")), mac_address]
        with open(self.directory / "agent.log", "ab") as log:
            self.running.callback(stop, subprocess.Popen(sandbox + stand_in, stdout=log, stderr=log))

    def run(self, verb: Json, ends_as: str) -> list[str]:
        """Returns what the hardware manager was asked to do."""
        events = self.directory / "events"
        events.write_text("")
        fetch(f"{NODE}/states/provision", "PUT", verb)

        def has_ended() -> bool:
            self.follow_power()
            node = show(NODE)
            return node["target_provision_state"] is None or "fail" in node["provision_state"]

        until(has_ended, verb["target"])
        node = show(NODE)
        assert node["provision_state"] == ends_as, (node["provision_state"], node["last_error"])
        print(f"{verb['target']}: {ends_as}", events.read_text().splitlines())
        return events.read_text().splitlines()


def provision(machine: Machine) -> None:
    view, disk = show(MACHINE), machine.directory / "disk"
    driver_info = {**view["driver_info"], "deploy_iso": f"{SIMULATOR}/images/agent.iso"}
    node = {"name": "ipa", "driver": "redfish", "driver_info": driver_info, "inspect_interface": "agent"}
    fetch(f"{CONDUCTOR}/v1/nodes", "POST", node)
    machine.run({"target": "manage"}, "manageable")

    machine.run({"target": "inspect"}, "manageable")
    properties = show(NODE)["properties"]
    assert (properties["memory_mb"], properties["cpu_arch"]) == (3072, "x86_64"), properties
    assert [port["address"] for port in show(f"{NODE}/ports")["ports"]] == [view["mac_address"]]
    assert show(f"{NODE}/inventory")["inventory"]["cpu"]["model_name"] == "Stand-in"

    polish = {"interface": "deploy", "step": "polish", "args": {"finish": "matt"}}
    assert machine.run({"target": "clean", "clean_steps": [polish]}, "manageable") == ["polish matt"]
    disk.write_bytes(b"a former tenant's")
    assert machine.run({"target": "provide"}, "available") == ["count_fans", "erase_devices"]
    assert disk.read_bytes() == b""

    url = f"{SIMULATOR}/images/good.img"
    image = fetch(url)
    info = {"image_source": url, "image_checksum": hashlib.sha256(image).hexdigest()}
    fetch(NODE, "PATCH", [{"op": "add", "path": "/instance_info", "value": info}])
    deploy = {"target": "active", "configdrive": {"user_data": "the user's marker"}}
    assert machine.run(deploy, "active") == ["write_image", "tune", "sync"]
    assert disk.read_bytes() == image
    assert b"the user's marker" in (machine.directory / "config-drive").read_bytes()
    assert show(MACHINE)["os_running"] and not show(MACHINE)["booted_image"]


def main(ironlease: str) -> None:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        machine = Machine(directory / "machine")
        machine.directory.mkdir()
        stack.callback(machine.running.close)
        log = stack.enter_context(open(directory / "conductor.log", "wb"))
        for arguments in [["sim", "--machines=1"], ["serve", f"--data-dir={directory / 'data'}"]]:
            stack.callback(stop, subprocess.Popen([ironlease, *arguments], stdout=log, stderr=log))
        try:
            until(lambda: answers(MACHINE) and answers(f"{CONDUCTOR}/v1/nodes"), "the servers")
            provision(machine)
        except BaseException:
            for path in directory.rglob("*.log"):
                print(f"== {path.name}\n{path.read_text()[-6000:]}", file=sys.stderr)
            raise


if __name__ == "__main__":
    main(sys.argv[1])
