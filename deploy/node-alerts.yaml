# Prometheus rules for the Kubernetes agent. They expect its scrape job to be called bailey-node.
groups:
  - name: bailey-node
    rules:
      - alert: BaileyNodeAgentDown
        expr: up{job="bailey-node"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Bound pods stay confined and cannot use names. With NRI alone, new pods are not bound.
      - alert: BaileyConfigBroken
        expr: bailey_config_valid == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The ConfigMap is refused and the last good one holds. The agent's log has the cause.
      - alert: BaileyPodNotHeld
        expr: bailey_pod_bound{mode="enforce",status="unsupported"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot be held to its whole policy."
      - alert: BaileyPodNeedsRestart
        expr: bailey_pod_needs_restart == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} lacks its placeholders or its CA."
      - alert: BaileyContainerRanUnbound
        expr: >
          bailey_containers_bound_late_total
          unless bailey_containers_bound_late_total offset 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} ran before its policy was bound."
