"""What a project's member does through an unpatched Nova."""

import base64
import json
import random
import socket
import subprocess
from urllib.parse import urlsplit

import requests
from rig import (
    API,
    CLOUD,
    MACHINES,
    PROGRAM,
    SETTINGS,
    machine,
    openstack_command,
    restart,
    serial_port,
    set_all_faults,
    set_faults,
    until,
)
from story import Story

import openstack


class Servers(Story):
    def test_a_servers_life(self) -> None:
        rig = self.rig
        # The most that Nova takes, and nothing that gzip can shrink.
        user_data = CLOUD / "ironlease/user-data"
        user_data.write_bytes(base64.b85encode(random.Random(1).randbytes(39_000)))
        request = ["--flavor=baremetal", "--network=flat", f"--image={rig.image('good.img')}"]
        created = openstack_command(
            "server", "create", *request, f"--user-data={user_data}", "-f", "json", "one"
        )
        server = rig.becomes(rig.member.compute.get_server(created["id"]), "ACTIVE")
        host = rig.host_of(server)
        self.assert_holds(host, "good.img")
        [port] = rig.ports()
        self.assertEqual(
            [port.mac_address, port.binding_host_id], [machine(host)["mac_address"], rig.node(host)["uuid"]]
        )

        def run(status: str, *verb: str) -> None:
            openstack_command("server", *verb, "one")
            rig.becomes(server, status)

        run("SHUTOFF", "stop")
        self.assertEqual(machine(host)["power"], "power off")
        run("ACTIVE", "start")
        boots = machine(host)["boots"]
        run("ACTIVE", "reboot")
        run("ACTIVE", "reboot", "--hard")
        self.assertEqual(machine(host)["boots"], boots + 2)
        run("ACTIVE", "rebuild", "--os-compute-api-version=2.92", f"--image={rig.image('good-2.img')}")
        self.assert_holds(host, "good-2.img")
        run("RESCUE", "rescue", "--password=rescue-me")
        run("ACTIVE", "unrescue")
        openstack_command("server", "delete", "one")
        until("the server to be gone", lambda: not list(rig.member.compute.servers()))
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
            console = openstack_command("console", "url", "show", "--serial", "-f", "json", "one")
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
                [it["level"] for it in findings if it["check"] == "openstack"], ["ok"] * 4 + [level]
            )

    def test_a_server_is_deleted_in_mid_deploy(self) -> None:
        set_all_faults("stalls_media")
        server = self.rig.create()
        host = self.rig.host_of(server)
        until("the stall", lambda: self.rig.node(host)["step"] == "insert_boot_medium")
        self.rig.member.compute.delete_server(server)
        until("the undeploy", lambda: self.rig.node(host)["operation"] != "deploy")
        set_all_faults()
        until("the server to be gone", lambda: not list(self.rig.member.compute.servers()))
        self.assertEqual(self.hints(), [])

    def test_the_neutron_interface_keeps_the_agent_off_the_tenants_network(self) -> None:
        rig, network = self.rig, self.rig.member.network
        own = rig.own_network()
        self.use_switches()
        set_all_faults("stalls_power_on")
        server = rig.create(network=own.name)
        host = rig.host_of(server)
        until("the agent's start", lambda: machine(host)["commands"][-1]["what"] == "power_on")
        bound = {port.network_id: port.status for port in rig.ports() if port.binding_host_id}
        self.assertEqual(bound, {network.find_network("flat").id: "ACTIVE"})

        set_all_faults()
        rig.becomes(server, "ACTIVE")
        [port] = rig.ports()
        self.assertEqual([port.network_id, port.status], [own.id, "ACTIVE"])
        self.assertEqual(port.binding_profile["local_link_information"][0]["switch_info"], "switch1")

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
        self.assertEqual(rig.ironlease("audit", "--repair").returncode, 0)

    def test_a_projects_network_does_not_pass_for_the_provisioning_network(self) -> None:
        rig, name = self.rig, MACHINES[0]
        twin = rig.member.network.create_network(name="flat")
        self.addCleanup(rig.member.network.delete_network, twin)
        for verb in "manage", "provide":
            rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": verb})
        rig.rests_as(name, "available")
        self.assertEqual(self.hints(), [])

    def test_nova_keeps_to_its_shard(self) -> None:
        rig, settings = self.rig, CLOUD / "extra/nova.conf"
        usual = settings.read_text()
        for name, shard in zip(MACHINES, ["east", "west", "west"], strict=True):
            rig.set(name, shard=shard)
        try:
            settings.write_text(f"{usual}[ironic]\nshard=west\n")
            restart("compute")
            for name in MACHINES:
                rig.set(name, resource_class="other")
            # Nova keeps what it last knew of the node in the other shard.
            self.await_hosts(1)
            self.assertEqual(rig.free_hosts("OTHER"), 2)
        finally:
            for name in MACHINES:
                rig.set(name, resource_class="baremetal")
            settings.write_text(usual)
            restart("compute")
