# Each alert has a section in docs/runbook.md and a case in alerts_test.yml.
groups:
  - name: ironlease
    rules:
      - alert: IronleaseConductorDown
        expr: up{job="ironlease"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbook.md#ironleaseconductordown

      - alert: IronleaseNoConductorReady
        expr: (sum(ironlease_ready) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No conductor can serve."
          runbook: docs/runbook.md#ironleasenoconductorready

      - alert: IronleaseConductorNotReady
        expr: ironlease_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not a member, or cannot read the store."
          runbook: docs/runbook.md#ironleaseconductornotready

      - alert: IronleaseLeaseLost
        expr: increase(ironlease_lease_losses_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost its lease or was evicted."
          runbook: docs/runbook.md#ironleaseleaselost

      - alert: IronleaseLeaseRenewalsFailing
        expr: sum by (instance) (increase(ironlease_lease_renewals_total{outcome="failed"}[5m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to renew its lease."
          runbook: docs/runbook.md#ironleaseleaserenewalsfailing

      - alert: IronleaseStoreSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(ironlease_store_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.instance }} take over a second."
          runbook: docs/runbook.md#ironleasestoreslow

      - alert: IronleaseReplicaLagging
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(ironlease_replica_lag_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Reads on {{ $labels.instance }} wait over a second for its replica."
          runbook: docs/runbook.md#ironleasereplicalagging

      - alert: IronleaseApiErrors
        expr: |
          sum by (instance) (rate(ironlease_http_request_duration_seconds_count{status=~"5..", route!="/readyz"}[5m]))
            / sum by (instance) (rate(ironlease_http_request_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails over 5% of its requests."
          runbook: docs/runbook.md#ironleaseapierrors

      - alert: IronleaseNodesWithoutConductor
        expr: sum(ironlease_unowned_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No conductor serves the group of {{ $value }} nodes."
          runbook: docs/runbook.md#ironleasenodeswithoutconductor

      - alert: IronleaseManyHostsFailing
        expr: sum(ironlease_open_tickets{kind="fleet"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "An incident is open, since many nodes have failed with one cause."
          runbook: docs/runbook.md#ironleasemanyhostsfailing

      - alert: IronleaseTicketNeedsPerson
        expr: sum(ironlease_open_tickets{kind="needs_person"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes keep coming back broken."
          runbook: docs/runbook.md#ironleaseticketneedsperson

      - alert: IronleaseHostsAwaitRepair
        expr: sum(ironlease_open_tickets{kind="node"}) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "There have been open tickets for four hours; now {{ $value }}."
          runbook: docs/runbook.md#ironleasehostsawaitrepair

      - alert: IronleaseNodesStuck
        expr: max by (condition) (time() - (ironlease_oldest_state_timestamp_seconds > 0)) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A node has been {{ $labels.condition }} for over six hours."
          runbook: docs/runbook.md#ironleasenodesstuck

      - alert: IronleaseServiceFaults
        expr: sum by (code) (increase(ironlease_hints_total{fault="service", code!~"aborted|many_hosts_failing"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Operations keep failing with {{ $labels.code }}."
          runbook: docs/runbook.md#ironleaseservicefaults

      - alert: IronleaseBmcRequestsFailing
        expr: |
          sum by (instance) (rate(ironlease_bmc_request_duration_seconds_count{outcome!~"ok|refused"}[5m]))
            / sum by (instance) (rate(ironlease_bmc_request_duration_seconds_count[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the BMC requests of {{ $labels.instance }} fail."
          runbook: docs/runbook.md#ironleasebmcrequestsfailing

      - alert: IronleaseWebhookBacklog
        expr: max by (webhook) (time() - (ironlease_webhook_backlog_oldest_timestamp_seconds > 0)) > 300
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} is over five minutes behind."
          runbook: docs/runbook.md#ironleasewebhookbacklog

      - alert: IronleaseDeadLetters
        expr: sum(ironlease_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} events could not be delivered."
          runbook: docs/runbook.md#ironleasedeadletters

      - alert: IronleaseAuditFindings
        expr: sum by (finding) (ironlease_audit_findings) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit has {{ $value }} findings of the kind {{ $labels.finding }}."
          runbook: docs/runbook.md#ironleaseauditfindings

      - alert: IronleaseReloadFailed
        expr: ironlease_reload_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the latest change to its files for {{ $labels.files }}."
          runbook: docs/runbook.md#ironleasereloadfailed

      - alert: IronleaseActorPanics
        expr: increase(ironlease_actor_panics_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An actor of {{ $labels.instance }} panicked."
          runbook: docs/runbook.md#ironleaseactorpanics

      - alert: IronleaseDamagedRecords
        expr: ironlease_unreadable_records > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $value }} records."
          runbook: docs/runbook.md#ironleasedamagedrecords

      - alert: IronleaseNodesAwaitCutover
        expr: max(ironlease_restored_nodes) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are only observed after a restore or a rollback."
          runbook: docs/runbook.md#ironleasenodesawaitcutover

      - alert: IronleaseSweepFailing
        expr: ironlease_sweep_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot sweep the store."
          runbook: docs/runbook.md#ironleasesweepfailing

      - alert: IronleaseEtcdNotCompacted
        expr: max(ironlease_etcd_history_revisions) > 200000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Nothing compacts etcd."
          runbook: docs/runbook.md#ironleaseetcdnotcompacted
