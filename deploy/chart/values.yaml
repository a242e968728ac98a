# docs/chart.md and docs/kubernetes.md explain these. Nothing is bound until `namespaces` says so.

image:
  repository: localhost/bailey-node
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# NAMESPACE or PREFIX*: {policy: NAME, mode: audit or enforce, choices: [NAME], privileged: false}
namespaces: {}

# NAME: the text of a policy. example-values.yaml has more.
policies:
  # Every container may do all that it could, but reach cloud metadata.
  metadata-only: |
    version: 1
  # It answers callers, and reaches nothing.
  no-egress: |
    version: 1
    net:
      allow: []

# A ConfigMap of your own, with namespaces.yaml and a NAME.yaml for each policy, in place of those.
existingConfigMap: ""

# The Secret, in this namespace, whose keys policies name as file:/etc/bailey/secrets/KEY.
secretName: bailey-secrets

# A ConfigMap whose ca-certificates.crt takes the place of the image's CA store.
caConfigMap: ""

# kube-system, kube-public, kube-node-lease and this release's namespace are always exempt.
exemptNamespaces: []

# A bound pod's runtime handler must be runc's shim or runsc's. These others are accepted too; list
# only one that runs OCI createRuntime hooks for each container, and stops if one fails.
runtimeHandlers: []

clusterDomain: cluster.local

# Denials are always logged. This logs each allowed program, lookup and connection too.
logAllowed: false

containerd:
  socket: ""  # containerd's usual one, or else k3s's

nri:
  enabled: true
  socket: /run/nri/nri.sock

# With the hook in containerd's base spec, no container of an enforced namespace starts while the
# agent is down. Putting it there changes containerd's configuration, and restarts containerd once.
baseRuntimeSpec:
  # auto:  where that cannot be done, the node uses NRI alone, and bailey_node_fails_closed is 0.
  # true:  where that cannot be done, the agent is not ready.
  # false: NRI alone. Containers start unbound while the agent is down.
  enabled: auto
  config: ""   # containerd's config.toml; by default, the one that its process was given
  restart: ""  # a command for the host's shell; by default, containerd's systemd unit is restarted

# Each pod's gateway has a cgroup of its own with this limit, outside the agent's `resources`.
gateway:
  memory: 128Mi  # a whole number of Mi or Gi, at least 16Mi

# A RuntimeClass for nodes whose containerd has runsc.
gvisor:
  enabled: false
  className: gvisor
  handler: runsc

metrics:
  port: 9464

# These two need the Prometheus Operator. Give them the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: ""  # Prometheus's own
  scrapeTimeout: ""
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {}     # added to each alert, for routing
  disabledAlerts: []  # names from files/alerts.yaml

# files/dashboard.json, in a ConfigMap with the label grafana_dashboard: "1" for Grafana's sidecar.
dashboard:
  enabled: false
  namespace: ""  # this release's
  labels: {}
  annotations: {}

# For such as HTTPS_PROXY, NO_PROXY and VAULT_ADDR.
env: []

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}

priorityClassName: system-node-critical

# No pod is bound on a node that these three keep the agent from.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}

# By default one node at a time. maxSurge is refused, since two agents cannot run on a node.
updateStrategy: {}

labels: {}          # on every object and pod
annotations: {}     # on the DaemonSet
podLabels: {}       # on the agent's pods
podAnnotations: {}

# baileyd itself, which serves sandboxes in E2B's protocol behind the Service RELEASE-sandboxes.
# docs/replicas.md explains it. Its nodes need cgroup v2.
baileyd:
  enabled: false
  replicas: 2
  image:
    repository: localhost/baileyd
    tag: ""  # the chart's appVersion
  keysSecret: baileyd-keys  # whose key `keys` is the file that baileyd --new-key wrote
  # One of these two is needed.
  tlsSecret: ""  # of the type kubernetes.io/tls
  behindProxy: false
  serviceType: ClusterIP
  policies: {}  # NAME: the text of an installed policy
  drainSeconds: 600  # how long a replica that is told to stop serves the sandboxes that it has
  storage: ""  # such as 50Gi, for snapshots and the audit log; with none they go with the pod
  storageClass: ""
  args: []  # further options, such as --max-sandboxes=200
  env: []
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 8Gi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
