image:
  repository: gpu-recovery
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
logLevel: info
priorityClassName: ""
policy:
managedNodes: ""
temporal:
  address: ""
  namespace: default
  tls:
    enabled: false
    clientSecret: ""
    caSecret: ""
    serverName: ""
  apiKeySecret: ""
  server:
    image:
      repository: temporalio/temporal
      tag: 1.7.0
      pullPolicy: IfNotPresent
    retention: 720h
    storage:
      size: 10Gi
      className: ""
    networkPolicy:
      enabled: true
      allowFrom: []
    resources:
      requests: {cpu: 100m, memory: 512Mi}
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    affinity: {}
    tolerations: []
worker:
  replicas: 2
  notificationSecrets: []
  alertsTokenSecret: ""
  deviceTaintRules: auto
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
agent:
  allowReboot: false
  config: {}
  terminationGracePeriodSeconds: 3660
  maxUnavailable: 10%
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
metrics:
  annotations: true
  podMonitor:
    enabled: false
    labels: {}
