# Prometheus alert rules. Every worker exports the fleet's gauges, hence max().
groups:
  - name: gpu-recovery
    rules:
      - alert: GPUQuarantined
        expr: max(gpu_recovery_quarantined_nodes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node(s) have a quarantined GPU"
          description: "gpu-recovery doctor names them. After the repair: gpu-recovery release NODE"
      - alert: GPURecoveryBlocked
        expr: sum by (kind) (gpu_recovery_blockers{kind!="More"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Recoveries have been waiting for a {{ $labels.kind }} for 15 minutes"
          description: "gpu-recovery list --running, then gpu-recovery status NODE, says what to do."
      - alert: GPURecoveryFailed
        # A counter starts at 1, which increase() alone would miss.
        expr: >-
          sum by (pool) (
            increase(gpu_recovery_recoveries_total{outcome="Failed"}[30m]) > 0
            or (gpu_recovery_recoveries_total{outcome="Failed"} unless gpu_recovery_recoveries_total offset 30m)
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A recovery has failed in the last 30 minutes"
          description: "gpu-recovery list shows which, and gpu-recovery status NODE why."
      - alert: GPURecoveryPoolPaused
        expr: max by (pool) (gpu_recovery_pool_paused) == 1 and max by (pool) (gpu_recovery_pool_queued) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} is paused, and recoveries are waiting"
          description: "gpu-recovery pool status {{ $labels.pool }} says whether its breaker tripped."
      - alert: GPURecoveryAgentMissing
        expr: max(gpu_recovery_gpu_nodes - gpu_recovery_agents_seen) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPU node(s) have no agent, and cannot be recovered"
          description: "gpu-recovery doctor names them."
      - alert: GPURecoveryPolicyInvalid
        expr: min(gpu_recovery_policy_valid) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy file is bad, and an earlier one is in force"
          description: "A worker that restarts now will not start. gpu-recovery doctor gives the cause."
      - alert: GPURecoveryWorkerDown
        # Only a worker that reaches both Kubernetes and Temporal exports this.
        expr: absent(gpu_recovery_agents_seen)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No worker reaches both Kubernetes and Temporal"
          description: "No recovery moves on, and no taint comes off, until one does. See the workers' /readyz and logs."
