# promtool test rules alerts_test.yml
# Each case looks once while the alert must be quiet, and once when it must fire.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="ironlease", instance="c1"}', values: 1 1 0 1 0x10}
      - {series: 'up{job="other", instance="x"}', values: 0x14}
    alert_rule_test:
      - {alertname: IronleaseConductorDown, eval_time: 4m}
      - alertname: IronleaseConductorDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: ironlease, instance: c1}
            exp_annotations:
              summary: c1 does not answer.
              runbook: docs/runbook.md#ironleaseconductordown

  - interval: 1m
    input_series:
      - {series: 'ironlease_ready{instance="c1"}', values: 0x10}
      - {series: 'ironlease_ready{instance="c2"}', values: 1x4 0x5}
    alert_rule_test:
      - {alertname: IronleaseNoConductorReady, eval_time: 5m}
      - alertname: IronleaseNoConductorReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No conductor can serve.
              runbook: docs/runbook.md#ironleasenoconductorready

  - interval: 1m
    input_series:
      - {series: 'ironlease_ready{instance="c1"}', values: 1 0 0 1 0x10}
    alert_rule_test:
      - {alertname: IronleaseConductorNotReady, eval_time: 5m}
      - alertname: IronleaseConductorNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: c1 is not a member, or cannot read the store.
              runbook: docs/runbook.md#ironleaseconductornotready

  - interval: 1m
    input_series:
      - {series: 'ironlease_lease_losses_total{instance="c1"}', values: 2x19 3x5}
    alert_rule_test:
      - {alertname: IronleaseLeaseLost, eval_time: 19m}
      - alertname: IronleaseLeaseLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: c1 lost its lease or was evicted.
              runbook: docs/runbook.md#ironleaseleaselost

  - interval: 1m
    input_series:
      - {series: 'ironlease_lease_renewals_total{instance="c1", outcome="failed"}', values: 0x4 3x14 13+10x10}
      - {series: 'ironlease_lease_renewals_total{instance="c1", outcome="done"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: IronleaseLeaseRenewalsFailing, eval_time: 19m}
      - alertname: IronleaseLeaseRenewalsFailing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: c1 keeps failing to renew its lease.
              runbook: docs/runbook.md#ironleaseleaserenewalsfailing

  - interval: 1m
    input_series:
      - {series: 'ironlease_store_commit_duration_seconds_bucket{instance="c1", le="0.5"}', values: 0+60x20 1200x40}
      - {series: 'ironlease_store_commit_duration_seconds_bucket{instance="c1", le="4"}', values: 0+60x60}
      - {series: 'ironlease_store_commit_duration_seconds_bucket{instance="c1", le="+Inf"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: IronleaseStoreSlow, eval_time: 29m}
      - alertname: IronleaseStoreSlow
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: Commits of c1 take over a second.
              runbook: docs/runbook.md#ironleasestoreslow

  - interval: 1m
    input_series:
      - {series: 'ironlease_replica_lag_seconds_bucket{instance="c1", le="0.5"}', values: 0+60x20 1200x40}
      - {series: 'ironlease_replica_lag_seconds_bucket{instance="c1", le="4"}', values: 0+60x60}
      - {series: 'ironlease_replica_lag_seconds_bucket{instance="c1", le="+Inf"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: IronleaseReplicaLagging, eval_time: 29m}
      - alertname: IronleaseReplicaLagging
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: Reads on c1 wait over a second for its replica.
              runbook: docs/runbook.md#ironleasereplicalagging

  - interval: 1m
    input_series:
      - {series: 'ironlease_http_request_duration_seconds_count{instance="c1", route="/v1/nodes", status="200"}', values: 0+100x40}
      - {series: 'ironlease_http_request_duration_seconds_count{instance="c1", route="/readyz", status="503"}', values: 0+50x40}
      - {series: 'ironlease_http_request_duration_seconds_count{instance="c1", route="/v1/nodes", status="503"}', values: 0+1x20 70+50x20}
    alert_rule_test:
      - {alertname: IronleaseApiErrors, eval_time: 20m}
      - alertname: IronleaseApiErrors
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: c1 fails over 5% of its requests.
              runbook: docs/runbook.md#ironleaseapierrors

  - interval: 1m
    input_series:
      - {series: 'ironlease_unowned_nodes{instance="c1"}', values: 0 0 2x10}
      - {series: 'ironlease_unowned_nodes{instance="c2"}', values: 0 0 1x10}
    alert_rule_test:
      - {alertname: IronleaseNodesWithoutConductor, eval_time: 6m}
      - alertname: IronleaseNodesWithoutConductor
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No conductor serves the group of 3 nodes.
              runbook: docs/runbook.md#ironleasenodeswithoutconductor

  - interval: 1m
    input_series:
      - {series: 'ironlease_open_tickets{instance="c1", kind="fleet"}', values: 0 0 1}
      - {series: 'ironlease_open_tickets{instance="c1", kind="node"}', values: 5 5 5}
    alert_rule_test:
      - {alertname: IronleaseManyHostsFailing, eval_time: 1m}
      - alertname: IronleaseManyHostsFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: An incident is open, since many nodes have failed with one cause.
              runbook: docs/runbook.md#ironleasemanyhostsfailing

  - interval: 1m
    input_series:
      - {series: 'ironlease_open_tickets{instance="c1", kind="needs_person"}', values: 0 0 2}
      - {series: 'ironlease_open_tickets{instance="c1", kind="node"}', values: 5 5 5}
    alert_rule_test:
      - {alertname: IronleaseTicketNeedsPerson, eval_time: 1m}
      - alertname: IronleaseTicketNeedsPerson
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 nodes keep coming back broken.
              runbook: docs/runbook.md#ironleaseticketneedsperson

  - interval: 1m
    input_series:
      - {series: 'ironlease_open_tickets{instance="c1", kind="node"}', values: 0 2x250}
    alert_rule_test:
      - {alertname: IronleaseHostsAwaitRepair, eval_time: 4h}
      - alertname: IronleaseHostsAwaitRepair
        eval_time: 4h1m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: There have been open tickets for four hours; now 2.
              runbook: docs/runbook.md#ironleasehostsawaitrepair

  - interval: 1m
    input_series:
      - {series: 'ironlease_hints_total{instance="c1", fault="service", code="image_server_error"}', values: 0x15 1x4 4x4}
      - {series: 'ironlease_hints_total{instance="c1", fault="service", code="aborted"}', values: 0+1x25}
      - {series: 'ironlease_hints_total{instance="c1", fault="client", code="image_not_found"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: IronleaseServiceFaults, eval_time: 20m}
      - alertname: IronleaseServiceFaults
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, code: image_server_error}
            exp_annotations:
              summary: Operations keep failing with image_server_error.
              runbook: docs/runbook.md#ironleaseservicefaults

  - interval: 1m
    input_series:
      - {series: 'ironlease_bmc_request_duration_seconds_count{instance="c1", outcome="ok"}', values: 0+100x40}
      - {series: 'ironlease_bmc_request_duration_seconds_count{instance="c1", outcome="timeout"}', values: 0+10x20 500+300x20}
    alert_rule_test:
      - {alertname: IronleaseBmcRequestsFailing, eval_time: 20m}
      - alertname: IronleaseBmcRequestsFailing
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: Over a quarter of the BMC requests of c1 fail.
              runbook: docs/runbook.md#ironleasebmcrequestsfailing

  - interval: 1m
    input_series:
      - {series: 'ironlease_webhook_backlog_oldest_timestamp_seconds{instance="c1", webhook="w"}', values: 0x9 600x10}
    alert_rule_test:
      - {alertname: IronleaseWebhookBacklog, eval_time: 15m}
      - alertname: IronleaseWebhookBacklog
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: w}
            exp_annotations:
              summary: Webhook w is over five minutes behind.
              runbook: docs/runbook.md#ironleasewebhookbacklog

  - interval: 1m
    input_series:
      - {series: 'ironlease_dead_letters{instance="c1"}', values: 0 0 4}
    alert_rule_test:
      - {alertname: IronleaseDeadLetters, eval_time: 1m}
      - alertname: IronleaseDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 4 events could not be delivered.
              runbook: docs/runbook.md#ironleasedeadletters

  - interval: 1m
    input_series:
      - {series: 'ironlease_audit_findings{instance="c1", finding="leak"}', values: 0 0 2}
      - {series: 'ironlease_audit_findings{instance="c1", finding="missing"}', values: 0 0 0}
    alert_rule_test:
      - {alertname: IronleaseAuditFindings, eval_time: 1m}
      - alertname: IronleaseAuditFindings
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, finding: leak}
            exp_annotations:
              summary: The audit has 2 findings of the kind leak.
              runbook: docs/runbook.md#ironleaseauditfindings

  - interval: 1m
    input_series:
      - {series: 'ironlease_reload_failed{instance="c1", files="logins"}', values: 0 1 1 0}
      - {series: 'ironlease_reload_failed{instance="c1", files="tls"}', values: 0 0 0 0}
    alert_rule_test:
      - {alertname: IronleaseReloadFailed, eval_time: 1m}
      - alertname: IronleaseReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c1, files: logins}
            exp_annotations:
              summary: c1 cannot use the latest change to its files for logins.
              runbook: docs/runbook.md#ironleasereloadfailed
      - {alertname: IronleaseReloadFailed, eval_time: 3m}

  - interval: 1m
    input_series:
      - {series: 'ironlease_actor_panics_total{instance="c1"}', values: 0 0 0 1}
    alert_rule_test:
      - {alertname: IronleaseActorPanics, eval_time: 2m}
      - alertname: IronleaseActorPanics
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: An actor of c1 panicked.
              runbook: docs/runbook.md#ironleaseactorpanics

  - interval: 1m
    input_series:
      - {series: 'ironlease_unreadable_records{instance="c1"}', values: 0 0 2}
    alert_rule_test:
      - {alertname: IronleaseDamagedRecords, eval_time: 1m}
      - alertname: IronleaseDamagedRecords
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c1}
            exp_annotations:
              summary: c1 cannot read 2 records.
              runbook: docs/runbook.md#ironleasedamagedrecords

  - interval: 1m
    input_series:
      - {series: 'ironlease_restored_nodes{instance="c1"}', values: 0 0 3}
    alert_rule_test:
      - {alertname: IronleaseNodesAwaitCutover, eval_time: 1m}
      - alertname: IronleaseNodesAwaitCutover
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 3 nodes are only observed after a restore or a rollback.
              runbook: docs/runbook.md#ironleasenodesawaitcutover

  - interval: 1m
    input_series:
      - {series: 'ironlease_sweep_failing{instance="c1"}', values: 0 1x11}
    alert_rule_test:
      - {alertname: IronleaseSweepFailing, eval_time: 10m}
      - alertname: IronleaseSweepFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c1}
            exp_annotations:
              summary: c1 cannot sweep the store.
              runbook: docs/runbook.md#ironleasesweepfailing

  - interval: 1m
    input_series:
      - {series: 'ironlease_etcd_history_revisions{instance="c1"}', values: 0 200001x31}
    alert_rule_test:
      - {alertname: IronleaseEtcdNotCompacted, eval_time: 30m}
      - alertname: IronleaseEtcdNotCompacted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nothing compacts etcd.
              runbook: docs/runbook.md#ironleaseetcdnotcompacted

  - interval: 1m
    input_series:
      - {series: 'ironlease_oldest_state_timestamp_seconds{instance="c1", condition="failed"}', values: 60x400}
      - {series: 'ironlease_oldest_state_timestamp_seconds{instance="c1", condition="waiting"}', values: 0x400}
    alert_rule_test:
      - {alertname: IronleaseNodesStuck, eval_time: 6h}
      - alertname: IronleaseNodesStuck
        eval_time: 6h2m
        exp_alerts:
          - exp_labels: {severity: warning, condition: failed}
            exp_annotations:
              summary: A node has been failed for over six hours.
              runbook: docs/runbook.md#ironleasenodesstuck
