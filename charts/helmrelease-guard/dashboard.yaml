# The Grafana dashboard. templates/monitoring.yaml fills in the words in capitals, and turns it into JSON.
title: NAME
tags: [flux, helmrelease-guard]
schemaVersion: 39
time: {from: now-24h, to: now}
refresh: 1m
templating:
  list:
    - {name: datasource, label: Prometheus, type: datasource, query: prometheus}
panels:
  - id: 1
    type: stat
    title: Enforcing
    description: By the last test. With no leader, nothing is known to be.
    gridPos: {x: 0, "y": 0, w: 6, h: 5}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig:
      defaults:
        unit: bool
        thresholds: {mode: absolute, steps: [{color: red, value: null}, {color: green, value: 1}]}
    targets:
      - refId: A
        legendFormat: "enforcing"
        expr: 'max(helmrelease_guard_enforcement{OURS, state=~"enforced|nothing-in-scope"}) or vector(0)'
        instant: true
  - id: 2
    type: stat
    title: Missing rights
    description: Rights that the sidecar needs and lacks.
    gridPos: {x: 6, "y": 0, w: 6, h: 5}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig:
      defaults:
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - refId: A
        legendFormat: "rights"
        expr: 'max(helmrelease_guard_missing_rights{OURS})'
        instant: true
  - id: 3
    type: stat
    title: Data left behind
    description: An app may be running on an empty volume. Run helmrelease-guard status -A.
    gridPos: {x: 12, "y": 0, w: 6, h: 5}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig:
      defaults:
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - refId: A
        legendFormat: "objects"
        expr: 'max(helmrelease_guard_left_behind_objects{OURS})'
        instant: true
  - id: 4
    type: stat
    title: Oldest deletion
    description: The oldest deletion of a HelmRelease that has not ended.
    gridPos: {x: 18, "y": 0, w: 6, h: 5}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig:
      defaults:
        unit: s
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1800}]}
    targets:
      - refId: A
        legendFormat: "age"
        expr: 'max(helmrelease_guard_oldest_deletion_seconds{OURS})'
        instant: true
  - id: 5
    type: timeseries
    title: Enforcement
    description: The state that each test found. helmrelease-guard check gives the cause.
    gridPos: {x: 0, "y": 5, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        legendFormat: "{{state}}"
        expr: 'max by (state) (helmrelease_guard_enforcement{OURS})'
  - id: 6
    type: timeseries
    title: Coverage
    description: Bound claims and data objects. A mark guards only while admission enforces.
    gridPos: {x: 12, "y": 5, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        legendFormat: "marked"
        expr: 'max(helmrelease_guard_data_objects{OURS, marked="true"})'
      - refId: B
        legendFormat: "not marked"
        expr: 'max(helmrelease_guard_data_objects{OURS, marked="false"})'
  - id: 7
    type: timeseries
    title: Refusals in the last hour
    description: From the API server's metrics. Each retry counts.
    gridPos: {x: 0, "y": 13, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        legendFormat: "HelmReleases, by the policy"
        expr: 'sum(increase(apiserver_admission_webhook_rejection_count{name=~"clusterwide-NAME.*", error_type="no_error", rejection_code="403"}[1h]))'
      - refId: B
        legendFormat: "{{policy}}"
        expr: 'sum by (policy) (increase(apiserver_validating_admission_policy_check_total{policy=~"NAME-.*", enforcement_action="deny"}[1h]))'
      - refId: C
        legendFormat: "Prunes that are refused now"
        expr: 'max(helmrelease_guard_refused_prunes{OURS})'
  - id: 8
    type: timeseries
    title: Stuck deletions and marks
    description: How long the oldest of each has waited.
    gridPos: {x: 12, "y": 13, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        legendFormat: "deletion"
        expr: 'max(helmrelease_guard_oldest_deletion_seconds{OURS})'
      - refId: B
        legendFormat: "mark"
        expr: 'max(helmrelease_guard_oldest_unwritten_mark_seconds{OURS})'
      - refId: C
        legendFormat: "held credential"
        expr: 'max(helmrelease_guard_oldest_credential_hold_seconds{OURS})'
  - id: 9
    type: timeseries
    title: Deletions that ended in the last hour
    description: By outcome. helmrelease-guard outcomes -A lists them.
    gridPos: {x: 0, "y": 21, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        legendFormat: "{{outcome}}"
        expr: 'sum by (outcome) (increase(helmrelease_guard_outcomes_total{OURS}[1h]))'
  - id: 10
    type: timeseries
    title: Kept by undo
    description: The volumes of deleted claims. helmrelease-guard volumes -A lists them.
    gridPos: {x: 12, "y": 21, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: bytes}}
    targets:
      - refId: A
        legendFormat: kept
        expr: 'max(helmrelease_guard_kept_bytes{OURS})'
