# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
# This server asks nobody for credentials, so the network is its only lock.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpu-recovery-temporal
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: temporal
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpu-recovery
      app.kubernetes.io/instance: "gpu-recovery"
      app.kubernetes.io/component: temporal
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7233}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: gpu-recovery
              app.kubernetes.io/instance: "gpu-recovery"
              app.kubernetes.io/component: worker
        # Each agent is admitted until it goes through the gateway. Those of earlier releases lack the label.
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: gpu-recovery
              app.kubernetes.io/instance: "gpu-recovery"
              app.kubernetes.io/component: agent
            matchExpressions:
              - {key: gpu-recovery/connection, operator: NotIn, values: [gateway]}
---
apiVersion: v1
kind: Service
metadata:
  name: gpu-recovery-temporal
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: temporal
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  selector:
    app.kubernetes.io/name: gpu-recovery
    app.kubernetes.io/instance: "gpu-recovery"
    app.kubernetes.io/component: temporal
  ports:
    - {name: grpc, port: 7233, targetPort: grpc}
    - {name: ui, port: 8233, targetPort: ui}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpu-recovery-temporal
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: temporal
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  # SQLite has one writer.
  replicas: 1
  serviceName: gpu-recovery-temporal
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-recovery
      app.kubernetes.io/instance: "gpu-recovery"
      app.kubernetes.io/component: temporal
  template:
    metadata:
      labels:
        app.kubernetes.io/component: temporal
        app.kubernetes.io/instance: gpu-recovery
        app.kubernetes.io/name: gpu-recovery
        gpu-recovery/exempt: "true"
    spec:
      automountServiceAccountToken: false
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
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: temporal
          image: "temporalio/temporal:1.7.0"
          imagePullPolicy: IfNotPresent
          args:
            - server
            - start-dev
            - --ip=0.0.0.0
            - --port=7233
            - --ui-port=8233
            - --namespace=default
            - --db-filename=/var/lib/temporal/temporal.db
            - --log-format=json
            - --dynamic-config-value=frontend.namespaceCount=4096
          ports:
            - {name: grpc, containerPort: 7233}
            - {name: ui, containerPort: 8233}
          # start-dev keeps closed workflows for a day, and has no flag for that. This passes once the server answers.
          startupProbe:
            exec:
              command:
                - temporal
                - operator
                - namespace
                - update
                - --address=127.0.0.1:7233
                - --namespace=default
                - --retention=720h
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 100
          livenessProbe:
            grpc: {port: 7233, service: temporal.api.workflowservice.v1.WorkflowService}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/temporal}
            # SQLite's temporary files.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
