# For `promtool test rules`. Samples are a minute apart. Each case has a near miss that must stay quiet.
rule_files: [../../../deploy/chart/files/alerts.yaml]
tests:
  # A hand-over at 5m, two standbys from 11m, and no process at all from 21m.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1+0x4 0+0x15 stale}
      - {series: 'leader_election_master_status{job="understudy", instance="b"}', values: 0+0x5 1+0x4 0+0x9 stale}
      - {series: 'leader_election_master_status{job="another"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: UnderstudyNoLeader, eval_time: 5m}
      - {alertname: UnderstudyNoLeader, eval_time: 8m}
      - alertname: UnderstudyNoLeader
        eval_time: 14m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Understudy replica leads, so failed instances stay down and drains get no replacements.
              runbook: docs/metrics.md#understudynoleader
      - {alertname: UnderstudyNoLeader, eval_time: 30m, exp_alerts: *no-leader}

  # A quiet kind and a missing optional one are fine. A silent watch and a refused one are not.
  - interval: 1m
    input_series:
      - {series: 'understudy_watch_age_seconds{job="understudy", resource="services"}', values: 60+0x20}
      - {series: 'understudy_watch_healthy{job="understudy", resource="podgroups", required="false"}', values: 0+0x20}
      - {series: 'understudy_watch_age_seconds{job="understudy", resource="pods"}', values: 0+60x20}
      - {series: 'understudy_watch_healthy{job="understudy", resource="surges", required="true"}', values: 1 0+0x19}
    alert_rule_test:
      - {alertname: UnderstudyStaleWatch, eval_time: 5m}
      - alertname: UnderstudyStaleWatch
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, resource: pods}
            exp_annotations:
              summary: A replica's view of pods is out of date.
              runbook: docs/metrics.md#understudystalewatch
          - exp_labels: {severity: warning, resource: surges}
            exp_annotations:
              summary: A replica's view of surges is out of date.
              runbook: docs/metrics.md#understudystalewatch

  # Half of rbg's passes fail, a twentieth of surge's, and the finalizer is idle.
  - interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_errors_total{job="understudy", controller="rbg"}', values: 0+10x30}
      - {series: 'controller_runtime_reconcile_total{job="understudy", controller="rbg"}', values: 0+20x30}
      - {series: 'controller_runtime_reconcile_errors_total{job="understudy", controller="surge"}', values: 0+1x30}
      - {series: 'controller_runtime_reconcile_total{job="understudy", controller="surge"}', values: 0+20x30}
      - {series: 'controller_runtime_reconcile_errors_total{job="understudy", controller="finalizer"}', values: 3+0x30}
      - {series: 'controller_runtime_reconcile_total{job="understudy", controller="finalizer"}', values: 3+0x30}
    alert_rule_test:
      - {alertname: UnderstudyReconcileErrors, eval_time: 10m}
      - alertname: UnderstudyReconcileErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, controller: rbg}
            exp_annotations:
              summary: The rbg controller fails 50% of its passes.
              runbook: docs/metrics.md#understudyreconcileerrors

  # A budget's refusal of an eviction is a 429 too, but no sign of overload.
  - interval: 1m
    input_series:
      - series: 'understudy_api_throttled_total{job="understudy", cause="overload", priority_level="workload-low"}'
        values: 0+30x20
      - {series: 'understudy_api_throttled_total{job="understudy", cause="eviction"}', values: 0+30x20}
    alert_rule_test:
      - {alertname: UnderstudyThrottled, eval_time: 5m}
      - alertname: UnderstudyThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, priority_level: workload-low}
            exp_annotations:
              summary: The API server keeps turning Understudy away, at priority level workload-low.
              runbook: docs/metrics.md#understudythrottled

  # rbg's fight goes on. surge's is over in two minutes.
  - interval: 1m
    input_series:
      - {series: 'understudy_hot_loops_total{job="understudy", controller="rbg", cause="fight"}', values: 0+2x20}
      - {series: 'understudy_hot_loops_total{job="understudy", controller="surge", cause="fight"}', values: 0 2 4+0x18}
    alert_rule_test:
      - alertname: UnderstudyWriteFight
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, controller: rbg, cause: fight}
            exp_annotations:
              summary: The rbg controller keeps rewriting an object.
              runbook: docs/metrics.md#understudywritefight

  # The leader changes at 6m, which must not restart the wait. What the old one still reports does not count.
  - interval: 1m
    input_series:
      - {series: 'understudy_groups{job="understudy", instance="a", stalled="true"}', values: 2+0x20}
      - {series: 'understudy_groups{job="understudy", instance="b", stalled="true"}', values: 0+0x5 2+0x6 0+0x5}
      - {series: 'understudy_groups{job="understudy", instance="b", stalled="false", ready="false"}', values: 5+0x20}
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1+0x5 0+0x15}
      - {series: 'leader_election_master_status{job="understudy", instance="b"}', values: 0+0x5 1+0x15}
    alert_rule_test:
      - alertname: UnderstudyGroupStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "RoleBasedGroups that need a person to act: 2."
              runbook: docs/metrics.md#understudygroupstalled
      - {alertname: UnderstudyGroupStalled, eval_time: 14m}

  # A model that takes a quarter of an hour to load is not yet a blocked drain. b has lost the lease.
  - interval: 1m
    input_series:
      - {series: 'understudy_surge_oldest_blocked_seconds{job="understudy", instance="a"}', values: 0+60x25}
      - {series: 'understudy_surge_oldest_blocked_seconds{job="understudy", instance="b"}', values: 9000+60x25}
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1+0x25}
      - {series: 'leader_election_master_status{job="understudy", instance="b"}', values: 0+0x25}
    alert_rule_test:
      - {alertname: UnderstudyDrainBlocked, eval_time: 9m}
      - alertname: UnderstudyDrainBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A pod has been unable to leave its node for 11m 0s.
              runbook: docs/metrics.md#understudydrainblocked

  # A group deleted at 1m. Zero means that there is none, and is not a date.
  - interval: 1m
    input_series:
      - series: 'understudy_teardown_oldest_start_time_seconds{job="understudy", instance="a", kind="RoleBasedGroup"}'
        values: 0 60+0x45
      - series: 'understudy_teardown_oldest_start_time_seconds{job="understudy", instance="b", kind="RoleBasedGroup"}'
        values: 0+0x45
      - {series: 'understudy_teardown_oldest_start_time_seconds{job="understudy", kind="Surge"}', values: 0+0x45}
    alert_rule_test:
      - {alertname: UnderstudyTeardownStuck, eval_time: 31m}
      - alertname: UnderstudyTeardownStuck
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, kind: RoleBasedGroup}
            exp_annotations:
              summary: Understudy's finalizer has held a deleted RoleBasedGroup for 40m 0s.
              runbook: docs/metrics.md#understudyteardownstuck

  # It expires a week after 20m. The other replica serves no webhook.
  - interval: 1m
    input_series:
      - {series: 'understudy_webhook_certificate_expiry_timestamp_seconds{job="understudy", instance="a"}', values: 606000+0x40}
      - {series: 'understudy_webhook_certificate_expiry_timestamp_seconds{job="understudy", instance="b"}', values: 0+0x40}
    alert_rule_test:
      - {alertname: UnderstudyCertificateExpiring, eval_time: 20m}
      - alertname: UnderstudyCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The eviction webhook's certificate has less than a week left.
              runbook: docs/metrics.md#understudycertificateexpiring

  # Prefill is down from 5m to 14m, and nobody leads at 9m. The router is down for one scrape.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1x8 0x20}
      - {series: 'leader_election_master_status{job="understudy", instance="b"}', values: 0x9 1x20}
      - {series: 'understudy_role_down{instance="a", namespace="ml", group="chat", role="prefill"}', values: 0x4 1x3 stale}
      - {series: 'understudy_role_down{instance="b", namespace="ml", group="chat", role="prefill"}', values: _x10 1x4 0x10}
      - {series: 'understudy_role_down{instance="a", namespace="ml", group="chat", role="router"}', values: 0 0 1 0x5 stale}
    alert_rule_test:
      - {alertname: UnderstudyRoleDown, eval_time: 2m}
      - {alertname: UnderstudyRoleDown, eval_time: 3m}
      - alertname: UnderstudyRoleDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, group: chat, role: prefill}
            exp_annotations:
              summary: Role prefill of ml/chat has no ready instance.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyroledown
      - alertname: UnderstudyRoleDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, group: chat, role: prefill}
            exp_annotations:
              summary: Role prefill of ml/chat has no ready instance.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyroledown
      - {alertname: UnderstudyRoleDown, eval_time: 19m}

  # Scraped without honor_labels, beside another install whose role is down too.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1x5}
      - {series: 'understudy_role_down{instance="a", namespace="ops", exported_namespace="ml", group="chat", role="prefill"}', values: 1x5}
      - {series: 'understudy_role_down{instance="other", namespace="ml", group="chat", role="decode"}', values: 1x5}
    alert_rule_test:
      - alertname: UnderstudyRoleDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, group: chat, role: prefill}
            exp_annotations:
              summary: Role prefill of ml/chat has no ready instance.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyroledown

  # Decode stays one short. So does prefill, but its rollout moves on, and the router is down.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1x60}
      - {series: 'understudy_role_desired_instances{instance="a", namespace="ml", group="chat", role="decode"}', values: 4x60}
      - {series: 'understudy_role_ready_instances{instance="a", namespace="ml", group="chat", role="decode"}', values: 3x60}
      - {series: 'understudy_role_updated_instances{instance="a", namespace="ml", group="chat", role="decode"}', values: 4x60}
      - {series: 'understudy_role_down{instance="a", namespace="ml", group="chat", role="decode"}', values: 0x60}
      - {series: 'understudy_role_desired_instances{instance="a", namespace="ml", group="chat", role="prefill"}', values: 4x60}
      - {series: 'understudy_role_ready_instances{instance="a", namespace="ml", group="chat", role="prefill"}', values: 3x60}
      - {series: 'understudy_role_updated_instances{instance="a", namespace="ml", group="chat", role="prefill"}', values: 1x19 2x19 3x20}
      - {series: 'understudy_role_down{instance="a", namespace="ml", group="chat", role="prefill"}', values: 0x60}
      - {series: 'understudy_role_desired_instances{instance="a", namespace="ml", group="chat", role="router"}', values: 1x60}
      - {series: 'understudy_role_ready_instances{instance="a", namespace="ml", group="chat", role="router"}', values: 0x60}
      - {series: 'understudy_role_updated_instances{instance="a", namespace="ml", group="chat", role="router"}', values: 1x60}
      - {series: 'understudy_role_down{instance="a", namespace="ml", group="chat", role="router"}', values: 1x60}
    alert_rule_test:
      - {alertname: UnderstudyRoleDegraded, eval_time: 25m}
      - alertname: UnderstudyRoleDegraded
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, group: chat, role: decode}
            exp_annotations:
              summary: Role decode of ml/chat lacks 1 of its instances.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyroledegraded

  # Decode is rebuilt every 10 minutes, up to 50m. Prefill loses a node once, and the router is drained.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="understudy", instance="a"}', values: 1x90}
      - {series: 'understudy_role_rebuilds_total{instance="a", namespace="ml", group="chat", role="decode", cause="failure"}', values: 0x9 1x9 2x9 3x9 4x9 5x40}
      - {series: 'understudy_role_rebuilds_total{instance="a", namespace="ml", group="chat", role="prefill", cause="failure"}', values: 0x34 8x55}
      - {series: 'understudy_role_rebuilds_total{instance="a", namespace="ml", group="chat", role="router", cause="eviction"}', values: 0+1x90}
    alert_rule_test:
      - {alertname: UnderstudyRebuildLoop, eval_time: 25m}
      - alertname: UnderstudyRebuildLoop
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, group: chat, role: decode}
            exp_annotations:
              summary: Role decode of ml/chat keeps being rebuilt.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyrebuildloop
      - alertname: UnderstudyRebuildLoop
        eval_time: 52m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, group: chat, role: decode}
            exp_annotations:
              summary: Role decode of ml/chat keeps being rebuilt.
              description: Run `understudy status chat -n ml` for the cause.
              runbook: docs/on-call.md#understudyrebuildloop
      - {alertname: UnderstudyRebuildLoop, eval_time: 80m}
