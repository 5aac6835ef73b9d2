"""Runs the real ironic-python-agent with one hardware manager, whose only disk is a file.

Usage: stand_in.py MAC, in the directory that holds `disk`. It must be in the sandbox that `provision.py`
makes, and checks that before it loads the agent.
"""

import os
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

if (
    any(path.is_block_device() for path in Path("/dev").rglob("*"))
    or os.listdir("/sys")
    or not re.search(r"^CapBnd:\s+0+$", Path("/proc/self/status").read_text(), re.MULTILINE)
):
    sys.exit("This process could reach the machine's devices. Run scripts/test-ipa.")

# The agent has no type hints, and reads /proc/cmdline as it is imported.
agent, config, hardware, partition_utils, standby, tls_utils = (
    import_module(f"ironic_python_agent.{name}")
    for name in ["agent", "config", "hardware", "partition_utils", "extensions.standby", "tls_utils"]
)
log = import_module("oslo_log.log")

DISK = Path("disk")
Json = dict[str, Any]


def record(event: str) -> None:
    with open("events", "a") as events:
        print(event, file=events)


def step(name: str, priority: int, **more: object) -> Json:
    return {"step": name, "priority": priority, "interface": "deploy", "reboot_requested": False, **more}


class StandIn(hardware.HardwareManager):  # type: ignore[misc, name-defined]
    def evaluate_hardware_support(self) -> object:
        return hardware.HardwareSupport.SERVICE_PROVIDER

    def list_network_interfaces(self) -> list[object]:
        return [hardware.NetworkInterface("eth0", sys.argv[1], ipv4_address="127.0.0.1")]

    def get_cpus(self) -> object:
        return hardware.CPU("Stand-in", "1000", 6, "x86_64")

    def get_memory(self) -> object:
        return hardware.Memory(3 << 30, 3072)

    def list_block_devices(self, include_partitions: bool = False) -> list[object]:
        return [hardware.BlockDevice(str(DISK), "File", 20 << 30, False)]

    def get_os_install_device(self, permit_refresh: bool = False) -> str:
        return str(DISK)

    def get_bmc_address(self) -> None:
        return None

    def get_bmc_v6address(self) -> None:
        return None

    def get_system_vendor_info(self) -> object:
        return hardware.SystemVendorInfo("Stand-in", "1", "Ironlease", hardware.SystemFirmware("", "", ""))

    def get_boot_info(self) -> object:
        return hardware.BootInfo("uefi")

    def generate_tls_certificate(self, ip_address: str) -> object:
        return tls_utils.generate_tls_certificate(ip_address)

    def full_sync(self) -> None:
        record("sync")

    def get_clean_steps(self, node: Json, ports: list[Json]) -> list[Json]:
        finish = {"finish": {"description": "How to leave the disk", "required": True}}
        return [step("erase_devices", 10), step("count_fans", 50), step("polish", 0, argsinfo=finish)]

    def get_deploy_steps(self, node: Json, ports: list[Json]) -> list[Json]:
        return [step("write_image", 0), step("tune", 70)]

    def count_fans(self, node: Json, ports: list[Json]) -> None:
        record("count_fans")

    def polish(self, node: Json, ports: list[Json], finish: str) -> None:
        record(f"polish {finish}")

    def tune(self, node: Json, ports: list[Json]) -> None:
        record("tune")

    def erase_devices(self, node: Json, ports: list[Json]) -> None:
        DISK.write_bytes(b"")
        record("erase_devices")

    def write_image(self, node: Json, ports: list[Json], image_info: Json, configdrive: str) -> None:
        """Validates, downloads, verifies and unpacks with the agent's own code, but partitions nothing."""
        standby._validate_image_info(None, image_info)
        download = standby.ImageDownload(image_info)
        DISK.write_bytes(b"".join(download))
        download.verify_image(str(DISK))
        shutil.move(partition_utils.get_configdrive(configdrive, node["uuid"])[1], "config-drive")
        record("write_image")


# The generic manager is never made, so no call can fall through to it.
vars(hardware)["_get_extensions"] = lambda: [SimpleNamespace(obj=StandIn(), entry_point_target="stand-in")]
log.register_options(config.CONF)
config.CONF(args=[])
log.setup(config.CONF, "ironic-python-agent")
agent.IronicPythonAgent.from_config(config.CONF).run()
