"""A conductor and three simulated machines, under the cloud that scripts/test-openstack has started."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import requests

import openstack

CLOUD = Path(os.environ["OPENSTACK_DIR"])
PROGRAM = os.environ["CONDUCTOR_PROGRAM"]
API, SIM = "http://127.0.0.1:15010", "http://127.0.0.1:15011"
MACHINES = ["sim-0000", "sim-0001", "sim-0002"]
SETTINGS = [
    f"--data-dir={CLOUD}/ironlease/data",
    "--openstack-cloud=service",
    "--auth-keystone=true",
    "--openstack-provisioning-network=flat",
    f"--agent-iso={SIM}/images/agent.iso",
    "--polls-interval=2s",
    "--timeouts-boot=8s",
    "--timeouts-power=15s",
]
TIMEOUT_SECS = 120

T = TypeVar("T")
Json = Any


def until(what: str, found: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + TIMEOUT_SECS
    while time.monotonic() < deadline:
        if value := found():
            return value
        time.sleep(0.2)
    raise TimeoutError(f"waited in vain for {what}; the logs are in {CLOUD}")


def answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def spawn(name: str, *arguments: str) -> subprocess.Popen[bytes]:
    with open(CLOUD / "ironlease" / f"{name}.log", "ab") as log:
        return subprocess.Popen([PROGRAM, name, *arguments], stdout=log, stderr=log)


def machine(name: str) -> Json:
    return requests.get(f"{SIM}/sim/machines/{name}", timeout=30).json()


def driver_info(name: str) -> Json:
    """As Ironic needs it, which takes an address's path for the root, and has one session for a host."""
    info = machine(name)["driver_info"]
    root = f"{info['redfish_address']}/redfish/v1/"
    return {**info, "redfish_address": root, "redfish_auth_type": "basic", "redfish_verify_ca": False}


def set_faults(name: str, *faults: str) -> None:
    requests.put(f"{SIM}/sim/machines/{name}/faults", json=faults, timeout=30).raise_for_status()


def set_all_faults(*faults: str) -> None:
    for name in MACHINES:
        set_faults(name, *faults)


def restart(service: str) -> None:
    subprocess.run([os.environ["OPENSTACK_PEER"], CLOUD, "15000", "restart", service], check=True)


@contextmanager
def down(*services: str) -> Iterator[None]:
    for service in services:
        os.killpg(int((CLOUD / f"{service}.pid").read_text()), signal.SIGKILL)
    try:
        yield
    finally:
        for service in services:
            restart(service)


def openstack_command(*arguments: str) -> Json:
    """As the project's member. Returns what it prints, for `-f json`."""
    line = [str(CLOUD / "openstack"), "--os-cloud=member", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "json" in arguments else None


@contextmanager
def serial_port(login: Json) -> Iterator[socket.socket]:
    """Starts OpenIPMI's BMC on the UDP port 15012. Gives the machine's end of its serial port."""
    directory = CLOUD / "ironlease"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (directory / "lan.conf").write_text(
            'name "bmc"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 15012\npriv_limit admin\n'
            f'guid {"a" * 32}\nendlan\nsol "tcp:127.0.0.1:{listener.getsockname()[1]}" 115200\n'
            f'user 2 true "{login["redfish_username"]}" "{login["redfish_password"]}" admin 10 md5\n'
        )
        (directory / "bmc.emu").write_text(
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n"
        )
        line = ["ipmi_sim", "-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", "."]
        with subprocess.Popen(
            line, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as bmc:
            try:
                listener.settimeout(TIMEOUT_SECS)
                with listener.accept()[0] as port:
                    port.settimeout(TIMEOUT_SECS)
                    yield port
            finally:
                bmc.kill()


class Rig:
    def __init__(self) -> None:
        shutil.rmtree(CLOUD / "ironlease", ignore_errors=True)
        (CLOUD / "ironlease").mkdir()
        self.sim = spawn(
            "sim", "--listen=127.0.0.1:15011", "--machines=3", f"--agents={CLOUD}/ironlease/disks"
        )
        self.conductor: subprocess.Popen[bytes] | None = None
        self.admin, self.member, self.system = map(openstack.connect, ["admin", "member", "system"])
        self.images: dict[str, str] = {}

    def start_conductor(self, url: str = API) -> None:
        self.conductor = spawn("serve", f"--listen={url.removeprefix('http://')}", *SETTINGS)
        until("the conductor", lambda: answers(f"{url}/readyz"))

    def kill_conductor(self) -> None:
        assert self.conductor
        self.conductor.kill()
        self.conductor.wait()

    def close(self) -> None:
        for process in filter(None, [self.conductor, self.sim]):
            process.terminate()
            process.wait()

    def call(self, method: str, path: str, body: Json = None, cloud: Json = None) -> requests.Response:
        headers = {"X-OpenStack-Ironic-API-Version": "latest"}
        session = (cloud or self.system).session
        return session.request(API + path, method, json=body, headers=headers, raise_exc=False)

    def ok(self, method: str, path: str, body: Json = None) -> Json:
        answer = self.call(method, path, body)
        assert answer.ok, f"{method} {path}: {answer.text}"
        return answer.json() if answer.content else None

    def ironlease(
        self, *arguments: str, cloud: Json = None, url: str = API
    ) -> subprocess.CompletedProcess[str]:
        login = {"IRONLEASE_TOKEN": (cloud or self.system).auth_token, "IRONLEASE_URL": url}
        line = [PROGRAM, *arguments]
        return subprocess.run(line, env=os.environ | login, capture_output=True, text=True, check=False)

    def set(self, name: str, **fields: Json) -> None:
        patch = [{"op": "add", "path": f"/{key}", "value": value} for key, value in fields.items()]
        self.ok("PATCH", f"/v1/nodes/{name}", patch)

    def node(self, name: str) -> Json:
        return self.ok("GET", f"/fleet/v1/nodes/{name}")

    def rests_as(self, name: str, state: str) -> None:
        def is_there() -> bool:
            node = self.ok("GET", f"/v1/nodes/{name}")
            assert state != "manageable" or node["last_error"] is None, node["last_error"]
            is_idle = self.conductor is None or self.node(name)["operation"] is None
            return node["provision_state"] == state and node["reservation"] is None and is_idle

        until(f"{name} to be {state}", is_there)

    def enrol(self, **fields: Json) -> None:
        until("the simulator", lambda: answers(f"{SIM}/sim/machines"))
        for number, name in enumerate(MACHINES):
            node = {
                # Nova keeps what it knows of a node under its UUID.
                "uuid": f"00000000-0000-4000-8000-00000000000{number}",
                "name": name,
                "driver": "redfish",
                "driver_info": driver_info(name),
                "resource_class": "baremetal",
                **fields,
            }
            link = {"switch_id": "02:00:00:00:00:01", "switch_info": "switch1", "port_id": f"eth{number}"}
            port = {"address": machine(name)["mac_address"], "physical_network": "physnet1"}
            uuid = self.ok("POST", "/v1/nodes", node)["uuid"]
            self.ok("POST", "/v1/ports", {**port, "node_uuid": uuid, "local_link_connection": link})
        for verb, state in ("manage", "manageable"), ("provide", "available"):
            for name in MACHINES:
                self.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": verb})
            for name in MACHINES:
                self.rests_as(name, state)
        # It exits if it finds no bare-metal API as it starts.
        restart("compute")
        until("Nova to map its host", lambda: list(self.admin.compute.hypervisors()))

    def free_hosts(self, resource_class: str = "BAREMETAL") -> int:
        path = f"/allocation_candidates?resources=CUSTOM_{resource_class}:1"
        return len(self.admin.placement.get(path, microversion="1.29").json().get("allocation_requests", []))

    def image(self, name: str) -> str:
        """One of the simulator's, as a private image of the member's project."""
        if name not in self.images:
            data = requests.get(f"{SIM}/images/{name}", timeout=30).content
            fields = {"disk_format": "raw", "container_format": "bare", "visibility": "private"}
            self.images[name] = self.member.image.create_image(
                name, data=data, allow_duplicates=True, **fields
            ).id
        return self.images[name]

    def create(self, image: str = "good.img", network: str = "flat", **more: Json) -> Json:
        compute, networks = self.member.compute, [{"uuid": self.member.network.find_network(network).id}]
        flavor = compute.find_flavor("baremetal").id
        return compute.create_server(
            name="one", image_id=self.image(image), flavor_id=flavor, networks=networks, **more
        )

    def create_from_bad_image(self) -> Json:
        """VirtualBox's format, which Glance takes and no agent writes."""
        if "bad" not in self.images:
            data = (bytes(64) + bytes.fromhex("7f10dabe")).ljust(1 << 20, b"\0")
            fields = {"disk_format": "vdi", "container_format": "bare", "visibility": "private"}
            self.images["bad"] = self.member.image.create_image(
                "bad", data=data, allow_duplicates=True, **fields
            ).id
        return self.create("bad")

    def becomes(self, server: Json, status: str, meanwhile: Callable[[], None] = lambda: None) -> Json:
        def is_there() -> Json:
            meanwhile()
            now = self.member.compute.get_server(server.id)
            assert now.status != "ERROR" or status == "ERROR", now.fault
            return now if now.status == status and now.task_state is None else None

        return until(f"the server to be {status}", is_there)

    def host_of(self, server: Json) -> str:
        path = f"/v1/nodes?instance_uuid={server.id}"
        return str(until("a host", lambda: self.ok("GET", path)["nodes"])[0]["name"])

    def delete(self, server: Json) -> None:
        def is_gone() -> bool:
            return all(other.id != server.id for other in self.member.compute.servers())

        self.member.compute.delete_server(server.id)
        until("the server to be gone", is_gone)

    def own_network(self, **subnet: Json) -> Json:
        """A VLAN of the member's project."""
        neutron = self.member.network
        network = neutron.create_network(name=f"own-{uuid4().hex[:8]}")
        neutron.create_subnet(network_id=network.id, ip_version=4, cidr="10.9.0.0/24", **subnet)
        return network

    def ports(self) -> list[Json]:
        return list(self.admin.network.ports())
