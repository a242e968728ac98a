# docs/kubernetes.md explains these. Nothing is bound until `namespaces` says so.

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
  socket: /run/containerd/containerd.sock

nri:
  enabled: true
  socket: /run/nri/nri.sock

# This edits containerd's configuration on each node, and restarts containerd. containerd 1.6 needs
# it. With it, no container of an enforced namespace starts while the agent is down.
baseRuntimeSpec:
  enabled: false
  config: /etc/containerd/config.toml
  restart: systemctl restart containerd

# A RuntimeClass for nodes whose containerd has runsc.
gvisor:
  enabled: false
  className: gvisor
  handler: runsc

metrics:
  port: 9464

# For such as HTTPS_PROXY, NO_PROXY and VAULT_ADDR.
env: []

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
