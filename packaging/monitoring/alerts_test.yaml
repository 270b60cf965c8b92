# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy cluster that is moving partitions
    interval: 1m
    input_series:
      - {series: 'up{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_ready{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_active_controller{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_quorum_voters{job="millrace",instance="a"}', values: 3+0x90}
      - {series: 'millrace_quorum_silent_voters{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_cluster_offline_partitions{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_under_min_isr_partitions{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_lost_offsets{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_unhealthy_replicas{job="millrace",instance="a",health="failed"}', values: 0+0x90}
      - {series: 'millrace_unhealthy_replicas{job="millrace",instance="a",health="damaged"}', values: 0+0x90}
      - {series: 'millrace_disk_full{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_disk_size_bytes{job="millrace",instance="a"}', values: 10000+0x90}
      - {series: 'millrace_disk_free_bytes{job="millrace",instance="a"}', values: 1000+0x90}
      - {series: 'millrace_certificate_expiry_time_seconds{job="millrace",instance="a",listener="A"}', values: 9000000+0x90}
      - {series: 'millrace_reload_failing{job="millrace",instance="a",listener="A",side="server",setting="s"}', values: 0+0x90}
      - {series: 'millrace_under_replicated_partitions{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_balance_moves{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_balance_stalled_moves{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_balance_stuck{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_balance_paused{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_cluster_brokers{job="millrace",instance="a",fenced="true"}', values: 0+0x90}
      - {series: 'millrace_migration_held_up_partitions{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_migration_lag_offsets{job="millrace",instance="a"}', values: 900000-100x90}
      - {series: 'millrace_streams_falling_behind{job="millrace",instance="a",group="g"}', values: 0+0x90}
    promql_expr_test:
      - expr: group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: []
  - name: everything wrong
    interval: 1m
    input_series:
      - {series: 'up{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_ready{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_active_controller{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_quorum_voters{job="millrace",instance="a"}', values: 3+0x90}
      - {series: 'millrace_quorum_silent_voters{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_cluster_offline_partitions{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_under_min_isr_partitions{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_lost_offsets{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_unhealthy_replicas{job="millrace",instance="a",health="failed"}', values: 1+0x90}
      - {series: 'millrace_unhealthy_replicas{job="millrace",instance="a",health="damaged"}', values: 1+0x90}
      - {series: 'millrace_disk_full{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_disk_size_bytes{job="millrace",instance="a"}', values: 10000+0x90}
      - {series: 'millrace_disk_free_bytes{job="millrace",instance="a"}', values: 1000-5x90}
      - {series: 'millrace_certificate_expiry_time_seconds{job="millrace",instance="a",listener="A"}', values: 9000+0x90}
      - {series: 'millrace_reload_failing{job="millrace",instance="a",listener="A",side="server",setting="s"}', values: 1+0x90}
      - {series: 'millrace_under_replicated_partitions{job="millrace",instance="a"}', values: 5+0x90}
      - {series: 'millrace_balance_moves{job="millrace",instance="a"}', values: 2+0x90}
      - {series: 'millrace_balance_stalled_moves{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_balance_stuck{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_balance_paused{job="millrace",instance="a"}', values: 0+0x90}
      - {series: 'millrace_cluster_brokers{job="millrace",instance="a",fenced="true"}', values: 1+0x90}
      - {series: 'millrace_migration_held_up_partitions{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_migration_lag_offsets{job="millrace",instance="a"}', values: 900000+100x90}
      - {series: 'millrace_streams_falling_behind{job="millrace",instance="a",group="g"}', values: 1+0x90}
      - {series: 'millrace_streams_problem{job="millrace",instance="a",group="g",kind="K"}', values: 1+0x90}
    promql_expr_test:
      - expr: group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="MillraceNodeDown"}', value: 1}
          - {labels: '{alertname="MillraceNoController"}', value: 1}
          - {labels: '{alertname="MillraceQuorumAtRisk"}', value: 1}
          - {labels: '{alertname="MillracePartitionsOffline"}', value: 1}
          - {labels: '{alertname="MillraceWritesRefused"}', value: 1}
          - {labels: '{alertname="MillraceRecordsLost"}', value: 1}
          - {labels: '{alertname="MillraceReplicasFailed"}', value: 1}
          - {labels: '{alertname="MillraceDiskFull"}', value: 1}
          - {labels: '{alertname="MillraceDiskFilling"}', value: 1}
          - {labels: '{alertname="MillraceCertificateEndsToday"}', value: 1}
          - {labels: '{alertname="MillraceCertificateEndsSoon"}', value: 1}
          - {labels: '{alertname="MillraceReloadFailing"}', value: 1}
          - {labels: '{alertname="MillraceReplicasUnhealthy"}', value: 1}
          - {labels: '{alertname="MillraceUnderReplicated"}', value: 1}
          - {labels: '{alertname="MillraceMovesStalled"}', value: 1}
          - {labels: '{alertname="MillraceBalanceStuck"}', value: 1}
          - {labels: '{alertname="MillraceMigrationHeldUp"}', value: 1}
          - {labels: '{alertname="MillraceMigrationFallingBehind"}', value: 1}
          - {labels: '{alertname="MillraceStreamsProblem"}', value: 1}
          - {labels: '{alertname="MillraceStreamsFallingBehind"}', value: 1}
  - name: a pause, and five voters of which one is silent
    interval: 1m
    input_series:
      - {series: 'millrace_balance_paused{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_balance_stalled_moves{job="millrace",instance="a"}', values: 1+0x90}
      - {series: 'millrace_cluster_brokers{job="millrace",instance="a",fenced="true"}', values: 1+0x90}
      - {series: 'millrace_quorum_voters{job="millrace",instance="a"}', values: 5+0x90}
      - {series: 'millrace_quorum_silent_voters{job="millrace",instance="a"}', values: 1+0x90}
    promql_expr_test:
      - expr: group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="MillraceBalancePaused"}', value: 1}
