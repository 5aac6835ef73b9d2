"""Compares Ironlease's answers with a real Ironic's. See scripts/test-differential."""

import argparse
import json
import re
import sys
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from allowed import ALLOWED, MISSING, Answer, Difference
from sequences import KINDS, LATEST, Request, Sequence
from stores import HTTP, conductor, wait_until

MANUAL = Path(__file__).parents[2] / "docs/compatibility.md"
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?\+00:00")


class Server:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def send(self, request: Request) -> Answer:
        headers = {"X-OpenStack-Ironic-API-Version": f"1.{request.version}", "Accept": "application/json"}
        data = None if request.body is None else json.dumps(request.body).encode()
        headers |= {"Content-Type": "application/json"} if data else {}
        try:
            response = HTTP.open(
                urllib.request.Request(self.url + request.path, data, headers, method=request.method),
                timeout=60,
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode().replace(self.url, "")
        return Answer(response.status, json.loads(text) if text else None)

    def records(self, collection: str, query: str = "") -> list[dict[str, Any]]:
        children = "include_children=true&" if collection == "nodes" else ""
        answer = self.send(Request("GET", f"/v1/{collection}?{children}{query}", LATEST))
        return list(answer.body[collection.rpartition("/")[2]])

    def settle(self) -> None:
        def is_idle() -> bool:
            nodes = self.records("nodes", "fields=reservation,target_power_state,provision_state")
            is_moving = (
                node["reservation"] or node["target_power_state"] or node["provision_state"].endswith("ing")
                for node in nodes
            )
            return not any(is_moving) and not self.records("allocations", "state=allocating")

        wait_until(f"{self.url} to finish its work", is_idle)

    def empty(self) -> None:
        for node in self.records("nodes"):
            changes = [
                {"op": "add", "path": path, "value": value}
                for path, value in [("/maintenance", True), ("/protected", False)]
            ]
            self.send(Request("PUT", f"/v1/nodes/{node['uuid']}/maintenance", LATEST, {}))
            self.send(Request("PATCH", f"/v1/nodes/{node['uuid']}", LATEST, changes))
        for collection in ["ports", "nodes", *KINDS]:
            for record in self.records(collection):
                self.send(Request("DELETE", f"/v1/{collection}/{record['uuid']}", LATEST))
        self.require_empty()

    def require_empty(self) -> None:
        if kept := [collection for collection in KINDS if self.records(collection)]:
            sys.exit(f"{self.url} has {', '.join(kept)}. This test deletes all records: use an empty server.")


def normalised(value: object, key: str = "") -> object:
    """Without times, hosts and the wording of messages. The ids are the same: the requests choose them."""
    if isinstance(value, dict):
        return {name: normalised(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [normalised(item) for item in value]
    if key == "updated_at" and (value is None or TIME.fullmatch(str(value))):
        return "time"
    if not isinstance(value, str):
        return value
    if key == "next":
        link = urlsplit(value)
        return {"path": link.path, **{name: parse_qs(link.query).get(name) for name in ("limit", "marker")}}
    if key in ("last_error", "error_message", "reason"):
        return "message"
    return "host" if key in ("conductor", "hostname") else TIME.sub("time", value)


def unequal(place: str, theirs: object, ours: object) -> Iterator[tuple[str, object, object]]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs | ours):
            yield from unequal(f"{place}/{key}", theirs.get(key, MISSING), ours.get(key, MISSING))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for their_item, our_item in zip(theirs, ours, strict=True):
            yield from unequal(place, their_item, our_item)
    elif theirs != ours or type(theirs) is not type(ours):
        yield place, theirs, ours


def differences(request: Request, theirs: Answer, ours: Answer) -> list[Difference]:
    if theirs.status != ours.status:
        return [Difference(request, "status", theirs.status, ours.status, theirs, ours)]
    places = unequal("", normalised(theirs.body), normalised(ours.body))
    return [Difference(request, *place, theirs, ours) for place in places]


def compare(seed: int, count: int, ironic: Server, ironlease: Server, tally: Counter[str]) -> None:
    sequence = Sequence(seed)
    for number in range(count):
        request = sequence.next()
        theirs, ours = ironic.send(request), ironlease.send(request)
        tally[f"answers of Ironic with status {theirs.status}"] += 1
        if request.method != "GET" and ("/states/" in request.path or "allocations" in request.path):
            ironic.settle()
            ironlease.settle()
        found = differences(request, theirs, ours)
        reasons = [next((name for name, holds in ALLOWED.items() if holds(each)), None) for each in found]
        tally.update({f"allowed: {reason}" for reason in reasons if reason} if found else ["equal"])
        unexplained = [each for each, reason in zip(found, reasons, strict=True) if not reason]
        if unexplained:
            tally["UNEXPLAINED"] += 1
            print(
                f"seed {seed}, request {number}: {request}"[:500], *unexplained[:3], sep="\n    ", flush=True
            )
        # After a write that only one of them took, they no longer hold the same records.
        if request.method != "GET" and theirs.status != ours.status and min(theirs.status, ours.status) < 300:
            return
        sequence.note(request, theirs.status)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("program")
    parser.add_argument("ironic_url")
    parser.add_argument("--seeds", default="0-38")
    parser.add_argument("--requests", type=int, default=120)
    parser.add_argument("--store", choices=["embedded", "etcd"], default="embedded")
    arguments = parser.parse_args()
    if unlisted := [name for name in ALLOWED if f"| `{name}` |" not in MANUAL.read_text()]:
        sys.exit(f"{MANUAL} does not list these differences: {', '.join(unlisted)}")
    first, _, last = arguments.seeds.partition("-")
    ironic, tally = Server(arguments.ironic_url), Counter[str]()
    ironic.require_empty()
    with conductor(arguments.program, arguments.store) as url:
        ironlease = Server(url)
        for seed in range(int(first), int(last or first) + 1):
            try:
                compare(seed, arguments.requests, ironic, ironlease, tally)
            finally:
                ironic.empty()
            ironlease.empty()
    for name, count in sorted(tally.items()):
        print(f"{count:6} {name}")
    return int(tally["UNEXPLAINED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
