{{- $name := include "gpu-recovery.name" . -}}
{{- $worker := list . "worker" -}}
{{- $values := .Values.worker -}}
{{- $gateway := include "gpu-recovery.gatewaySecret" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-recovery.metadata" (list . "policy") | nindent 2 }}
data:
  policy.yaml: {{ include "gpu-recovery.policy" . | toYaml | indent 2 | trim }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpu-recovery.metadata" $worker | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "gpu-recovery.labels" $worker | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      {{- include "gpu-recovery.podMetadata" (dict "root" . "component" "worker" "values" $values "metricsPort" "8080") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-worker
      {{- include "gpu-recovery.placement" (dict "root" . "values" $values) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gpu-recovery.labels" $worker | nindent 14 }}
      {{- include "gpu-recovery.restrictedPod" (list . 65532) | nindent 6 }}
      containers:
        - name: worker
          {{- include "gpu-recovery.image" . | nindent 10 }}
          args:
            - worker
            - --listen=:8080
            - --log-level={{ .Values.logLevel }}
            - --policy=/etc/gpu-recovery/policy/policy.yaml
            {{- with .Values.managedNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- if ne (.Values.worker.deviceTaintRules | default "auto") "auto" }}
            - --device-taint-rules={{ .Values.worker.deviceTaintRules }}
            {{- end }}
            {{- if $values.alertsTokenSecret }}
            - --alerts-listen=:8082
            - --alerts-token-file=/etc/gpu-recovery/alerts/token
            {{- end }}
            {{- if $gateway }}
            - --gateway-listen=:8443
            - --gateway-cert=/etc/gpu-recovery/gateway/tls.crt
            - --gateway-key=/etc/gpu-recovery/gateway/tls.key
            - --gateway-service-account={{ .Release.Namespace }}/{{ $name }}-agent
            {{- end }}
            {{- with $values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- include "gpu-recovery.temporalEnv" . | nindent 12 }}
            {{- $overridden := false }}
            {{- range $values.extraEnv }}{{ $overridden = or $overridden (eq (toString .name) "TEMPORAL_POLLER_LIMIT") }}{{ end }}
            {{- if not (or .Values.temporal.address $overridden) }}
            - {name: TEMPORAL_POLLER_LIMIT, value: {{ include "gpu-recovery.pollerLimit" . | quote }}}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if $values.alertsTokenSecret }}
            - {name: alerts, containerPort: 8082}
            {{- end }}
            {{- if $gateway }}
            - {name: gateway, containerPort: 8443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- include "gpu-recovery.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            # A directory: the kubelet never updates a subPath.
            - {name: policy, mountPath: /etc/gpu-recovery/policy, readOnly: true}
            {{- if $values.notificationSecrets }}
            - {name: notifications, mountPath: /etc/gpu-recovery/notifications, readOnly: true}
            {{- end }}
            {{- if $values.alertsTokenSecret }}
            - {name: alerts, mountPath: /etc/gpu-recovery/alerts, readOnly: true}
            {{- end }}
            {{- with include "gpu-recovery.temporalMount" . }}{{ nindent 12 . }}{{ end }}
            {{- if $gateway }}
            - {name: gateway, mountPath: /etc/gpu-recovery/gateway, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: policy
          configMap: {name: {{ $name }}-policy}
        {{- with $values.notificationSecrets }}
        - name: notifications
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- range . }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- with $values.alertsTokenSecret }}
        - name: alerts
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ quote . }}
                  items: [{key: token, path: token}]
        {{- end }}
        {{- with include "gpu-recovery.temporalVolume" . }}{{ nindent 8 . }}{{ end }}
        {{- with $gateway }}
        - name: gateway
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpu-recovery.metadata" $worker | nindent 2 }}
spec:
  maxUnavailable: 1
  # Workers are not ready while Temporal is down, which should not hold up a node's maintenance.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpu-recovery.labels" $worker | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu-recovery.metadata" $worker | nindent 2 }}
spec:
  selector:
    {{- include "gpu-recovery.labels" $worker | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if $values.alertsTokenSecret }}
    - {name: alerts, port: 8082, targetPort: alerts}
    {{- end }}
    {{- if $gateway }}
    - {name: gateway, port: 8443, targetPort: gateway}
    {{- end }}
