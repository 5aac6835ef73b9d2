"""The deliberate differences that the differential test meets, by their names in docs/compatibility.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sequences import Request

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


ALLOWED: dict[str, Callable[[Difference], bool]] = {
    "ironic-fails": lambda d: d.statuses("500", "[24].."),
    "internal-info": lambda d: d.at("driver_internal_info"),
    "rule-links": lambda d: d.to("/inspection_rules") and d.at("links|next/path"),
    "nested-next": lambda d: d.to("GET /v1/[a-z]+/[^/]+/") and d.at("next/path"),
    "portgroup-fields": lambda d: d.to("GET .*/portgroups") and d.ours == MISSING and d.request.version < 111,
    "describedby": lambda d: d.to("GET /v1 ") and d.place == "/links",
}
