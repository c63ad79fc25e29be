{{- if not .Values.temporal.address -}}
{{- $temporal := list . "temporal" -}}
{{- $values := .Values.temporal.server -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gpu-recovery.metadata" $temporal | nindent 2 }}
spec:
  # SQLite has one writer.
  replicas: 1
  serviceName: {{ include "gpu-recovery.name" . }}-temporal
  selector:
    matchLabels:
      {{- include "gpu-recovery.labels" $temporal | nindent 6 }}
  template:
    metadata:
      {{- include "gpu-recovery.podMetadata" (dict "root" . "component" "temporal" "values" $values) | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "gpu-recovery.placement" (dict "root" . "values" $values) | nindent 6 }}
      {{- include "gpu-recovery.restrictedPod" (list . 1000) | nindent 6 }}
      containers:
        - name: temporal
          {{- include "gpu-recovery.imageOf" $values.image | nindent 10 }}
          args:
            - server
            - start-dev
            - --ip=0.0.0.0
            - --port=7233
            - --ui-port=8233
            - --namespace={{ .Values.temporal.namespace }}
            - --db-filename=/var/lib/temporal/temporal.db
            - --log-format=json
            - --dynamic-config-value=frontend.namespaceCount={{ include "gpu-recovery.pollerLimit" . }}
            {{- with $values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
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
                - --namespace={{ .Values.temporal.namespace }}
                - --retention={{ $values.retention }}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 100
          livenessProbe:
            grpc: {port: 7233, service: temporal.api.workflowservice.v1.WorkflowService}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- include "gpu-recovery.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/temporal}
            # SQLite's temporary files.
            - {name: tmp, mountPath: /tmp}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu-recovery.metadata" $temporal | nindent 2 }}
spec:
  selector:
    {{- include "gpu-recovery.labels" $temporal | nindent 4 }}
  ports:
    - {name: grpc, port: 7233, targetPort: grpc}
    - {name: ui, port: 8233, targetPort: ui}
{{- if $values.networkPolicy.enabled }}
---
# This server asks nobody for credentials, so the network is its only lock.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpu-recovery.metadata" $temporal | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpu-recovery.labels" $temporal | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7233}]
      from:
        - podSelector:
            matchLabels:
              {{- include "gpu-recovery.labels" (list . "worker") | nindent 14 }}
        {{- if include "gpu-recovery.mayHaveDirectAgents" . }}
        # Each agent is admitted until it goes through the gateway. Those of earlier releases lack the label.
        - podSelector:
            matchLabels:
              {{- include "gpu-recovery.labels" (list . "agent") | nindent 14 }}
            matchExpressions:
              - {key: gpu-recovery/connection, operator: NotIn, values: [gateway]}
        {{- end }}
    {{- with $values.networkPolicy.allowFrom }}
    - ports: [{port: 7233}, {port: 8233}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
