"""Ironlease's own instances and stacks on Neutron's networks."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from rig import MACHINES, SIM, Json, down, machine, until
from story import Story

import openstack

IMAGE = f"{SIM}/images/good.img"


class Instances(Story):
    def run_ok(self, *arguments: str, cloud: Json = None) -> Json:
        done = self.rig.ironlease(*arguments, "--json", cloud=cloud)
        self.assertEqual(done.returncode, 0, done)
        return json.loads(done.stdout)

    @contextmanager
    def added(self, network: str, cloud: Json = None) -> Iterator[None]:
        self.run_ok("network", "add", network, cloud=cloud)
        try:
            yield
        finally:
            self.run_ok("network", "delete", network)

    def test_an_instance_has_a_port_and_what_neutron_knows_of_its_network(self) -> None:
        rig, route = self.rig, {"destination": "172.16.0.0/12", "nexthop": "10.9.0.254"}
        own = rig.own_network(dns_nameservers=["10.9.0.53"], host_routes=[route])
        self.use_switches()
        create = [
            "instance",
            "create",
            "web",
            f"--image=glance://{rig.image('good.img')}",
            f"--network={own.name}",
        ]
        self.assertIn("ironlease network add", rig.ironlease(*create).stderr)
        with self.added(own.name):
            instance = self.run_ok(*create)
            [port] = until("the agent's port to go", lambda: len(ports := rig.ports()) == 1 and ports)
            address, told = port.fixed_ips[0]["ip_address"], instance["network_data"]
            self.assertEqual(
                [port.network_id, port.status, port.binding_host_id, port.mac_address, [address]],
                [
                    own.id,
                    "ACTIVE",
                    instance["node"],
                    machine(instance["node_name"])["mac_address"],
                    instance["addresses"],
                ],
            )
            self.assertEqual(
                [told["links"][0]["mtu"], told["services"][0]["address"]], [own.mtu, "10.9.0.53"]
            )
            self.assertEqual(
                [it["gateway"] for it in told["networks"][0]["routes"]], ["10.9.0.1", "10.9.0.254"]
            )
            self.assert_holds(instance["node_name"], address)
            self.run_ok("instance", "delete", "web")
            # Neutron refuses this while the network has a port.
            rig.member.network.delete_network(own)

    def test_a_stack_shares_a_network_with_nova_and_leaves_no_port(self) -> None:
        rig = self.rig
        server = rig.becomes(rig.create(), "ACTIVE")
        taken = rig.ports()[0].fixed_ips[0]["ip_address"]

        def stack(address: str, status: str) -> Json:
            port = {"network": "flat", "fixed_ips": [{"ip_address": address}]}
            web = {"image": IMAGE, "flavor": "baremetal", "networks": [{"port": {"get_resource": "port"}}]}
            resources = {
                "port": {"type": "OS::Neutron::Port", "properties": port},
                "web": {"type": "OS::Nova::Server", "properties": web},
            }
            template = {"heat_template_version": "2021-04-16", "resources": resources}
            rig.ok("POST", "/heat/v1/admin/stacks", {"stack_name": "app", "template": template})
            ended = until(
                "the stack", lambda: [it for it in stacks() if "PROGRESS" not in it["stack_status"]]
            )[0]
            self.assertEqual(ended["stack_status"], status, ended)
            return ended

        def stacks() -> Json:
            return rig.ok("GET", "/heat/v1/admin/stacks")["stacks"]

        with self.added("flat"):
            self.assertEqual(stack(taken, "CREATE_FAILED")["hint"]["code"], "network_unusable")
            rig.ok("DELETE", "/heat/v1/admin/stacks/app")
            until("the stack to go", lambda: not stacks())
            free = "192.0.2.200" if taken != "192.0.2.200" else "192.0.2.201"
            stack(free, "CREATE_COMPLETE")
            self.assertEqual({port.fixed_ips[0]["ip_address"] for port in rig.ports()}, {taken, free})
            with down("neutron"):
                rig.ok("DELETE", "/heat/v1/admin/stacks/app")
                until("the reason", lambda: "Neutron cannot be reached" in stacks()[0]["stack_status_reason"])
            until("the stack to go", lambda: not stacks())
            self.assertEqual(
                [it.device_id for it in rig.ports() if it.device_owner != "baremetal:none"], [server.id]
            )
            self.assertNotIn(free, [port.fixed_ips[0]["ip_address"] for port in rig.ports()])

    def test_a_member_has_its_own_networks_and_no_others(self) -> None:
        rig, member = self.rig, self.rig.member
        service = openstack.connect("service")
        foreign = rig.admin.network.create_network(name="foreign")
        self.addCleanup(rig.admin.network.delete_network, foreign)
        # Neutron then shows it to the conductors as shared.
        rig.admin.network.create_rbac_policy(
            object_type="network",
            object_id=foreign.id,
            action="access_as_shared",
            target_project_id=service.current_project_id,
        )
        self.assertIn("another project's", rig.ironlease("network", "add", foreign.id, cloud=member).stderr)
        own = rig.own_network()
        with self.added("foreign"), self.added("flat"), self.added(own.name, cloud=member):
            listed = rig.call("GET", "/fleet/v1/networks", cloud=member).json()["networks"]
            self.assertEqual({network["name"] for network in listed}, {"flat", own.name})
            public = f"glance://{rig.admin.image.find_image('blank').id}"
            for network, address, why in (
                ("flat", "192.0.2.77", "Only the network's own project"),
                (own.name, "10.9.0.1", "gateway"),
                (own.name, "10.9.0.77", "image_invalid"),
            ):
                request = {
                    "name": "web",
                    "image": public,
                    "networks": [{"network": network, "fixed_ip": address}],
                }
                self.assertIn(why, rig.call("POST", "/fleet/v1/instances?wait=true", request, member).text)
                self.assertEqual(
                    {port.project_id for port in rig.ports()} - {member.current_project_id}, set()
                )
                rig.ok("DELETE", "/fleet/v1/instances/web?wait=true")

    def test_a_port_that_was_changed_in_neutron_is_reported_and_stops_a_rebuild(self) -> None:
        rig, neutron = self.rig, self.rig.admin.network

        def assert_drift(what: str) -> None:
            [missing] = rig.ok("GET", "/fleet/v1/audit")["missing"]
            self.assertEqual([missing["name"], what in missing["detail"]], [port.id, True])
            self.assertIn(what, rig.ironlease("instance", "rebuild", "web").stderr)
            self.assertEqual(machine(MACHINES[0])["boots"], boots)

        with self.added("flat"):
            self.run_ok(
                "instance",
                "create",
                "web",
                f"--image={IMAGE}",
                "--network=flat",
                f"--candidate={MACHINES[0]}",
            )
            [port], boots = rig.ports(), machine(MACHINES[0])["boots"]
            neutron.update_port(port.id, description="edited", device_id="")
            self.assertEqual(rig.ironlease("audit").returncode, 0)
            other = "192.0.2.200" if port.fixed_ips[0]["ip_address"] != "192.0.2.200" else "192.0.2.201"
            neutron.update_port(port.id, fixed_ips=[{"ip_address": other}])
            assert_drift("has lost an address")
            neutron.delete_port(port)
            assert_drift("has been deleted")
            self.run_ok("instance", "delete", "web")

    def test_a_restored_port_has_its_old_address_if_that_is_free(self) -> None:
        rig, stack = self.rig, "/heat/v1/admin/stacks/app"

        def template(**resources: Json) -> Json:
            return {"template": {"heat_template_version": "2021-04-16", "resources": resources}}

        def after(method: str, path: str, body: Json = None) -> list[str]:
            rig.ok(method, path, body)
            until("the stack", lambda: rig.ok("GET", stack)["stack"]["stack_status"].endswith("COMPLETE"))
            return sorted(port.fixed_ips[0]["ip_address"] for port in rig.ports())

        with self.added("flat"):
            port = {"type": "OS::Neutron::Port", "properties": {"network": "flat"}}
            old = after("POST", "/heat/v1/admin/stacks", {"stack_name": "app", **template(port=port)})
            after("POST", f"{stack}/snapshots", {"name": "first"})
            self.assertEqual(after("PUT", stack, template()), [])
            self.assertEqual(after("POST", f"{stack}/snapshots/first/restore"), old)
            after("PUT", stack, template())
            network = rig.admin.network.find_network("flat").id
            taker = rig.admin.network.create_port(network_id=network, fixed_ips=[{"ip_address": old[0]}])
            self.assertEqual(len(after("POST", f"{stack}/snapshots/first/restore")), 2)
            rig.admin.network.delete_port(taker)
            rig.ok("DELETE", stack)
            until("the stack to go", lambda: not rig.ok("GET", "/heat/v1/admin/stacks")["stacks"])
