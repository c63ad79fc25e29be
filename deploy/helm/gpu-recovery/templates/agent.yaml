{{- $agent := list . "agent" -}}
{{- $values := .Values.agent -}}
{{- $config := toYaml $values.config -}}
{{- $connection := include "gpu-recovery.agentConnection" . -}}
{{- $direct := eq $connection "direct" -}}
# It is bound to no role. Its tokens only tell the gateway which node an agent is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpu-recovery.metadata" $agent | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-recovery.metadata" $agent | nindent 2 }}
data:
  config.yaml: |
    {{- nindent 4 $config }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpu-recovery.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpu-recovery.labels" $agent | nindent 6 }}
  updateStrategy:
    {{- if eq (toString $values.updateStrategy) "OnDelete" }}
    type: OnDelete
    {{- end }}
    rollingUpdate:
      maxUnavailable: {{ $values.maxUnavailable }}
  template:
    metadata:
      {{- $restart := dict "checksum/config" (sha256sum $config) }}
      {{- $labels := dict "gpu-recovery/connection" $connection }}
      {{- include "gpu-recovery.podMetadata" (dict "root" . "component" "agent" "values" $values "metricsPort" "8081" "labels" $labels "annotations" $restart) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "gpu-recovery.name" . }}-agent
      automountServiceAccountToken: false
      # systemctl talks only to a systemd in its own PID namespace.
      hostPID: true
      terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
      {{- include "gpu-recovery.placement" (dict "root" . "values" $values "onGPUNodes" true) | nindent 6 }}
      containers:
        - name: agent
          {{- include "gpu-recovery.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --host-root=/host
            - --config=/etc/gpu-recovery/agent/config.yaml
            - --listen=:8081
            - --log-level={{ .Values.logLevel }}
            {{- if $values.allowReboot }}
            - --allow-reboot
            {{- end }}
            {{- if not $direct }}
            - {{ printf "--gateway=%s" (include "gpu-recovery.gatewayAddress" .) | quote }}
            - --token-file=/etc/gpu-recovery/gateway/token
            - --gateway-ca=/etc/gpu-recovery/gateway/ca.crt
            {{- end }}
            {{- with $values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if $direct }}
            {{- include "gpu-recovery.temporalEnv" . | nindent 12 }}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8081}
          # No liveness probe: an agent that waits for a reset must not be killed for it.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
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
            {{- if $direct }}
            {{- with include "gpu-recovery.temporalMount" . }}{{ nindent 12 . }}{{ end }}
            {{- else }}
            - {name: gateway, mountPath: /etc/gpu-recovery/gateway, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: journal
          hostPath: {path: /var/lib/gpu-recovery, type: DirectoryOrCreate}
        - name: config
          configMap: {name: {{ include "gpu-recovery.name" . }}-agent}
        {{- if $direct }}
        {{- with include "gpu-recovery.temporalVolume" . }}{{ nindent 8 . }}{{ end }}
        {{- else }}
        {{- include "gpu-recovery.agentGatewayVolume" . | nindent 8 }}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
