"""Whose fault a failed build is, as Nova and its user learn it."""

from rig import MACHINES, machine, set_all_faults, set_faults, until
from story import Story


class Blame(Story):
    def test_a_bad_image_is_tried_once_and_its_user_is_told_why(self) -> None:
        boots = [machine(name)["boots"] for name in MACHINES]
        fault = self.rig.becomes(self.rig.create_from_bad_image(), "ERROR").fault["message"]
        print(f"\nThe user reads: {fault}")
        self.assertIn("[client/image_invalid/change_request]", fault)
        [hint] = self.hints()
        others = [
            number for number, name in enumerate(MACHINES) if self.rig.node(name)["uuid"] != hint["node"]
        ]
        self.assertEqual([machine(MACHINES[it])["boots"] for it in others], [boots[it] for it in others])

    def test_a_dead_host_gets_a_ticket_and_the_server_another_host(self) -> None:
        rig, tickets = self.rig, "/fleet/v1/tickets?state=open"

        def deploys(name: str) -> int:
            history = rig.ok("GET", f"/v1/nodes/{name}/history")["history"]
            return sum("from available to deploying" in it["event"] for it in history)

        earlier = {name: deploys(name) for name in MACHINES}
        # Nova's choice is its own, so the hosts that it leaves are mended.
        set_all_faults("will_not_power_on")
        server = rig.create()
        dead = rig.host_of(server)
        for name in set(MACHINES) - {dead}:
            set_faults(name)
        rig.becomes(server, "ACTIVE")
        self.assertNotEqual(rig.host_of(server), dead)
        [ticket] = until("a ticket", lambda: rig.ok("GET", tickets)["tickets"])
        self.assertEqual([ticket["node_name"], ticket["hint"]["code"]], [dead, "power_on_failed"])
        self.assertTrue(rig.ok("GET", f"/v1/nodes/{dead}")["maintenance"])
        self.assertEqual(deploys(dead), earlier[dead] + 1)

        set_faults(dead)
        until("the node to rest", lambda: rig.node(dead)["operation"] is None)
        rig.ok("POST", f"/fleet/v1/tickets/{ticket['uuid']}/resolve", {})

    def test_a_disabled_port_is_its_users_fault(self) -> None:
        rig, neutron = self.rig, self.rig.member.network
        self.use_switches()
        boots = [machine(name)["boots"] for name in MACHINES]
        port = neutron.create_port(network_id=rig.own_network().id, is_admin_state_up=False)
        flavor, networks = rig.member.compute.find_flavor("baremetal").id, [{"port": port.id}]
        server = rig.member.compute.create_server(
            name="one", image_id=rig.image("good.img"), flavor_id=flavor, networks=networks
        )
        fault = rig.becomes(server, "ERROR").fault["message"]
        neutron.delete_port(port)
        self.assertIn("[client/network_unusable/change_request] Enable the port", fault)
        [hint] = self.hints()
        others = [number for number, name in enumerate(MACHINES) if rig.node(name)["uuid"] != hint["node"]]
        self.assertEqual([machine(MACHINES[it])["boots"] for it in others], [boots[it] for it in others])

    def test_a_cable_to_an_unknown_switch_is_named_and_holds_no_host(self) -> None:
        rig, name = self.rig, MACHINES[0]
        self.use_switches()
        [port] = rig.ok("GET", f"/v1/ports/detail?node={name}")["ports"]

        def cable_to(switch: str) -> None:
            link = {**port["local_link_connection"], "switch_info": switch, "switch_id": "02:00:00:00:00:09"}
            rig.ok("PUT", f"/v1/nodes/{name}/maintenance", {})
            rig.ok(
                "PATCH",
                f"/v1/ports/{port['uuid']}",
                [{"op": "add", "path": "/local_link_connection", "value": link}],
            )
            rig.ok("DELETE", f"/v1/nodes/{name}/maintenance")

        def provide() -> None:
            for verb in "manage", "provide":
                rig.ok("PUT", f"/v1/nodes/{name}/states/provision", {"target": verb})

        cable_to("no-such-switch")
        provide()
        rig.rests_as(name, "clean failed")
        [hint] = self.hints()
        self.assertEqual(hint["code"], "network_service_failed")
        self.assertIn("Check the local_link_connection", hint["message"])
        cable_to("switch1")
        provide()
