"""Seeded requests to Ironic's API, valid and invalid. Each is chosen in view of what exists by then."""

import random
import uuid
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

LATEST = 115
VERSIONS = [LATEST, 1, 96, 10, 24, LATEST, 37, 50, 60, 82, 90, 104, 111]
ABSENT = "00000000-0000-4000-8000-000000000000"


@dataclass
class Request:
    method: str
    path: str
    version: int
    body: Any = None
    # Whether it was made wrong on purpose.
    is_bad: bool = False


@dataclass(frozen=True)
class Ref:
    """Stands for the UUID of some record of a collection."""

    collection: str


@dataclass
class Kind:
    """For each field its first version, valid values and invalid ones; for each filter its values."""

    since: int
    required: list[str]
    fields: dict[str, tuple[int, list[Any], list[Any]]]
    filters: dict[str, list[Any]] = field(default_factory=dict)


def step(name: str, **rest: object) -> dict[str, object]:
    return {"interface": "bios", "step": name, **rest}


def op(name: str, args: object, **rest: object) -> dict[str, object]:
    return {"op": name, "args": args, **rest}


NODE = Ref("nodes")
MACS = [f"52:54:00:00:00:{number:02X}" for number in range(10, 30)]
NAMES = [f"name-{number}" for number in range(12)]
TRAITS = ["CUSTOM_A", "CUSTOM_B", "CUSTOM_C", "HW_CPU_X86_VMX"]
OBJECTS: list[Any] = [{}, {"a": 1}, {"a": {"b": [None, "é"]}, "c": False}]
FLAGS: list[Any] = [True, False, "true", "False"]
LINK = {"port_id": "Gi0/1", "switch_id": "0A:1B:2C:3D:4E:5F"}
NETWORK = {
    "links": [{"id": "a", "type": "phy", "ethernet_mac_address": MACS[0]}],
    "networks": [{"id": "n", "link": "a", "network_id": "x", "type": "ipv4_dhcp"}],
    "services": [],
}
WORDS: tuple[list[Any], list[Any]] = (["red", "green"], [5, ["red"]])
MAPS: tuple[list[Any], list[Any]] = (OBJECTS, ["text", [1]])
SECRETS: tuple[list[Any], list[Any]] = ([*OBJECTS, {"ipmi_password": "x"}], ["text"])
SWITCH: tuple[list[Any], list[Any]] = (FLAGS, ["perhaps", {}])
NAME: tuple[list[Any], list[Any]] = (NAMES, ["a name", 5, "x" * 256])
OWNER: tuple[list[Any], list[Any]] = ([NODE], [ABSENT, "no uuid", 5])
ADDRESS: tuple[list[Any], list[Any]] = (MACS, ["52:54:00", 5])
STEP = step("a", args={}, priority=1)

KINDS = {
    "chassis": Kind(1, [], {"description": (1, ["red", "green"], [5, "x" * 256]), "extra": (1, *MAPS)}),
    "nodes": Kind(
        1,
        ["driver"],
        {
            "driver": (1, ["fake-hardware"], ["nonesuch", 5]),
            "name": (5, NAMES, ["a name", "detail", ABSENT, 5]),
            "chassis_uuid": (1, [Ref("chassis")], [ABSENT, "no uuid"]),
            "extra": (1, *MAPS),
            "properties": (1, *MAPS),
            "driver_info": (1, *SECRETS),
            "instance_info": (
                1,
                [*OBJECTS, {"traits": ["CUSTOM_B"]}, {"display_name": "web"}, {"configdrive": "x"}],
                ["text"],
            ),
            "instance_uuid": (1, [ABSENT.replace("0000-4", f"000{n}-4") for n in range(1, 4)], ["no uuid"]),
            "maintenance": (1, *SWITCH),
            "network_interface": (20, ["noop"], ["neutron"]),
            "resource_class": (21, ["red", "green"], ["x" * 81]),
            "raid_interface": (31, ["fake", "no-raid"], ["nonesuch"]),
            "console_interface": (31, ["fake", "no-console"], [5]),
            "conductor_group": (46, [""], ["nobody", "not valid"]),
            "automated_clean": (47, *SWITCH),
            "protected": (48, [True], ["perhaps"]),
            "owner": (50, *WORDS),
            "description": (51, ["Red rack", "green"], ["x" * 4097]),
            "retired": (61, *SWITCH),
            "lessee": (65, *WORDS),
            "network_data": (
                66,
                [NETWORK],
                [{"links": []}, {**NETWORK, "links": [{"id": "a", "type": "phy"}]}],
            ),
            "shard": (82, *WORDS),
            "parent_node": (83, [NODE], [ABSENT]),
            "disable_power_off": (95, [False], ["perhaps"]),
            "instance_name": (104, ["web"], ["x" * 256]),
        },
        {
            "maintenance": ["true", "false", "perhaps"],
            "associated": ["true", "false"],
            "chassis_uuid": [Ref("chassis"), ABSENT, "nonsense"],
            "provision_state": ["enroll", "available", "clean wait", "nonsense"],
            "driver": ["fake-hardware", "redfish"],
            "resource_class": ["red"],
            "fault": ["power failure", "nonsense"],
            "conductor_group": ["", "other"],
            "owner": ["red"],
            "lessee": ["red"],
            "project": ["red"],
            "description_contains": ["red"],
            "retired": ["true"],
            "shard": ["red,green"],
            "sharded": ["true", "false"],
            "parent_node": [NODE],
            "include_children": ["true"],
            "instance_name": ["web"],
        },
    ),
    "portgroups": Kind(
        23,
        ["node_uuid"],
        {
            "node_uuid": (23, *OWNER),
            "name": (23, *NAME),
            "address": (23, *ADDRESS),
            "extra": (23, *MAPS),
            "standalone_ports_supported": (23, *SWITCH),
            "mode": (26, ["802.3ad"], [5]),
            "properties": (26, *MAPS),
            "physical_network": (102, ["red", "green"], ["x" * 65]),
            "category": (103, *WORDS),
        },
        {"node": [NODE, ABSENT], "address": [*MACS[:3], "nonsense"], "shard": ["red"]},
    ),
    "ports": Kind(
        1,
        ["node_uuid", "address"],
        {
            "node_uuid": (1, *OWNER),
            "address": (1, *ADDRESS),
            "extra": (1, *MAPS),
            "pxe_enabled": (19, *SWITCH),
            "local_link_connection": (
                19,
                [LINK, {}, {"port_id": "p", "hostname": "h"}],
                [
                    {"port_id": "p"},
                    {**LINK, "switch_id": "x"},
                    {**LINK, "colour": "red"},
                    {**LINK, "port_id": 1},
                ],
            ),
            "portgroup_uuid": (24, [Ref("portgroups")], [ABSENT]),
            "physical_network": (34, ["red", "green"], ["", "x" * 65]),
            "is_smartnic": (53, [False], ["perhaps"]),
            "name": (88, NAMES, [5]),
            "description": (97, ["Red", "green"], ["x" * 256]),
            "vendor": (100, ["red"], ["x" * 33]),
            "category": (101, *WORDS),
            "available_for_dynamic_portgroup": (111, [True, False], [{}]),
        },
        {
            "node": [NODE, ABSENT],
            "node_uuid": [NODE],
            "address": [*MACS[:3], "nonsense"],
            "portgroup": [Ref("portgroups")],
            "shard": ["red"],
            "description_contains": ["red"],
            "conductor_groups": ["other"],
        },
    ),
    "volume/connectors": Kind(
        32,
        ["node_uuid", "type", "connector_id"],
        {
            "node_uuid": (32, *OWNER),
            "type": (32, ["iqn", "mac"], [5]),
            "connector_id": (32, *WORDS),
            "extra": (32, *MAPS),
        },
        {"node": [NODE, ABSENT]},
    ),
    "volume/targets": Kind(
        32,
        ["node_uuid", "volume_type", "volume_id", "boot_index"],
        {
            "node_uuid": (32, *OWNER),
            "volume_type": (32, *WORDS),
            "volume_id": (32, *WORDS),
            "boot_index": (32, [0, 2, 10], ["0", 1.5]),
            "properties": (32, *SECRETS),
        },
        {"node": [NODE]},
    ),
    "allocations": Kind(
        52,
        ["resource_class", "candidate_nodes"],
        {
            "resource_class": (52, *WORDS),
            # One at most, since both choose at random among several.
            "candidate_nodes": (52, [[NODE]], [[ABSENT], "text"]),
            "name": (52, *NAME),
            "traits": (52, [[], TRAITS[:1]], [["lower"]]),
            "extra": (52, *MAPS),
            "owner": (60, *WORDS),
        },
        {"state": ["active", "error"], "node": [NODE, ABSENT], "resource_class": ["red"], "owner": ["red"]},
    ),
    "deploy_templates": Kind(
        55,
        ["name", "steps"],
        {
            "name": (55, TRAITS, ["lower", "CUSTOM_"]),
            "steps": (
                55,
                [[STEP], [STEP, step("b", args={"password": "x"}, priority=0)]],
                [
                    [],
                    [STEP, STEP],
                    [step("a", priority=1)],
                    [{**STEP, "priority": -1}],
                    [{**STEP, "interface": "x"}],
                ],
            ),
            "extra": (55, *MAPS),
        },
    ),
    "runbooks": Kind(
        92,
        ["name", "steps"],
        {
            "name": (92, [*TRAITS, "lower"], ["a name"]),
            "steps": (92, [[step("a", args={}, order=2), step("b", args={"a": 1}, order=1)]], [[], [STEP]]),
            "disable_ramdisk": (92, [True, False], [{}]),
            "public": (92, [True, False], [{}]),
            "extra": (92, *MAPS),
            "description": (112, *WORDS),
        },
    ),
    "inspection_rules": Kind(
        96,
        ["actions", "conditions"],
        {
            "actions": (
                96,
                [[op("log", {"msg": "x"})], [op("set-attribute", ["/extra/a", "{item}"], loop=[1, 2])]],
                [
                    [],
                    [op("nonesuch", [])],
                    [op("fail", {})],
                    [op("fail", {"msg": "x", "other": 1})],
                    [{"op": "fail"}],
                ],
            ),
            "conditions": (
                96,
                [
                    [],
                    [op("!is-true", ["{item}"], loop=["a"])],
                    [op("eq", {"values": [1, 1]}, multiple="all")],
                ],
                [[op("ne", [1, 2])], [op("is-true", ["x"], multiple="most")], "text"],
            ),
            "priority": (96, [0, 5, 20], [-1, 10000, "5"]),
            "sensitive": (96, [True, False], [{}]),
            "description": (96, *WORDS),
            "phase": (96, ["main"], ["early"]),
        },
    ),
}

BELOW_NODE = [
    "states",
    "ports",
    "ports/detail",
    "portgroups",
    "traits",
    "allocation",
    "children",
    "vifs",
    "validate",
]
BELOW_NODE += [
    "volume",
    "volume/connectors",
    "volume/targets",
    "states/console",
    "management/boot_device",
    "bios",
]
BELOW_NODE += ["management/boot_device/supported", "management/indicators", "firmware"]
OTHER_READS = [
    "",
    "/shards",
    "/volume",
    "/conductors",
    "/conductors?sort_key=hostname&sort_dir=desc",
    "/nonesuch",
]
OTHER_READS += ["/conductors/nonesuch", "/conductors?fields=hostname", "/conductors?sort_key=drivers"]
NEXT_VERB = {
    "": "manage",
    "manage": "provide",
    "inspect": "provide",
    "provide": "active",
    "active": "deleted",
}
VERBS = ["manage", "provide", "active", "deleted", "inspect", "nonesuch"]


class Sequence:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.version = VERSIONS[seed % len(VERSIONS)]
        self.existing: dict[str, list[str]] = {collection: [] for collection in KINDS}
        self.last_verbs: dict[str, str] = {}
        self.has_children = False
        self.opening = ["chassis", "nodes", "nodes", "portgroups", "ports"]

    def note(self, request: Request, status: int) -> None:
        """Follows what has been created and deleted."""
        collection = request.path.removeprefix("/v1/")
        if status == 202 and request.path.endswith("/provision"):
            self.last_verbs[request.path] = request.body["target"]
        self.has_children |= status < 300 and "parent_node" in str(request.body)
        if status == 201:
            self.existing[collection].append(request.body["uuid"])
        collection, _, ident = collection.rpartition("/")
        if request.method == "DELETE" and status in (204, 404) and ident in self.existing.get(collection, []):
            self.existing[collection].remove(ident)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def resolve(self, value: object) -> object:
        if isinstance(value, Ref):
            return self.random.choice(self.existing[value.collection] or [ABSENT])
        return [self.resolve(item) for item in value] if isinstance(value, list) else value

    def pick(self, values: list[Any]) -> object:
        return self.resolve(self.random.choice(values))

    def item(self, collection: str) -> str:
        return f"/v1/{collection}/{self.resolve(Ref(collection))}"

    def next(self) -> Request:
        if self.opening:
            return self.create(self.opening.pop(0), LATEST, is_bad=False, is_bare=True)
        version = self.version if self.chance(0.8) else self.random.randint(1, LATEST)
        known = [name for name, kind in KINDS.items() if kind.since <= version or self.chance(0.1)]
        collection = self.random.choice([*known, "nodes", "nodes", "ports"])
        is_bad = self.chance(0.2)
        makers = [self.create, self.patch, self.search, self.show, self.delete, self.act, self.browse]
        maker = self.random.choices(makers, [5, 7, 4, 2, 1, 5, 3])[0]
        if (
            maker in (self.patch, self.show, self.delete)
            and not self.existing[collection]
            and self.chance(0.9)
        ):
            maker = self.create
        return maker(collection, version, is_bad)

    def some_fields(self, kind: Kind, version: int, most: int) -> list[str]:
        known = [name for name, (since, _, _) in kind.fields.items() if since <= version or self.chance(0.1)]
        return self.random.sample(known or list(kind.fields), min(len(known) or 1, most))

    def create(self, collection: str, version: int, is_bad: bool, is_bare: bool = False) -> Request:
        kind = KINDS[collection]
        names = kind.required + (
            [] if is_bare else self.some_fields(kind, version, self.random.randint(1, 4))
        )
        body = {name: self.pick(kind.fields[name][1]) for name in names}
        if is_bad:
            name, flaw = self.random.choice(names), self.random.random()
            if flaw < 0.1:
                body["colour"] = "red"
            elif flaw < 0.25 and kind.required:
                del body[kind.required[0]]
            else:
                body[name] = self.pick(kind.fields[name][2])
        body["uuid"] = str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        return Request("POST", f"/v1/{collection}", version, body, is_bad)

    def patch(self, collection: str, version: int, is_bad: bool) -> Request:
        kind = KINDS[collection]
        name = self.some_fields(kind, version, 1)[0]
        change = {
            "op": self.pick(["add", "replace"]),
            "path": f"/{name}",
            "value": self.pick(kind.fields[name][2] if is_bad else kind.fields[name][1]),
        }
        if is_bad and self.chance(0.4):
            change |= self.random.choice(
                [{"path": "/created_at"}, {"path": "/colour"}, {"op": "move"}, {"path": "x"}]
            )
        elif not is_bad and self.chance(0.25):
            change = {"op": "remove", "path": f"/{name}"}
        elif not is_bad and "extra" in kind.fields and self.chance(0.2):
            change = {
                "op": self.pick(["add", "replace", "remove"]),
                "path": self.pick(["/extra/a", "/extra/a/b"]),
                "value": 2,
            }
        return Request("PATCH", self.item(collection), version, [change], is_bad)

    def search(self, collection: str, version: int, is_bad: bool) -> Request:
        kind = KINDS[collection]
        choices: dict[str, list[Any]] = {
            "limit": [0, -1, "x"] if is_bad else [1, 2, 5000],
            "marker": [ABSENT, "no uuid"] if is_bad else [Ref(collection)],
            "sort_dir": ["sideways"] if is_bad else ["asc", "desc"],
            "sort_key": ["colour"] if is_bad else ["uuid", "created_at", *self.some_fields(kind, version, 2)],
            "fields": ["colour"] if is_bad else [",".join(["uuid", *self.some_fields(kind, version, 2)])],
            "detail": ["perhaps"] if is_bad else ["true", "false"],
        }
        names = self.random.sample(list(choices), 1 if is_bad else self.random.randint(0, 2))
        query = {name: self.pick(choices[name]) for name in names}
        if kind.filters and not is_bad and self.chance(0.6):
            name = self.random.choice(list(kind.filters))
            query[name] = self.pick(kind.filters[name])
        words = "&".join(f"{name}={quote(str(value), safe=',:')}" for name, value in query.items())
        has_route = collection in ("nodes", "ports", "portgroups", "chassis") and "detail" not in query
        detail = "/detail" if has_route and self.chance(0.3) else ""
        return Request("GET", f"/v1/{collection}{detail}?{words}", version, None, is_bad)

    def show(self, collection: str, version: int, is_bad: bool) -> Request:
        if is_bad:
            return Request(
                "GET", f"/v1/{collection}/{self.pick([ABSENT, NAMES[0], 'a%20b'])}", version, None, True
            )
        fields = ",".join(self.some_fields(KINDS[collection], version, 2))
        return Request(
            "GET", f"{self.item(collection)}{self.pick(['', '', '.json', f'?fields={fields}'])}", version
        )

    def delete(self, collection: str, version: int, is_bad: bool) -> Request:
        return Request(
            "DELETE", f"/v1/{collection}/{ABSENT}" if is_bad else self.item(collection), version, None, is_bad
        )

    def act(self, _collection: str, version: int, is_bad: bool) -> Request:
        # Mostly one node, so that it gets far.
        node = f"/v1/nodes/{self.pick([*self.existing['nodes'][:1] * 2, NODE])}"
        name = "lower" if is_bad else self.pick(TRAITS)
        owner = self.item("runbooks") if self.existing["runbooks"] and self.chance(0.3) else node
        provision = f"{node}/states/provision"
        verb = self.pick(VERBS) if is_bad else NEXT_VERB.get(self.last_verbs.get(provision, ""), "active")
        actions: list[tuple[str, str, object]] = [
            *[("PUT", provision, {"target": verb})] * 10,
            *[
                (
                    "PUT",
                    f"{node}/states/power",
                    {"target": "off" if is_bad else self.pick(["power on", "power off"])},
                )
            ]
            * 2,
            ("PUT", f"{node}/maintenance", {"reason": 5 if is_bad else "Fans"}),
            ("DELETE", f"{node}/maintenance", None),
            ("PUT", f"{owner}/traits", {"traits": sorted({"CUSTOM_A", str(name)})}),
            ("PUT", f"{owner}/traits/{name}", None),
            ("DELETE", f"{owner}/traits{self.pick(['', f'/{name}'])}", None),
            ("DELETE", f"{node}/allocation", None),
            ("PUT", f"{node}/management/boot_device", {"boot_device": "tape" if is_bad else "pxe"}),
            (
                "PUT",
                f"{node}/states/raid",
                {"logical_disks": [{"size_gb": 10, "raid_level": "9" if is_bad else "1"}]},
            ),
        ]
        # Ironic passes power on between parents and children, and Ironlease does not.
        actions = [action for action in actions if not (self.has_children and action[1].endswith("/power"))]
        method, path, body = self.random.choice(actions)
        return Request(method, path, version, body, is_bad)

    def browse(self, _collection: str, version: int, _is_bad: bool) -> Request:
        paths = [f"{self.item('nodes')}/{part}" for part in BELOW_NODE]
        paths += [
            f"{self.item('chassis')}/nodes",
            f"{self.item('portgroups')}/ports",
            f"/v1{self.pick(OTHER_READS)}",
        ]
        return Request("GET", self.random.choice([*paths, paths[-1], paths[-1]]), version)
