# Prometheus rules for baileyd. They expect its scrape job to be called baileyd.
groups:
  - name: baileyd
    rules:
      - alert: BaileyAgentDown
        expr: up{job="baileyd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: baileyd does not answer. Claimed sandboxes stay confined; none can be made.
      - alert: BaileyEnforcerLost
        expr: >
          bailey_enforcer_proved == 0
          and max_over_time(bailey_enforcer_proved[1d]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.enforcer }} worked on this host before, and does not now."
      - alert: BaileyCannotStartSandboxes
        expr: increase(bailey_start_failures_total[5m]) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sandboxes of the policy {{ $labels.policy }} keep failing to start.
      - alert: BaileyUncleanEnd
        expr: increase(bailey_unclean_ends_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A supervisor was killed, or could not remove all of its sandbox.
      - alert: BaileyEventsLost
        expr: increase(bailey_events_lost_total{where!="watch"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The audit log is missing events, lost in the {{ $labels.where }} stage.
      - alert: BaileyManyDenials
        expr: sum by (instance, policy, kind) (rate(bailey_verdicts_total{verdict="deny"}[5m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks under {{ $labels.policy }} meet many {{ $labels.kind }} denials.
      - alert: BaileySlowClaims
        expr: histogram_quantile(0.95, rate(bailey_claim_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Callers wait over a second for a sandbox. Raise --pool-max, or add a host.
      - alert: BaileyNearlyFull
        expr: sum without (state) (bailey_sandboxes) / bailey_sandboxes_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent is near --max-sandboxes.
      - alert: BaileyMapsNearlyFull
        expr: bailey_map_slots_used / bailey_map_slots_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kernel's maps are nearly full. When they are, no sandbox starts.
