# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpu-recovery-worker
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  maxUnavailable: 1
  # Workers are not ready while Temporal is down, which should not hold up a node's maintenance.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-recovery
      app.kubernetes.io/instance: "gpu-recovery"
      app.kubernetes.io/component: worker
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-recovery-policy
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
data:
  policy.yaml: '{}'
---
apiVersion: v1
kind: Service
metadata:
  name: gpu-recovery-worker
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  selector:
    app.kubernetes.io/name: gpu-recovery
    app.kubernetes.io/instance: "gpu-recovery"
    app.kubernetes.io/component: worker
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-recovery-worker
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-recovery
      app.kubernetes.io/instance: "gpu-recovery"
      app.kubernetes.io/component: worker
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: gpu-recovery
        app.kubernetes.io/name: gpu-recovery
        gpu-recovery/exempt: "true"
      annotations:
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: gpu-recovery-worker
      enableServiceLinks: false
      priorityClassName: gpu-recovery
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Only the product removes these, so it must be able to start under them.
        - {key: gpu-recovery/suspect, operator: Exists}
        - {key: gpu-recovery/in-progress, operator: Exists}
        - {key: gpu-recovery/quarantined, operator: Exists}
      affinity:
        nodeAffinity:
          # A recovery may reboot a GPU node, and a bad GPU may hang one.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: DoesNotExist}
                  - {key: feature.node.kubernetes.io/amd-gpu, operator: DoesNotExist}
                  - {key: intel.feature.node.kubernetes.io/gpu, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpu-recovery
              app.kubernetes.io/instance: "gpu-recovery"
              app.kubernetes.io/component: worker
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: "gpu-recovery:dev"
          imagePullPolicy: IfNotPresent
          args:
            - worker
            - --listen=:8080
            - --log-level=info
            - --policy=/etc/gpu-recovery/policy/policy.yaml
          env:
            - name: TEMPORAL_ADDRESS
              value: "gpu-recovery-temporal:7233"
            - name: TEMPORAL_NAMESPACE
              value: "default"
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # A directory: the kubelet never updates a subPath.
            - {name: policy, mountPath: /etc/gpu-recovery/policy, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: gpu-recovery-policy}
