"""What a project's member does through an unpatched Nova, and what goes wrong meanwhile."""

import base64
import json
import random
import socket
import subprocess
import unittest
from urllib.parse import urlsplit

import requests
from rig import (
    API,
    CLOUD,
    MACHINES,
    PROGRAM,
    SETTINGS,
    Json,
    Rig,
    answers,
    down,
    machine,
    serial_port,
    set_faults,
    spawn,
    until,
)

import openstack


class Stories(unittest.TestCase):
    rig: Rig

    @classmethod
    def setUpClass(cls) -> None:
        cls.rig = Rig()
        cls.addClassCleanup(cls.rig.close)
        cls.rig.enrol()

    def setUp(self) -> None:
        self.earlier_hints = len(self.rig.ok("GET", "/fleet/v1/hints")["hints"])
        self.await_hosts(len(MACHINES))

    def tearDown(self) -> None:
        """Each story leaves every machine free, and nothing in Neutron."""
        rig = self.rig
        for server in rig.member.compute.servers():
            rig.delete(server)
        for name in MACHINES:
            rig.rests_as(name, "available")
            node = rig.ok("GET", f"/v1/nodes/{name}")
            self.assertEqual(
                [node["instance_uuid"], node["lessee"], node["maintenance"]], [None, None, False]
            )
        until("the last port to go", lambda: not rig.ports())
        self.assertEqual(rig.ok("GET", "/fleet/v1/audit")["leaks"], [])

    def await_hosts(self, count: int) -> None:
        until("Nova to see the free hosts", lambda: self.rig.free_hosts() == count)

    def hints(self) -> list[Json]:
        hints = self.rig.ok("GET", "/fleet/v1/hints")["hints"]
        return list(hints[: len(hints) - self.earlier_hints])

    def assert_holds(self, host: str, image: str) -> None:
        self.assertIn(image.encode(), (CLOUD / "ironlease/disks" / host / "sda").read_bytes())

    def test_a_servers_life(self) -> None:
        rig, compute = self.rig, self.rig.member.compute
        # The most that Nova takes, and nothing that gzip can shrink.
        user_data = base64.b64encode(random.Random(1).randbytes(49_000)).decode()
        server = rig.becomes(rig.create(user_data=user_data), "ACTIVE")
        host = rig.host_of(server)
        self.assert_holds(host, "good.img")
        [port] = rig.ports()
        self.assertEqual(
            [port.mac_address, port.binding_host_id], [machine(host)["mac_address"], rig.node(host)["uuid"]]
        )

        compute.stop_server(server)
        rig.becomes(server, "SHUTOFF")
        self.assertEqual(machine(host)["power"], "power off")
        compute.start_server(server)
        rig.becomes(server, "ACTIVE")
        boots = machine(host)["boots"]
        compute.reboot_server(server, "HARD")
        rig.becomes(server, "ACTIVE")
        self.assertEqual(machine(host)["boots"], boots + 1)

        rebuild = {"rebuild": {"imageRef": rig.image("good-2.img")}}
        compute.post(f"/servers/{server.id}/action", json=rebuild, microversion="2.92").raise_for_status()
        rig.becomes(server, "ACTIVE")
        self.assert_holds(host, "good-2.img")
        compute.rescue_server(server, admin_pass="rescue-me")
        rig.becomes(server, "RESCUE")
        compute.unrescue_server(server)
        rig.becomes(server, "ACTIVE")
        self.assertEqual(self.hints(), [])

    def test_nova_is_given_a_servers_serial_console(self) -> None:
        rig = self.rig
        changes = {"/console_interface": "ipmitool-socat", "/driver_info/ipmi_port": 15012}
        for name in MACHINES:
            rig.ok(
                "PATCH",
                f"/v1/nodes/{name}",
                [{"op": "add", "path": k, "value": v} for k, v in changes.items()],
            )
            self.addCleanup(
                rig.ok, "PATCH", f"/v1/nodes/{name}", [{"op": "remove", "path": k} for k in changes]
            )
        with serial_port(machine(MACHINES[0])["driver_info"]) as port:
            server = rig.becomes(rig.create(), "ACTIVE")
            host = rig.host_of(server)
            rig.ok("PUT", f"/v1/nodes/{host}/states/console", {"enabled": True})
            console = rig.member.compute.create_console(server, "serial")
            # What Nova's proxy learns from that token.
            token = urlsplit(console["url"]).query.removeprefix("token=")
            address = rig.admin.compute.get(f"/os-console-auth-tokens/{token}", microversion="2.31").json()[
                "console"
            ]
            with socket.create_connection((address["host"], address["port"]), timeout=60) as proxy:
                proxy.sendall(b"?")
                self.assertEqual(port.recv(1), b"?")
                port.sendall(b"login:\n")
                self.assertIn(b"login:\n", proxy.makefile("rb"))
            rig.ok("PUT", f"/v1/nodes/{host}/states/console", {"enabled": False})

    def test_nova_hears_of_a_machine_that_is_switched_off(self) -> None:
        server = self.rig.becomes(self.rig.create(), "ACTIVE")
        info = machine(self.rig.host_of(server))["driver_info"]
        reset = f"{info['redfish_address']}/redfish/v1/Systems/1/Actions/ComputerSystem.Reset"
        login = (info["redfish_username"], info["redfish_password"])
        for action, status in ("ForceOff", "SHUTOFF"), ("On", "ACTIVE"):
            requests.post(reset, json={"ResetType": action}, auth=login, timeout=30).raise_for_status()
            self.rig.becomes(server, status)

    def test_a_tenant_sees_its_node_and_nothing_of_the_bmc(self) -> None:
        rig = self.rig
        self.assertEqual(
            requests.get(f"{API}/v1/nodes", headers={"X-Auth-Token": "x"}, timeout=30).status_code, 401
        )
        self.assertEqual(rig.call("GET", "/v1/nodes", cloud=rig.member).json()["nodes"], [])
        host = rig.host_of(rig.becomes(rig.create(), "ACTIVE"))
        [node] = rig.call("GET", "/v1/nodes/detail", cloud=rig.member).json()["nodes"]
        self.assertEqual(
            [node["name"], node["lessee"], node["driver_info"]], [host, rig.member.current_project_id, {}]
        )
        undeploy = rig.call("PUT", f"/v1/nodes/{host}/states/provision", {"target": "deleted"}, rig.member)
        self.assertEqual(undeploy.status_code, 403)

    def test_a_service_that_would_see_no_fleet_is_told_why(self) -> None:
        self.assertEqual(self.rig.call("GET", "/v1/nodes", cloud=self.rig.admin).json()["nodes"], [])
        self.assertIn("finds no valid host", (CLOUD / "ironlease/serve.log").read_text())
        for cloud, level in ("service", "ok"), ("admin", "warn"):
            doctor = [PROGRAM, "doctor", "--json", f"--caller-cloud={cloud}", *SETTINGS]
            findings = json.loads(subprocess.run(doctor, capture_output=True, check=True).stdout)["findings"]
            self.assertEqual(
                [it["level"] for it in findings if it["check"] == "openstack"], ["ok"] * 3 + [level]
            )

    def test_an_import_logs_in_through_keystone(self) -> None:
        target = "http://127.0.0.1:15013"
        conductor = spawn(
            "serve", "--listen=127.0.0.1:15013", f"--data-dir={CLOUD}/ironlease/new", SETTINGS[2]
        )
        self.addCleanup(conductor.wait)
        self.addCleanup(conductor.terminate)
        until("the second conductor", lambda: answers(f"{target}/readyz"))

        def run(cloud: str) -> subprocess.CompletedProcess[str]:
            line = [PROGRAM, "import", "ironic", f"--source-cloud={cloud}", f"--url={target}"]
            return subprocess.run(line, capture_output=True, text=True, check=False)

        self.assertIn("refuses the login", run("admin").stderr)
        imported = run("system")
        nodes = requests.get(f"{target}/fleet/v1/nodes", timeout=30).json()["nodes"]
        self.assertEqual(sorted(node["name"] for node in nodes), MACHINES, imported)

    def test_a_server_is_deleted_in_mid_deploy(self) -> None:
        for name in MACHINES:
            set_faults(name, "stalls_media")
        server = self.rig.create()
        host = self.rig.host_of(server)
        until("the stall", lambda: self.rig.node(host)["step"] == "insert_boot_medium")
        self.rig.member.compute.delete_server(server)
        until("the undeploy", lambda: self.rig.node(host)["operation"] != "deploy")
        for name in MACHINES:
            set_faults(name)
        until("the server to be gone", lambda: not list(self.rig.member.compute.servers()))
        self.assertEqual(self.hints(), [])

    def test_a_bad_image_is_tried_once_and_its_user_is_told_why(self) -> None:
        boots = [machine(name)["boots"] for name in MACHINES]
        fault = self.rig.becomes(self.rig.create("half.img"), "ERROR").fault["message"]
        print(f"\nThe user reads: {fault}")
        self.assertIn("[client/image_invalid/change_request]", fault)
        [hint] = self.hints()
        others = [
            number for number, name in enumerate(MACHINES) if self.rig.node(name)["uuid"] != hint["node"]
        ]
        self.assertEqual([machine(MACHINES[it])["boots"] for it in others], [boots[it] for it in others])

    def test_a_dead_host_gets_a_ticket_and_the_server_another_host(self) -> None:
        rig, tickets = self.rig, "/fleet/v1/tickets?state=open"
        # Nova's choice is its own, so the hosts that it leaves are mended.
        for name in MACHINES:
            set_faults(name, "will_not_power_on")
        server = rig.create()
        dead = rig.host_of(server)
        for name in set(MACHINES) - {dead}:
            set_faults(name)
        rig.becomes(server, "ACTIVE")
        self.assertNotEqual(rig.host_of(server), dead)
        [ticket] = until("a ticket", lambda: rig.ok("GET", tickets)["tickets"])
        self.assertEqual([ticket["node_name"], ticket["hint"]["code"]], [dead, "power_on_failed"])
        self.assertTrue(rig.ok("GET", f"/v1/nodes/{dead}")["maintenance"])

        set_faults(dead)
        until("the node to rest", lambda: rig.node(dead)["operation"] is None)
        rig.ok("POST", f"/fleet/v1/tickets/{ticket['uuid']}/resolve", {})

    def test_the_neutron_interface_keeps_the_agent_off_the_tenants_network(self) -> None:
        rig, network = self.rig, self.rig.member.network
        own = network.create_network(name=f"own-{random.getrandbits(32)}")
        network.create_subnet(network_id=own.id, ip_version=4, cidr="10.9.0.0/24")
        for name in MACHINES:
            self.set_interface(name, "neutron")
            self.addCleanup(self.set_interface, name, "flat")
            set_faults(name, "stalls_power_on")
        server = rig.create(network=own.name)
        host = rig.host_of(server)
        until("the agent's start", lambda: machine(host)["commands"][-1]["what"] == "power_on")
        bound = {port.network_id: port.status for port in rig.ports() if port.binding_host_id}
        self.assertEqual(bound, {network.find_network("flat").id: "ACTIVE"})

        for name in MACHINES:
            set_faults(name)
        rig.becomes(server, "ACTIVE")
        [port] = rig.ports()
        self.assertEqual([port.network_id, port.status], [own.id, "ACTIVE"])
        self.assertEqual(port.binding_profile["local_link_information"][0]["switch_info"], "switch1")

    def set_interface(self, name: str, interface: str) -> None:
        self.rig.ok(
            "PATCH", f"/v1/nodes/{name}", [{"op": "add", "path": "/network_interface", "value": interface}]
        )

    def test_the_audit_finds_and_deletes_a_port_that_no_node_needs(self) -> None:
        rig, name = self.rig, MACHINES[0]
        set_faults(name, "stalls_power_on")
        rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": "manage"})
        rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": "provide"})
        [port] = until("the agent's port", rig.ports)
        self.assertEqual(rig.ok("GET", "/fleet/v1/audit")["leaks"], [])
        set_faults(name)
        rig.rests_as(name, "available")
        until("that port to go", lambda: not rig.ports())

        fields = {key: port[key] for key in ["network_id", "description"]}
        late = openstack.connect("service").network.create_port(**fields)
        [leak] = rig.ok("GET", "/fleet/v1/audit")["leaks"]
        self.assertEqual([leak["kind"], leak["name"]], ["network_port", late.id])
        token = {"IRONLEASE_TOKEN": rig.system.auth_token, "IRONLEASE_URL": API}
        subprocess.run([PROGRAM, "audit", "--repair"], env=token, capture_output=True, check=True)

    def test_a_conductor_is_killed_at_each_stage(self) -> None:
        rig = self.rig
        for fault, step in (
            ("stalls_media", "insert_boot_medium"),
            ("stalls_power_on", "power_on"),
            ("stalls_boot", "await_agent"),
        ):
            with self.subTest(step):
                self.await_hosts(len(MACHINES))
                for name in MACHINES:
                    set_faults(name, fault)
                server = rig.create()
                host = rig.host_of(server)
                until(step, lambda host=host, step=step: rig.node(host)["step"] == step)
                rig.kill_conductor()
                for name in MACHINES:
                    set_faults(name)
                rig.start_conductor()
                rig.becomes(server, "ACTIVE")
                self.assertEqual(rig.host_of(server), host)
                rig.delete(server)
        self.assertEqual(self.hints(), [])

    def test_a_deploy_outlasts_each_service_being_down(self) -> None:
        rig = self.rig
        for service, step in ("neutron", "connect"), ("keystone", "power_on"):
            with self.subTest(service):
                self.await_hosts(len(MACHINES))
                for name in MACHINES:
                    set_faults(name, "stalls_media")
                server = rig.create()
                host = rig.host_of(server)
                until("the stall", lambda host=host: rig.node(host)["step"] == "insert_boot_medium")
                with down(service):
                    for name in MACHINES:
                        set_faults(name, "stalls_power_on")
                    until(step, lambda host=host, step=step: rig.node(host)["step"] == step)
                for name in MACHINES:
                    set_faults(name)
                rig.becomes(server, "ACTIVE")
                rig.delete(server)
        self.assertEqual(self.hints(), [])

    def test_a_deploy_waits_for_glance(self) -> None:
        rig, name = self.rig, MACHINES[0]
        patch = [{"op": "add", "path": "/instance_info/image_source", "value": rig.image("good-3.img")}]
        rig.ok("PATCH", f"/v1/nodes/{name}", patch)
        with down("glance"):
            rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": "active"})
            until("the check", lambda: rig.node(name)["step"] == "check_image")
        rig.rests_as(name, "active")
        self.assert_holds(name, "good-3.img")
        rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": "deleted"})
        self.assertEqual(self.hints(), [])
