{{- $labels := include "gpu-recovery.labels" (list . "metrics") | fromYaml }}
{{- $common := default dict .Values.commonLabels }}
{{- with .Values.metrics.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpu-recovery.name" $ }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge dict $labels (default dict .labels) $common | toYaml | nindent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.metrics.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpu-recovery.name" $ }}-dashboard
  namespace: {{ default $.Release.Namespace .namespace | quote }}
  labels:
    {{- merge dict $labels (default dict .labels) (dict "grafana_dashboard" "1") $common | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  gpu-recovery.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}
