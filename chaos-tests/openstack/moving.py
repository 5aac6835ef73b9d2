"""The same two failures under real Ironic, and a fleet that moves over from it with a server running."""

import os
import subprocess
import threading
import unittest
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from rig import CLOUD, MACHINES, SIM, Json, Rig, machine, set_faults, until

DIRECTORY = CLOUD / "ironlease/ironic"
BESIDE = "http://127.0.0.1:15013"
# Only `fake-hardware` can have the deploy interface `fake`. It can have Redfish's others beside it.
INTERFACES = {
    "power_interface": "redfish",
    "management_interface": "redfish",
    "boot_interface": "redfish-virtual-media",
    **{
        f"{it}_interface": f"no-{it}"
        for it in ["bios", "console", "firmware", "inspect", "raid", "rescue", "vendor"]
    },
    "storage_interface": "noop",
}


def ironic(*arguments: str) -> None:
    line = [os.environ["IRONIC_PEER"], str(DIRECTORY), "15010", *arguments]
    subprocess.run(line, env=os.environ | {"CURL_HOME": str(DIRECTORY)}, check=True)


class Moving(unittest.TestCase):
    """The simulated machines cannot run Ironic's agent, so a deploy that is to succeed there is `fake`."""

    def setUp(self) -> None:
        self.rig = rig = Rig()
        self.addCleanup(rig.close)
        DIRECTORY.mkdir()
        (DIRECTORY / ".curlrc").write_text(f'header = "X-Auth-Token: {rig.system.auth_token}"\n')
        settings = "enabled_deploy_interfaces=fake,direct\n[conductor]\npower_state_change_timeout=5\n"
        # Ironic leaves its images to a web server.
        handler = partial(SimpleHTTPRequestHandler, directory=str(DIRECTORY / "http"))
        files = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=files.serve_forever, daemon=True).start()
        self.addCleanup(files.server_close)
        self.addCleanup(files.shutdown)
        settings += f"[deploy]\nhttp_url=http://127.0.0.1:{files.server_port}\n"
        (DIRECTORY / "extra.conf").write_text((CLOUD / "ironic.conf").read_text() + settings)
        ironic("up", "sqlite")
        self.addCleanup(ironic, "down")
        rig.enrol(driver="fake-hardware", **INTERFACES)
        self.await_hosts(len(MACHINES))

    def tearDown(self) -> None:
        for server in self.rig.member.compute.servers():
            self.rig.delete(server)

    def await_hosts(self, count: int) -> None:
        until("Nova to see the free hosts", lambda: self.rig.free_hosts() == count)

    def deploy_for_real(self, name: str) -> None:
        info = {"driver_info/deploy_iso": f"{SIM}/images/agent.iso"}
        self.rig.set(name, deploy_interface="direct", **info)

    def failed_hosts(self, why: str) -> list[str]:
        def has_failed(name: str) -> bool:
            history = self.rig.ok("GET", f"/v1/nodes/{name}/history")["history"]
            return any(it["severity"] == "ERROR" and why in it["event"] for it in history)

        return list(filter(has_failed, MACHINES))

    def node(self, name: str) -> Json:
        return self.rig.ok("GET", f"/v1/nodes/{name}")

    def test_ironic_tries_a_bad_image_on_three_hosts(self) -> None:
        rig = self.rig
        for name in MACHINES:
            self.deploy_for_real(name)
        server = rig.becomes(rig.create_from_bad_image(), "ERROR")
        print(f"\nThe user reads: {server.fault['message']}")
        self.assertEqual(self.failed_hosts("image is not valid"), MACHINES)

    def test_ironic_offers_a_dead_host_again(self) -> None:
        rig, dead = self.rig, MACHINES[0]
        self.deploy_for_real(dead)
        set_faults(dead, "will_not_power_on")
        # Nova's choice is its own, so it is given servers until it has met that host.
        servers = []
        while not self.failed_hosts("power") and len(servers) < len(MACHINES):
            servers.append(rig.create())
            until("the build", lambda: rig.member.compute.get_server(servers[-1].id).status != "BUILD")
        for server in servers:
            rig.delete(server)
        self.await_hosts(len(MACHINES))
        self.assertEqual([self.failed_hosts("power"), self.node(dead)["maintenance"]], [[dead], False])

    def test_a_running_server_is_cut_over_with_no_reboot(self) -> None:
        rig, compute = self.rig, self.rig.member.compute
        server = rig.becomes(rig.create(), "ACTIVE")
        compute.reboot_server(server, "HARD")
        host = rig.host_of(rig.becomes(server, "ACTIVE"))
        before, [port] = machine(host), rig.ports()
        self.assertEqual(
            [before["power"], self.node(host)["lessee"]], ["power on", rig.member.current_project_id]
        )

        roster = CLOUD / "ironlease/bmcs.csv"
        rows = (f"{name},{machine(name)['driver_info']['redfish_password']}\n" for name in MACHINES)
        roster.write_text("name,password\n" + "".join(rows))
        rig.start_conductor(BESIDE)
        importing = ["import", "ironic", f"--credentials={roster}", "--map=deploy_interface:fake=direct"]
        importing.append("--map=driver:fake-hardware=redfish")
        refused = rig.ironlease(*importing, "--source-cloud=member", url=BESIDE)
        self.assertIn("system scope", refused.stderr, refused)
        imported = rig.ironlease(*importing, "--source-cloud=system", url=BESIDE)
        self.assertEqual(imported.returncode, 0, imported)
        ironic("down")
        cutover = rig.ironlease("cutover", "--all", url=BESIDE)
        self.assertEqual(cutover.returncode, 0, cutover)
        # The catalogue's address now leads to Ironlease.
        rig.kill_conductor()
        rig.start_conductor()

        second = rig.becomes(rig.create(), "ACTIVE")
        self.assertEqual([machine(host)[key] for key in ("power", "boots")], ["power on", before["boots"]])
        self.assertEqual(rig.admin.network.get_port(port.id).revision_number, port.revision_number)
        stop = rig.call("PUT", f"/v1/nodes/{host}/states/power", {"target": "power off"}, rig.member)
        self.assertEqual(stop.status_code, 403)
        compute.stop_server(server)
        rig.becomes(server, "SHUTOFF")
        compute.start_server(server)
        rig.becomes(server, "ACTIVE")
        rebuild = {"rebuild": {"imageRef": rig.image("good-2.img")}}
        compute.post(f"/servers/{server.id}/action", json=rebuild, microversion="2.92").raise_for_status()
        rig.becomes(server, "ACTIVE")
        self.assertIn(b"good-2.img", (CLOUD / "ironlease/disks" / host / "sda").read_bytes())
        for each in server, second:
            rig.delete(each)
        self.await_hosts(len(MACHINES))
        until("the last port to go", lambda: not rig.ports())
        self.assertEqual([self.node(host)["lessee"], rig.ok("GET", "/fleet/v1/hints")["hints"]], [None, []])
