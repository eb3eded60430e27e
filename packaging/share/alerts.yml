# Prometheus alert rules for gpuwarden's metrics. List this file under rule_files.
groups:
  - name: gpuwarden
    rules:
      - alert: GpuwardenNodeDrained
        expr: gpuwarden_drain_held == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is drained; see `gpuwarden status --all`"

      - alert: GpuwardenNeedsPerson
        expr: gpuwarden_stage_current{stage="needs-person"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} could not be repaired; see `gpuwarden status --all`"

      # A node that does not come back from its reboot exports nothing, so this looks at its last sample.
      - alert: GpuwardenRepairStuck
        expr: last_over_time(gpuwarden_stage_current{stage=~"repairing|retesting"}[1d]) == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been {{ $labels.stage }} for two hours"

      - alert: GpuwardenNotifierFails
        expr: time() - gpuwarden_notify_waiting_since_timestamp_seconds > 1800
        labels:
          severity: warning
        annotations:
          summary: "notify.run fails on {{ $labels.instance }}; see `journalctl -t gpuwarden` there"

      - alert: GpuwardenDrainWithheld
        expr: gpuwarden_drain_withheld == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails but still takes jobs: the drain budget is spent, or slurmctld does not answer"

      - alert: GpuwardenWouldDrain
        expr: max_over_time(gpuwarden_drain_rehearsed[1h]) == 1
        labels:
          severity: warning
        annotations:
          summary: "Only the dry run keeps {{ $labels.instance }} from being drained"

      - alert: GpuwardenRepeatOffender
        expr: gpuwarden_drain_repeats >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been drained {{ $value }} times lately"

      - alert: GpuwardenWarning
        expr: gpuwarden_finding_present{verdict="warn"} == 1
        for: 2h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.check }} warns of {{ $labels.code }}"

      - alert: GpuwardenCheckCannotTell
        expr: gpuwarden_check_verdict == 3
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.check }} gives errors, so it protects nothing"

      - alert: GpuwardenCheckStalled
        expr: gpuwarden_check_stalled == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.check }} has only skipped or erred for longer than its validity; `gpuwarden status` says why"

      # A node that is never idle is never benchmarked.
      - alert: GpuwardenCheckNotMeasuring
        expr: >
          gpuwarden_check_verdict
          unless time() - gpuwarden_check_last_measured_timestamp_seconds < 3 * 86400
        for: 12h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.check }} has measured nothing lately"

      # A broken config stops the health check, and leaves its last metrics standing.
      - alert: GpuwardenNotRunning
        expr: time() - max without (check) (gpuwarden_check_last_run_timestamp_seconds) > 1800
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The health check has not run on {{ $labels.instance }} for half an hour"

      - alert: GpuwardenDrainedWithoutNote
        expr: gpuwarden_repair_needs_person == 1 unless ignoring (text) gpuwarden_note_timestamp_seconds
        for: 12h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has waited 12 hours for a person; `gpuwarden note` says that somebody has taken it up"

      - alert: GpuwardenManyDrained
        expr: sum(gpuwarden_drain_held) >= 3 and avg(gpuwarden_drain_held) > 0.05
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "gpuwarden holds {{ $value }} nodes drained, which is over 5%; `gpuwarden status --all` groups them by fault"

      - alert: GpuwardenSummaryBlocked
        expr: gpuwarden_status_blocked == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot publish its summary, so `gpuwarden status --all` is blind to it"

      # A rolling upgrade is given a week.
      - alert: GpuwardenDrift
        expr: count by (kind, part) (count by (kind, part, version) (gpuwarden_version_info)) > 1
        for: 7d
        labels:
          severity: info
        annotations:
          summary: "The {{ $labels.kind }} nodes differ in {{ $labels.part }}; `gpuwarden status --all` names them"
