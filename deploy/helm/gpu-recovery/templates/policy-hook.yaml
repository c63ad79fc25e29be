{{- include "gpu-recovery.checkPolicy" . -}}
{{- if and .Values.policy (ne (toString (.Values.policyHook).enabled) "false") -}}
{{- $hook := list . "policy-hook" -}}
{{- $values := .Values.worker -}}
# The new policy, beside the one in force, which stays if the Job fails.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-recovery.metadata" $hook | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.yaml: {{ include "gpu-recovery.policy" . | toYaml | indent 2 | trim }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpu-recovery.metadata" $hook | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # Within Helm's own five minutes.
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- /* A mesh's sidecar would keep the Job from ending. */}}
      {{- $labels := dict "sidecar.istio.io/inject" "false" }}
      {{- $annotations := dict "linkerd.io/inject" "disabled" }}
      {{- include "gpu-recovery.podMetadata" (dict "root" . "component" "policy-hook" "values" $values "labels" $labels "annotations" $annotations) | nindent 6 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "gpu-recovery.placement" (dict "root" . "values" $values "isHook" true) | nindent 6 }}
      {{- include "gpu-recovery.restrictedPod" (list . 65532) | nindent 6 }}
      containers:
        - name: validate
          {{- include "gpu-recovery.image" . | nindent 10 }}
          args: [policy, validate, /etc/gpu-recovery/policy/policy.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- include "gpu-recovery.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/gpu-recovery/policy, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: {{ include "gpu-recovery.name" . }}-policy-hook}
{{- end }}
