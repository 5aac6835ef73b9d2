#!/usr/bin/env python3
"""Writes Grafana's dashboards. With --check it only says whether the files are current."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model

DIRECTORY = Path(__file__).parent / "grafana" / "dashboards"
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "ironlease"

Panel = stat.Panel | timeseries.Panel


def figure(title: str, expr: str, above_zero: str = "text", at_zero: str = "text") -> stat.Panel:
    """One number. Its colour depends on whether it is zero."""
    steps = [model.Threshold(value=None, color=at_zero), model.Threshold(value=1, color=above_zero)]
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .span(4)
        .height(4)
        .decimals(0)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(prometheus.Dataquery().ref_id("A").expr(expr).instant())
    )


def trouble(title: str, expr: str, colour: str = "red") -> stat.Panel:
    return figure(title, expr, above_zero=colour, at_zero="green")


def graph(title: str, unit: str, *queries: tuple[str, str], stacked: bool = False) -> timeseries.Panel:
    """Each query is an expression and its legend."""
    stacking = styles.StackingMode.NORMAL if stacked else styles.StackingMode.NONE
    panel = (
        timeseries.Panel()
        .title(title)
        .datasource(SOURCE)
        .span(12)
        .height(8)
        .unit(unit)
        .min(0)
        .fill_opacity(40 if stacked else 5)
        .stacking(common.StackingConfig().mode(stacking))
        .legend(common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
    )
    for ref_id, (expr, legend) in zip("ABCDEFGH", queries, strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(ref_id).expr(expr).legend_format(legend).range())
    return panel


def by(label: str, expr: str) -> tuple[str, str]:
    return f"sum by ({label}) ({expr})", " ".join("{{" + name + "}}" for name in label.split(", "))


def occurring(query: tuple[str, str]) -> tuple[str, str]:
    """Leaves out the many states and codes that are zero."""
    return f"{query[0]} > 0", query[1]


def rate(counter: str) -> str:
    return f"rate(ironlease_{counter}[$__rate_interval])"


def per_minute(counter: str) -> str:
    return f"60 * {rate(counter)}"


def quantile(share: float, histogram: str, label: str) -> tuple[str, str]:
    buckets = f"sum by (le, {label}) ({rate(f'{histogram}_bucket')})"
    return f"histogram_quantile({share}, {buckets})", "{{" + label + "}}"


def fleet() -> list[Panel]:
    operations = "operation_duration_seconds"
    return [
        figure("Nodes", "sum(ironlease_nodes)"),
        figure("Active", 'sum(ironlease_nodes{state="active"})'),
        figure("Available", 'sum(ironlease_nodes{state="available"})', at_zero="orange"),
        trouble("Failed", 'sum(ironlease_nodes{state=~".*failed|error"})'),
        trouble("Holds", "sum(ironlease_holds)", "orange"),
        trouble("Without a conductor", "sum(ironlease_unowned_nodes)"),
        graph("Nodes by state", "short", occurring(by("state", "ironlease_nodes")), stacked=True),
        graph("Free nodes by class", "short", by("resource_class", "ironlease_free_nodes")),
        graph(
            "Operations ended, a minute", "short", by("operation, outcome", per_minute(f"{operations}_count"))
        ),
        graph("Operations: 95th percentile", "s", quantile(0.95, operations, "operation")),
        graph("Steps: 95th percentile", "s", quantile(0.95, "step_duration_seconds", "step")),
        graph("Instances", "short", by("state", "ironlease_instances"), stacked=True),
        graph("Stacks", "short", by("status", "ironlease_stacks"), stacked=True),
        graph(
            "API requests", "reqps", by("status", rate("http_request_duration_seconds_count")), stacked=True
        ),
        graph("API: 99th percentile", "s", quantile(0.99, "http_request_duration_seconds", "method")),
    ]


def conductors() -> list[Panel]:
    def last_hour(counter: str) -> str:
        return f"sum(increase(ironlease_{counter}[1h]))"

    return [
        figure("Ready", "sum(ironlease_ready)", above_zero="green", at_zero="red"),
        trouble("Down", 'sum(1 - up{job="ironlease"})'),
        figure("Releases", "count(count by (version) (ironlease_build_info))"),
        trouble("Leases lost, last hour", last_hour("lease_losses_total")),
        trouble("Takeovers, last hour", last_hour("takeovers_total"), "orange"),
        trouble("Fenced writes, last hour", last_hour('store_commits_total{outcome="fenced"}'), "orange"),
        graph("Nodes by conductor", "short", by("instance", "ironlease_nodes"), stacked=True),
        graph("Reservations", "short", by("instance", "ironlease_reservations"), stacked=True),
        graph("Lease renewals", "ops", by("instance, outcome", rate("lease_renewals_total"))),
        graph("Takeovers, a minute", "short", by("instance", per_minute("takeovers_total"))),
        graph("Commits", "ops", by("outcome", rate("store_commits_total")), stacked=True),
        graph("Commits: 99th percentile", "s", quantile(0.99, "store_commit_duration_seconds", "instance")),
        graph("Store reads: 99th percentile", "s", quantile(0.99, "store_read_duration_seconds", "instance")),
        graph("Replica lag: 99th percentile", "s", quantile(0.99, "replica_lag_seconds", "instance")),
        graph("Memory", "bytes", by("instance", 'process_resident_memory_bytes{job="ironlease"}')),
        graph(
            "Processor",
            "percentunit",
            by("instance", 'rate(process_cpu_seconds_total{job="ironlease"}[$__rate_interval])'),
        ),
    ]


def faults() -> list[Panel]:
    oldest = "ironlease_webhook_backlog_oldest_timestamp_seconds"
    return [
        trouble("Open tickets", "sum(ironlease_open_tickets)", "orange"),
        trouble("Need a person", 'sum(ironlease_open_tickets{kind="needs_person"})'),
        trouble("Groups at their cap", 'sum(ironlease_open_tickets{kind="fleet"})'),
        trouble("Cooling off", "sum(ironlease_cooling_nodes)", "orange"),
        trouble("Dead letters", "sum(ironlease_dead_letters)", "orange"),
        trouble("Leaked or missing", "sum(ironlease_audit_findings)"),
        graph("Hints by fault, a minute", "short", by("fault", per_minute("hints_total")), stacked=True),
        graph(
            "Hints by code, a minute", "short", occurring(by("code", per_minute("hints_total"))), stacked=True
        ),
        graph("Holds", "short", by("kind", "ironlease_holds"), stacked=True),
        graph("Open tickets by kind", "short", by("kind", "ironlease_open_tickets"), stacked=True),
        graph(
            "BMC requests", "reqps", by("outcome", rate("bmc_request_duration_seconds_count")), stacked=True
        ),
        graph("BMCs: 95th percentile", "s", quantile(0.95, "bmc_request_duration_seconds", "outcome")),
        graph("Power polls", "ops", by("outcome", rate("power_polls_total")), stacked=True),
        graph("Webhook deliveries", "ops", by("outcome", rate("webhook_deliveries_total")), stacked=True),
        graph(
            "Webhook backlog", "s", (f"max by (webhook) (time() - ({oldest} > 0) or {oldest})", "{{webhook}}")
        ),
        graph(
            "Bugs and damage",
            "short",
            ("sum(ironlease_actor_panics_total)", "panics"),
            ("sum(ironlease_damaged_records_total)", "damaged records"),
        ),
    ]


def render(uid: str, title: str, panels: Sequence[Panel]) -> str:
    others = dashboard.DashboardLink("Ironlease").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    board = (
        dashboard.Dashboard(f"Ironlease: {title}")
        .uid(f"{TAG}-{uid}")
        .tags([TAG])
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for number, panel in enumerate(panels, start=1):
        board.with_panel(panel.id(number))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    for uid, title, panels in [
        ("fleet", "fleet", fleet()),
        ("conductors", "conductors and leases", conductors()),
        ("faults", "faults and repairs", faults()),
    ]:
        file, text = DIRECTORY / f"{uid}.json", render(uid, title, panels)
        if not only_checks:
            file.write_text(text)
        elif not file.exists() or file.read_text() != text:
            print(f"{file} is stale. Run: scripts/with-clients ops/monitoring/dashboards.py", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
