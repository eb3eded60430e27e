# For `promtool test rules`: each alert fires for the bad node, and none for the good one.
rule_files: [/usr/share/gpuwarden/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'gpuwarden_drain_held{instance="bad"}', values: 1x160}
      - {series: 'gpuwarden_drain_withheld{instance="bad"}', values: 1x160}
      - {series: 'gpuwarden_drain_rehearsed{instance="bad"}', values: 0x150 1 0x9}
      - {series: 'gpuwarden_drain_repeats{instance="bad"}', values: 3x160}
      - {series: 'gpuwarden_finding_present{instance="bad",verdict="warn"}', values: 1x160}
      - {series: 'gpuwarden_check_verdict{instance="bad",check="gpu"}', values: 3x160}
      - {series: 'gpuwarden_check_last_run_timestamp_seconds{instance="bad",check="gpu"}', values: 0x160}
      - {series: 'gpuwarden_check_stalled{instance="bad",check="gpu"}', values: 1x160}
      - {series: 'gpuwarden_check_stalled{instance="good",check="bandwidth"}', values: 0x160}
      - {series: 'gpuwarden_drain_held{instance="good"}', values: 0x160}
      - {series: 'gpuwarden_drain_withheld{instance="good"}', values: 0x158 1 1}
      - {series: 'gpuwarden_drain_rehearsed{instance="good"}', values: 0x160}
      - {series: 'gpuwarden_drain_repeats{instance="good"}', values: 2x160}
      - {series: 'gpuwarden_finding_present{instance="good",verdict="warn"}', values: _x150 1x10}
      - {series: 'gpuwarden_check_verdict{instance="good",check="bandwidth"}', values: 0x160}
      - {series: 'gpuwarden_check_last_measured_timestamp_seconds{instance="good",check="bandwidth"}', values: 0x160}
      - {series: 'gpuwarden_check_last_run_timestamp_seconds{instance="good",check="bandwidth"}', values: 0x160}
      - {series: 'gpuwarden_check_last_run_timestamp_seconds{instance="good",check="gpu"}', values: 0+300x160}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 800m
        exp_samples:
          - {labels: '{instance="bad"}', value: 9}

  - interval: 5m
    input_series:
      - {series: 'gpuwarden_repair_needs_person{instance="bad"}', values: 1x2100}
      - {series: 'gpuwarden_repair_needs_person{instance="noted"}', values: 1x2100}
      - {series: 'gpuwarden_note_timestamp_seconds{instance="noted",text="INC-1"}', values: 0x2100}
      - {series: 'gpuwarden_status_blocked{instance="bad"}', values: 1x2100}
      - {series: 'gpuwarden_status_blocked{instance="good"}', values: 0x2098 1 1}
      - {series: 'gpuwarden_drain_held{instance="bad"}', values: 1x2100}
      - {series: 'gpuwarden_drain_held{instance="noted"}', values: 1x2100}
      - {series: 'gpuwarden_drain_held{instance="third"}', values: 0x2000 1x100}
      - {series: 'gpuwarden_version_info{instance="bad",kind="h100",part="vbios",version="1"}', values: 1x2100}
      - {series: 'gpuwarden_version_info{instance="good",kind="h100",part="vbios",version="2"}', values: 1x2100}
      - {series: 'gpuwarden_version_info{instance="third",kind="a100",part="vbios",version="3"}', values: 1x2100}
    promql_expr_test:
      - expr: count by (alertname, instance, kind) (ALERTS{alertstate="firing",alertname!="GpuwardenNodeDrained"})
        eval_time: 6d
        exp_samples:
          - {labels: '{alertname="GpuwardenDrainedWithoutNote",instance="bad"}', value: 1}
          - {labels: '{alertname="GpuwardenSummaryBlocked",instance="bad"}', value: 1}
      - expr: count by (alertname, instance, kind) (ALERTS{alertstate="firing",alertname!="GpuwardenNodeDrained"})
        eval_time: 10500m
        exp_samples:
          - {labels: '{alertname="GpuwardenDrainedWithoutNote",instance="bad"}', value: 1}
          - {labels: '{alertname="GpuwardenSummaryBlocked",instance="bad"}', value: 1}
          - {labels: '{alertname="GpuwardenManyDrained"}', value: 1}
          - {labels: '{alertname="GpuwardenDrift",kind="h100"}', value: 1}
