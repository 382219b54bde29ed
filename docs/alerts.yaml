# Example alerts for Keelson's metrics, which metrics.md describes.
# They take each job for one cluster, and expect the jobs' names to begin with "keelson".
groups:
  - name: keelson-nodes
    rules:
      - alert: KeelsonNodeDown
        expr: up{job=~"keelson.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run: osctl status"
      - alert: KeelsonNodeNotReady
        expr: keelson_node_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Run: osctl doctor"
      - alert: KeelsonControllerFailing
        expr: rate(keelson_controller_errors_total[5m]) > 0 and keelson_controller_waiting == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.controller }} controller of {{ $labels.instance }} keeps failing. Run: osctl get waits"
      - alert: KeelsonServiceRestarting
        expr: increase(keelson_service_restarts_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }} keeps restarting on {{ $labels.instance }}. Run: osctl logs {{ $labels.service_name }}"
      - alert: KeelsonVolumeNearlyFull
        expr: keelson_volume_available_bytes / keelson_volume_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} of {{ $labels.instance }} has less than a tenth free. Run: osctl doctor"

  - name: keelson-etcd
    rules:
      - alert: KeelsonEtcdNoQuorum
        expr: max by (job) (keelson_etcd_healthy) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No etcd member is part of a quorum. Run: osctl doctor"
      # Only members of the quorum are asked: to one that is cut off, all the others are down.
      - alert: KeelsonEtcdMemberDown
        expr: >-
          max by (job, member) (
            keelson_etcd_member_healthy and keelson_etcd_member_voter == 1 and on (job, instance) keelson_etcd_healthy == 1
          ) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The etcd voter {{ $labels.member }} is down. Bring it back, or run: osctl remove {{ $labels.member }}"
      - alert: KeelsonEtcdLearnerStuck
        expr: max by (job, member) (keelson_etcd_member_voter) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is still an etcd learner. Run: osctl status"
      - alert: KeelsonEtcdAlarm
        expr: max by (job, alarm) (keelson_etcd_alarm) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd is {{ $labels.alarm }}. Run: osctl status"
      - alert: KeelsonEtcdNearQuota
        expr: keelson_etcd_database_bytes / keelson_etcd_quota_bytes > 0.8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The etcd database of {{ $labels.instance }} has passed four fifths of its quota. Delete objects that are not needed."

  - name: keelson-routes
    rules:
      - alert: KeelsonBalancerHasNoServer
        expr: keelson_balancer_healthy_servers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.balancer }} balancer of {{ $labels.instance }} has no healthy server. Run: osctl doctor"
      - alert: KeelsonBalancerServerDown
        expr: count by (job, balancer, server) (keelson_balancer_server_healthy == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.balancer }} balancer of some nodes cannot use {{ $labels.server }}. Run: osctl get balancers"
      - alert: KeelsonTunnelDown
        expr: count by (job, server) (keelson_tunnel_open == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes have no tunnel to {{ $labels.server }}. Run: osctl get tunnels"

  - name: keelson-backups
    rules:
      - alert: KeelsonBackupFailing
        expr: max by (job) (keelson_backup_failures) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The scheduled backup keeps failing. See why with: osctl status"
      - alert: KeelsonBackupOverdue
        expr: time() - max by (job) (keelson_backup_due_timestamp_seconds) > 3600
        labels: {severity: critical}
        annotations:
          summary: "A backup is more than an hour overdue. Run: osctl backup create"

  - name: keelson-certificates
    rules:
      # Nodes renew a certificate at half its life. The kubelet leaves its own until
      # as late as nine tenths, and its bootstrap certificate lasts a day at most.
      - alert: KeelsonCertificateNotRenewed
        expr: >-
          keelson_certificate_expiry_timestamp_seconds{certificate!~"kubelet-(client|bootstrap)"} - time()
            < on (job, instance) group_left keelson_certificate_lifetime_seconds / 4
          or
          keelson_certificate_expiry_timestamp_seconds{certificate=~"kubelet-(client|bootstrap)"} - time()
            < on (job, instance) group_left clamp_max(keelson_certificate_lifetime_seconds / 20, 6 * 3600)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} should have been renewed. Run: osctl doctor"
      - alert: KeelsonCAExpiring
        expr: min by (job, ca) (keelson_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.ca }} CA ends within 90 days. Run: osctl rotate --help"
