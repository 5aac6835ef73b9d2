"""The deliberate differences that the differential test meets, by their names in docs/compatibility.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sequences import ABSENT, Request

MISSING = "(missing)"


@dataclass
class Answer:
    status: int
    body: Any


@dataclass
class Difference:
    request: Request
    # "status", or a path of keys in the body.
    place: str
    theirs: object
    ours: object
    their_answer: Answer
    our_answer: Answer

    def __str__(self) -> str:
        errors = [answer.body for answer in (self.their_answer, self.our_answer) if answer.status >= 400]
        return f"{self.place}: Ironic {self.theirs!r:.200}, Ironlease {self.ours!r:.200} " + " ".join(
            f"{error!s:.260}" for error in errors
        )

    def to(self, line: str) -> bool:
        """Whether the request's method, path and body match a pattern."""
        return bool(re.search(line, f"{self.request.method} {self.request.path} {self.request.body}"))

    def statuses(self, theirs: str, ours: str) -> bool:
        return self.place == "status" and bool(
            re.fullmatch(f"({theirs}) ({ours})", f"{self.theirs} {self.ours}")
        )

    def at(self, place: str) -> bool:
        return bool(re.search(f"/({place})(/|$)", self.place))


UNKNOWN_TO_IRONIC = "POST /v1/nodes .*protected|/v1/runbooks.*description|/v1/allocations.*fields=.*owner"
LINKS = "chassis_uuid|node_uuid|portgroup_uuid"


def has_two_faults(d: Difference) -> bool:
    is_wrong = d.request.is_bad or (d.to("detail=") and d.request.version < 43)
    is_wrong |= ABSENT in str(d.request.body)
    is_also_too_new = d.statuses("400|404", "406") or d.statuses("406", "400")
    return is_wrong and (is_also_too_new or (ABSENT in d.request.path and d.statuses("404", "400")))


ALLOWED: dict[str, Callable[[Difference], bool]] = {
    "ironic-fails": lambda d: d.statuses("500", "[24].."),
    "two-faults": has_two_faults,
    "too-new": lambda d: d.to(UNKNOWN_TO_IRONIC) and d.statuses("4..", "406"),
    "same-parameters": lambda d: (
        d.to(f"sort_key=({LINKS})|/v1/allocations.*detail=") and d.statuses("400", "200")
    ),
    "deleted-marker": lambda d: d.to("marker=") and not d.request.is_bad and d.statuses("404", "200"),
    "owner": lambda d: d.to("POST /v1/nodes .*'owner'") and d.statuses("400", "201|409"),
    "same-node": lambda d: (
        d.to("PATCH /v1/ports") and d.statuses("200", "400") and "another node" in str(d.our_answer)
    ),
    "own-ancestor": lambda d: (
        d.to("PATCH .*/parent_node") and d.statuses("200", "400") and "ancestors" in str(d.our_answer)
    ),
    "stays-sensitive": lambda d: d.to("PATCH .*'remove', 'path': '/sensitive'") and d.statuses("200", "400"),
    "empty-link": lambda d: d.to("'remove', 'path': '/local_link_connection'") and d.statuses("409", "200"),
    "null-flags": lambda d: d.theirs is None and isinstance(d.ours, bool),
    "own-lock": lambda d: d.to("PATCH /v1/nodes") and d.place == "/reservation" and d.ours is None,
    "alive": lambda d: d.at("alive") and d.ours is True,
    "internal-info": lambda d: d.at("driver_internal_info"),
    "rule-links": lambda d: d.to("/inspection_rules") and d.at("links|next/path"),
    "nested-next": lambda d: d.to("GET /v1/[a-z]+/[^/]+/") and d.at("next/path"),
    "portgroup-fields": lambda d: d.to("GET .*/portgroups") and d.ours == MISSING and d.request.version < 111,
    "describedby": lambda d: d.to("GET /v1 ") and d.place == "/links",
}
