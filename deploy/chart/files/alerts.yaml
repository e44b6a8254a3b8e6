# A Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: understudy
    rules:
      - alert: UnderstudyNoLeader
        expr: absent(leader_election_master_status{job="understudy"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No Understudy replica leads, so failed instances stay down and drains get no replacements.
          runbook: docs/metrics.md#understudynoleader

      - alert: UnderstudyStaleWatch
        expr: >-
          max by (resource) (understudy_watch_age_seconds{job="understudy"}) > 180
          or min by (resource) (understudy_watch_healthy{job="understudy", required="true"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A replica's view of {{ $labels.resource }} is out of date.
          runbook: docs/metrics.md#understudystalewatch

      - alert: UnderstudyReconcileErrors
        expr: >-
          sum by (controller) (rate(controller_runtime_reconcile_errors_total{job="understudy"}[10m]))
          / sum by (controller) (rate(controller_runtime_reconcile_total{job="understudy"}[10m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.controller }} controller fails {{ $value | humanizePercentage }} of its passes.
          runbook: docs/metrics.md#understudyreconcileerrors

      - alert: UnderstudyThrottled
        expr: >-
          sum by (priority_level) (rate(understudy_api_throttled_total{job="understudy", cause="overload"}[5m]))
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The API server keeps turning Understudy away, at priority level {{ $labels.priority_level }}.
          runbook: docs/metrics.md#understudythrottled

      - alert: UnderstudyWriteFight
        expr: sum by (controller, cause) (rate(understudy_hot_loops_total{job="understudy"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.controller }} controller keeps rewriting an object.
          runbook: docs/metrics.md#understudywritefight

      - alert: UnderstudyGroupStalled
        expr: >-
          sum(understudy_groups{job="understudy", stalled="true"}
          and on (instance) leader_election_master_status{job="understudy"} == 1) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "RoleBasedGroups that need a person to act: {{ $value }}."
          runbook: docs/metrics.md#understudygroupstalled

      - alert: UnderstudyDrainBlocked
        # Ahead of the 15 minutes after which EKS fails an upgrade.
        expr: >-
          max(understudy_surge_oldest_blocked_seconds{job="understudy"}
          and on (instance) leader_election_master_status{job="understudy"} == 1) > 10 * 60
        labels:
          severity: warning
        annotations:
          summary: A pod has been unable to leave its node for {{ $value | humanizeDuration }}.
          runbook: docs/metrics.md#understudydrainblocked

      - alert: UnderstudyTeardownStuck
        # Past the 30 minutes after which a teardown gives way to garbage collection.
        expr: time() - min by (kind) (understudy_teardown_oldest_start_time_seconds{job="understudy"} > 0) > 35 * 60
        labels:
          severity: warning
        annotations:
          summary: Understudy's finalizer has held a deleted {{ $labels.kind }} for {{ $value | humanizeDuration }}.
          runbook: docs/metrics.md#understudyteardownstuck

      - alert: UnderstudyCertificateExpiring
        expr: >-
          min(understudy_webhook_certificate_expiry_timestamp_seconds{job="understudy"} > 0) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The eviction webhook's certificate has less than a week left.
          runbook: docs/metrics.md#understudycertificateexpiring

  # These name the group's own namespace, even where a scrape without honor_labels has renamed that label.
  # keep_firing_for bridges a change of leader.
  - name: understudy-roles
    rules:
      - alert: UnderstudyRoleDown
        expr: >-
          max by (namespace, group, role) (label_replace(
          understudy_role_down == 1
          and on (instance) leader_election_master_status{job="understudy"} == 1,
          "namespace", "$1", "exported_namespace", "(.+)"))
        for: 1m
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: Role {{ $labels.role }} of {{ $labels.namespace }}/{{ $labels.group }} has no ready instance.
          description: Run `understudy status {{ $labels.group }} -n {{ $labels.namespace }}` for the cause.
          runbook: docs/on-call.md#understudyroledown

      - alert: UnderstudyRoleDegraded
        # Longer than most models take to load. Each step of a rollout starts the wait again.
        expr: >-
          max by (namespace, group, role) (label_replace(
          understudy_role_desired_instances - understudy_role_ready_instances > 0
          unless understudy_role_down == 1
          unless delta(understudy_role_updated_instances[2m]) > 0
          and on (instance) leader_election_master_status{job="understudy"} == 1,
          "namespace", "$1", "exported_namespace", "(.+)"))
        for: 30m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: Role {{ $labels.role }} of {{ $labels.namespace }}/{{ $labels.group }} lacks {{ $value }} of its instances.
          description: Run `understudy status {{ $labels.group }} -n {{ $labels.namespace }}` for the cause.
          runbook: docs/on-call.md#understudyroledegraded

      - alert: UnderstudyRebuildLoop
        # One instance that keeps failing is rebuilt every 10 minutes. One burst, as from a lost node, is no
        # loop, and neither is a drain.
        expr: >-
          max by (namespace, group, role) (label_replace(
          sum without (cause) (increase(understudy_role_rebuilds_total{cause!="eviction"}[1h])) > 3.5
          and sum without (cause) (increase(understudy_role_rebuilds_total{cause!="eviction"}[1h] offset 15m)) > 1.5
          and sum without (cause) (increase(understudy_role_rebuilds_total{cause!="eviction"}[15m])) > 0
          and on (instance) leader_election_master_status{job="understudy"} == 1,
          "namespace", "$1", "exported_namespace", "(.+)"))
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Role {{ $labels.role }} of {{ $labels.namespace }}/{{ $labels.group }} keeps being rebuilt.
          description: Run `understudy status {{ $labels.group }} -n {{ $labels.namespace }}` for the cause.
          runbook: docs/on-call.md#understudyrebuildloop
