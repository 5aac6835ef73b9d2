"""Servers while the conductor is killed, or a service is down."""

from collections.abc import Callable

from rig import MACHINES, Json, down, set_all_faults, until
from story import Story


class Outages(Story):
    def verbs(self, server: Json) -> dict[str, tuple[Callable[[], object], str]]:
        """Each with the status that it leads to."""
        compute, rebuild = self.rig.member.compute, {"rebuild": {"imageRef": self.rig.image("good-2.img")}}
        action = f"/servers/{server.id}/action"
        return {
            "stop": (lambda: compute.stop_server(server), "SHUTOFF"),
            "start": (lambda: compute.start_server(server), "ACTIVE"),
            "reboot": (lambda: compute.reboot_server(server, "HARD"), "ACTIVE"),
            "rebuild": (
                lambda: compute.post(action, json=rebuild, microversion="2.92").raise_for_status(),
                "ACTIVE",
            ),
            "rescue": (lambda: compute.rescue_server(server, admin_pass="rescue-me"), "RESCUE"),
            "unrescue": (lambda: compute.unrescue_server(server), "ACTIVE"),
        }

    def await_step(self, host: str, step: str) -> None:
        until(step, lambda: self.rig.node(host)["step"] == step)

    def test_a_conductor_is_killed_at_each_step_of_a_servers_life(self) -> None:
        rig, killed = self.rig, set[tuple[str, str, str]]()
        self.use_switches()
        server = rig.create(network=rig.own_network().name)
        host, verb = rig.host_of(server), "create"

        def kill_at_new_steps() -> None:
            while (node := rig.node(host))["operation"]:
                if (verb, node["operation"], node["step"]) not in killed:
                    killed.add((verb, node["operation"], node["step"]))
                    rig.kill_conductor()
                    set_all_faults()
                    rig.start_conductor()

        rig.becomes(server, "ACTIVE", kill_at_new_steps)
        verbs = self.verbs(server)
        for verb in verbs:
            ask, status = verbs[verb]
            # Otherwise a change of power is over too soon.
            set_all_faults("will_not_power_off", "stalls_power_on")
            ask()
            until(verb, lambda: rig.node(host)["operation"])
            rig.becomes(server, status, kill_at_new_steps)
        self.assert_holds(host, "good-2.img")
        verb = "delete"
        rig.member.compute.delete_server(server)
        until(verb, lambda: rig.node(host)["operation"])
        kill_at_new_steps()
        until("the server to be gone", lambda: not list(rig.member.compute.servers()))
        print(f"\nKilled at {len(killed)} steps.")
        self.assertEqual({verb for verb, _, _ in killed}, {"create", *verbs, "delete"})
        self.assertEqual(self.hints(), [])

    def test_a_deploy_outlasts_each_service_being_down(self) -> None:
        rig = self.rig
        for service, step in ("neutron", "connect"), ("keystone", "power_on"), ("glance", "power_on"):
            with self.subTest(service):
                self.await_hosts(len(MACHINES))
                set_all_faults("stalls_media")
                server = rig.create()
                host = rig.host_of(server)
                self.await_step(host, "insert_boot_medium")
                with down(service):
                    set_all_faults("stalls_power_on")
                    self.await_step(host, step)
                set_all_faults()
                rig.becomes(server, "ACTIVE")
                rig.delete(server)
        self.assertEqual(self.hints(), [])

    def test_a_rebuild_a_rescue_and_a_cleaning_outlast_all_three_being_down(self) -> None:
        rig = self.rig
        server = rig.becomes(rig.create(), "ACTIVE")
        host, verbs = rig.host_of(server), self.verbs(server)

        def outlast(ask: Callable[[], object]) -> None:
            set_all_faults("stalls_media")
            ask()
            self.await_step(host, "insert_boot_medium")
            until("Nova to let go", lambda: rig.node(host)["operation"] != "provide" or not rig.ports())
            with down("neutron", "keystone", "glance"):
                set_all_faults()
                self.await_step(host, "connect")

        for ask, status in verbs["rebuild"], verbs["rescue"]:
            outlast(ask)
            rig.becomes(server, status)
        outlast(lambda: rig.delete(server))
        rig.rests_as(host, "available")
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
