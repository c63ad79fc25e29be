# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
# It is bound to no role. Its tokens only tell the gateway which node an agent is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-recovery-agent
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-recovery-agent
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
data:
  config.yaml: |
    {}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-recovery-agent
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-recovery
      app.kubernetes.io/instance: "gpu-recovery"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: gpu-recovery
        app.kubernetes.io/name: gpu-recovery
        gpu-recovery/connection: direct
        gpu-recovery/exempt: "true"
      annotations:
        checksum/config: 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
        prometheus.io/port: "8081"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: gpu-recovery-agent
      automountServiceAccountToken: false
      # systemctl talks only to a systemd in its own PID namespace.
      hostPID: true
      terminationGracePeriodSeconds: 3660
      enableServiceLinks: false
      priorityClassName: gpu-recovery
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Only the product removes these, so it must be able to start under them.
        - {key: gpu-recovery/suspect, operator: Exists}
        - {key: gpu-recovery/in-progress, operator: Exists}
        - {key: gpu-recovery/quarantined, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
        - {key: gpu.intel.com/i915, operator: Exists}
        - {key: gpu.intel.com/xe, operator: Exists}
        - {key: sku, operator: Equal, value: gpu}
      containers:
        - name: agent
          image: "gpu-recovery:dev"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --node=$(NODE_NAME)
            - --host-root=/host
            - --config=/etc/gpu-recovery/agent/config.yaml
            - --listen=:8081
            - --log-level=info
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: TEMPORAL_ADDRESS
              value: "gpu-recovery-temporal:7233"
            - name: TEMPORAL_NAMESPACE
              value: "default"
          ports:
            - {name: metrics, containerPort: 8081}
          # No liveness probe: an agent that waits for a reset must not be killed for it.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            # To write to sysfs, read every process's open files, open /dev/kmsg and the GPUs, and chroot.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # Devices, processes, vendors' tools, the kubelet's socket, and a driver root that is mounted later.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Resets.
            - {name: sys, mountPath: /host/sys}
            # The journal, which outlives the pod and a reboot.
            - {name: journal, mountPath: /host/var/lib/gpu-recovery}
            - {name: config, mountPath: /etc/gpu-recovery/agent, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: journal
          hostPath: {path: /var/lib/gpu-recovery, type: DirectoryOrCreate}
        - name: config
          configMap: {name: gpu-recovery-agent}
