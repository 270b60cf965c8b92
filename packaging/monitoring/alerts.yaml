# Prometheus rules for Millrace. Scrape each cluster as one job, with "millrace" in its name.
# A critical alert is worth waking someone for; a warning can wait for the morning.
groups:
  - name: millrace
    rules:
      - alert: MillraceNodeDown
        expr: up{job=~".*millrace.*"} == 0 or millrace_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready."
          remedy: Read its /readyz and its log, and start it again. If its disk is lost, start it on an empty directory.
      - alert: MillraceNoController
        expr: sum by (job) (millrace_active_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The quorum has no leader, so no partition can fail over."
          remedy: Start a majority of the voters, and check the network between their controller listeners.
      - alert: MillraceQuorumAtRisk
        expr: millrace_quorum_silent_voters > 0 and 2 * (millrace_quorum_voters - millrace_quorum_silent_voters - 1) <= millrace_quorum_voters
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Voters are silent, and the loss of one more stops the controller."
          remedy: Find them with kafka-metadata-quorum describe --replication, and start or replace them. Take out one that is gone for good with remove-controller.
      - alert: MillracePartitionsOffline
        expr: max by (job) (millrace_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader."
          remedy: Start the brokers that hold them; millrace cluster status names those. An unclean election is the last resort, and can lose records.
      - alert: MillraceWritesRefused
        expr: millrace_under_min_isr_partitions > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions led by {{ $labels.instance }} are below min.insync.replicas."
          remedy: Bring back the brokers that are missing from their ISR; millrace topic describe shows it.
      - alert: MillraceRecordsLost
        expr: millrace_lost_offsets > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica has {{ $value }} offsets of partitions led by {{ $labels.instance }}."
          remedy: Restore a replica from a backup, or accept the loss with millrace repair. Do not delete files.
      - alert: MillraceReplicasFailed
        expr: millrace_unhealthy_replicas{health="failed"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} cannot use their disk."
          remedy: Read the cause in its log. Mend the disk, or start the node on an empty one.
      - alert: MillraceDiskFull
        expr: millrace_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses records for want of space."
          remedy: Grow the volume, lower retention or delete topics. Do not delete files.
      - alert: MillraceDiskFilling
        expr: millrace_disk_free_bytes / millrace_disk_size_bytes < 0.15 and predict_linear(millrace_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within four hours."
          remedy: Grow the volume, lower retention or add a broker.
      - alert: MillraceCertificateEndsToday
        expr: millrace_certificate_expiry_time_seconds - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} ends within six hours."
          remedy: Write a new key store over the old file. It needs no restart.
      - alert: MillraceCertificateEndsSoon
        expr: millrace_certificate_expiry_time_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} ends within a week."
          remedy: Write a new key store over the old file. It needs no restart.
      - alert: MillraceReloadFailing
        expr: max without (listener, side) (millrace_reload_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use what {{ $labels.setting }} names, and keeps the old content."
          remedy: Read the cause in its log, and mend the file or the identity provider before the node next restarts.
      - alert: MillraceReplicasUnhealthy
        expr: millrace_unhealthy_replicas{health!="failed"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} are still {{ $labels.health }}."
          remedy: They mend from other replicas, so check that those are running. Repeated damage means a failing disk.
      - alert: MillraceUnderReplicated
        expr: sum by (job) (millrace_under_replicated_partitions) > max by (job) (millrace_balance_moves)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync, which moves do not explain."
          remedy: Find the broker by millrace_out_of_sync_replicas, and check its disk and network.
      - alert: MillraceMovesStalled
        expr: max by (job) (millrace_balance_stalled_moves) > 0 unless on (job) millrace_balance_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} moves of partitions are not getting on."
          remedy: millrace cluster status gives the cause of each.
      - alert: MillraceBalanceStuck
        expr: max by (job) (millrace_balance_stuck) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The controller has no broker to heal, drain or shed replicas to."
          remedy: millrace cluster status says what is missing. Add a broker, or free some space.
      - alert: MillraceBalancePaused
        expr: max by (job) (millrace_balance_paused) == 1 and on (job) max by (job) (millrace_cluster_brokers{fenced="true"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A broker is away, and healing is paused."
          remedy: Start the broker, or set balance.enable=true.
      - alert: MillraceMigrationHeldUp
        expr: millrace_migration_held_up_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} copies on {{ $labels.instance }} cannot follow their source."
          remedy: millrace migrate status gives the cause. Mend it before the retention of the source passes them.
      - alert: MillraceMigrationFallingBehind
        expr: sum by (job) (deriv(millrace_migration_lag_offsets[15m])) > 0 and sum by (job) (millrace_migration_lag_offsets) > 100000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The copies fall further behind their source."
          remedy: Check the link to the source, and any quota that it has for this cluster.
      - alert: MillraceStreamsProblem
        expr: max by (job, group, kind) (millrace_streams_problem) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Application {{ $labels.group }} has the problem {{ $labels.kind }}."
          remedy: millrace streams describe gives its cause and remedy.
      - alert: MillraceStreamsFallingBehind
        expr: max by (job, group) (millrace_streams_falling_behind) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Application {{ $labels.group }} gets more than it can process."
          remedy: Run as many instances as millrace_streams_instances_needed says, or rescale it if one task is hot.
