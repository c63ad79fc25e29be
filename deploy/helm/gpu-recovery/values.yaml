# No image is published: build deploy/Dockerfile, push it, and name it here.
image:
  repository: gpu-recovery
  tag: "" # the chart's appVersion
  digest: "" # sha256:...; it replaces the tag
  pullPolicy: IfNotPresent
imagePullSecrets: [] # such as {name: registry}

logLevel: info

# On every object and pod, and in no selector.
commonLabels: {}

openshift:
  # No fixed user or group IDs, and a SecurityContextConstraints for the agent. auto asks the cluster.
  enabled: auto

# An admission policy keeps mirror pods, by which a node could pose as a worker, out of the release's namespace. Never in kube-system.
denyMirrorPods: true

# Of every pod. Empty makes a class that ranks above workloads and preempts none.
priorityClassName: ""

# The policy, as a map, or as text with --set-file policy=FILE. Workers reload it without a restart.
policy:
policyHook:
  # A Job validates the policy before an install or upgrade changes anything. It is placed like a worker.
  enabled: true

# A label selector of the nodes that the workers manage. Empty is all.
managedNodes: ""

temporal:
  # HOST:PORT of an existing Temporal. Empty runs the single server below.
  address: ""
  namespace: default
  # Every other setting under tls, and an API key, turn TLS on as well.
  tls:
    enabled: false
    clientSecret: "" # has tls.crt and tls.key
    caSecret: "" # has ca.crt; empty trusts the public authorities
    serverName: ""
  apiKeySecret: "" # has apiKey

  server:
    # The server does not migrate its database: see docs/upgrades.md before changing the tag.
    image:
      repository: temporalio/temporal
      tag: 1.7.0
      digest: ""
      pullPolicy: IfNotPresent
    # How far back `gpu-recovery history` sees.
    retention: 720h
    storage:
      size: 10Gi
      className: "" # the cluster's default
    networkPolicy:
      enabled: true
      # Peers that may reach the API and the Web UI, besides workers and direct agents. They can reset any GPU.
      allowFrom: []
    resources:
      requests: {cpu: 100m, memory: 512Mi}
    extraArgs: []
    extraVolumes: []
    extraVolumeMounts: []
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    affinity: {} # empty prefers nodes without GPUs
    tolerations: [] # added to the product's own

worker:
  replicas: 2
  # Secrets whose keys become files in /etc/gpu-recovery/notifications, for the policy's urlFile.
  notificationSecrets: []
  # A Secret with the key token. It turns on Alertmanager's webhook: port 8082 of the Service, /alerts.
  alertsTokenSecret: ""
  # Quarantine single GPUs with DeviceTaintRules: auto (where they are served as v1), always or never.
  deviceTaintRules: auto
  # No memory limit, as the cache grows with the cluster's pods.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  extraEnv: []
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {} # empty prefers nodes without GPUs
  tolerations: [] # added to the product's own

# Workers serve it, and through it an agent can act only for its own node.
gateway:
  enabled: true
  # A Secret with tls.crt and tls.key. Empty makes one, valid for ten years, and keeps it across upgrades.
  secret: ""
  # With secret: a ConfigMap with ca.crt. Empty takes ca.crt from the Secret, all of which each agent's kubelet may then read.
  caConfigMap: ""
  # HOST:PORT that agents dial, and whose host the certificate names. Empty is the workers' Service.
  address: ""

agent:
  # gateway or direct. auto is gateway on a new install, and on an upgrade what the agents use now.
  connection: auto
  allowReboot: false
  # The agent's configuration file; see docs/hardware.md. A change restarts the agents.
  config: {}
  # A stopping agent sees a running reset through, for up to an hour. An idle one exits at once.
  terminationGracePeriodSeconds: 3660
  # With OnDelete, an agent changes only when you delete its pod.
  updateStrategy: RollingUpdate
  maxUnavailable: 10%
  # No memory limit: vendors' tools run in this container, and must not be killed in mid-reset.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  extraEnv: []
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  # Empty is every Linux node. Narrow it by a label that stays when a GPU falls off the bus.
  nodeSelector: {}
  affinity: {}
  tolerations: [] # added to the product's own, the usual GPU taints and a cordon

metrics:
  # prometheus.io/scrape and prometheus.io/port on workers and agents.
  annotations: true
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}
  # The alerts. This needs the Prometheus Operator too.
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the label grafana_dashboard, which Grafana's sidecar looks for.
  dashboard:
    enabled: false
    namespace: "" # the release's
    labels: {}
    annotations: {}
