"""Uses Ironic's resources and verbs with openstacksdk, on a fake machine.

Usage: sdk_resources.py ENDPOINT

It prints what the SDK made of the answers, as one JSON object.
"""

import json
import sys
from typing import Any

import openstack


def main(endpoint: str) -> None:
    baremetal: Any = openstack.connect(
        auth_type="none", baremetal_endpoint_override=endpoint, load_yaml_config=False, load_envvars=False
    ).baremetal
    seen: dict[str, object] = {}

    chassis = baremetal.create_chassis(description="enclosure")
    node = baremetal.create_node(
        name="blade", driver="fake-hardware", resource_class="gpu", chassis_id=chassis.id
    )
    baremetal.set_node_traits(node, ["CUSTOM_GPU", "CUSTOM_RESET"])
    group = baremetal.create_port_group(node_id=node.id, name="bond")
    port = baremetal.create_port(node_id=node.id, address="52:54:00:00:00:01", port_group_id=group.id)
    baremetal.update_port(port, extra={"cable": 7})
    seen["ports"] = [[port.address, port.extra] for port in baremetal.ports(details=True, portgroup="bond")]
    baremetal.attach_vif_to_node(node, "vif-1")
    seen["vifs"] = baremetal.list_node_vifs(node)
    baremetal.detach_vif_from_node(node, "vif-1", ignore_missing=False)
    baremetal.create_volume_connector(node_id=node.id, type="iqn", connector_id="iqn.2026-01.example:blade")
    seen["connectors"] = [connector.type for connector in baremetal.volume_connectors(node="blade")]

    step = {"interface": "bios", "step": "factory_reset", "args": {}}
    baremetal.create_deploy_template(name="CUSTOM_GPU", steps=[step | {"priority": 10}])
    baremetal.create_runbook(name="CUSTOM_RESET", steps=[step | {"order": 1}])
    seen["templates"] = [template.name for template in baremetal.deploy_templates()]
    seen["runbooks"] = [runbook.name for runbook in baremetal.runbooks()]

    states = []

    def move(verb: str, **arguments: object) -> None:
        states.append(
            baremetal.set_node_provision_state(node, verb, wait=True, timeout=80, **arguments).provision_state
        )

    move("manage")
    move("inspect")
    move("clean", clean_steps=[step])
    move("provide")
    baremetal.set_node_power_state(node, "power off", wait=True, timeout=80)
    allocation = baremetal.wait_for_allocation(baremetal.create_allocation(resource_class="gpu"), timeout=80)
    seen["allocated"] = allocation.node_id == node.id
    move("active", config_drive={"meta_data": {"name": "web"}})
    move("rescue", rescue_password="hunter2")
    # The SDK knows no state to wait for after this verb.
    baremetal.set_node_provision_state(node, "unrescue")
    states.append(baremetal.wait_for_nodes_provision_state([node], "active", timeout=80)[0].provision_state)
    move("deleted")
    seen["states"] = states

    baremetal.delete_node(node, ignore_missing=False)
    baremetal.delete_chassis(chassis, ignore_missing=False)
    seen["left"] = [
        *baremetal.ports(),
        *baremetal.port_groups(),
        *baremetal.allocations(),
        *baremetal.chassis(),
    ]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
