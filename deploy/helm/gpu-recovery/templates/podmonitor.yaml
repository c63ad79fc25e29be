{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpu-recovery.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "gpu-recovery.labels" (list . "metrics") | fromYaml) .Values.metrics.podMonitor.labels (default dict .Values.commonLabels) | toYaml | nindent 4 }}
spec:
  selector:
    {{- include "gpu-recovery.daemons" . | nindent 4 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
