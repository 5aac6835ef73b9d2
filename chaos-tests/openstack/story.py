"""What every story begins and ends with."""

import unittest

from rig import CLOUD, MACHINES, Json, Rig, until


class Story(unittest.TestCase):
    rig: Rig

    @classmethod
    def setUpClass(cls) -> None:
        cls.rig = Rig()
        cls.addClassCleanup(cls.rig.close)
        cls.rig.start_conductor()
        cls.rig.enrol(rescue_interface="agent")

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

    def use_switches(self) -> None:
        for name in MACHINES:
            self.rig.set(name, network_interface="neutron")
            self.addCleanup(self.rig.set, name, network_interface="flat")
