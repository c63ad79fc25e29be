{{/* Short enough for a StatefulSet's revision label, with "-temporal" behind it. */}}
{{- define "gpu-recovery.name" -}}
{{- ternary .Release.Name (printf "%s-gpu-recovery" .Release.Name) (contains "gpu-recovery" .Release.Name) | trunc 43 | trimSuffix "-" -}}
{{- end }}

{{/* The templates that concern one component take (list $ COMPONENT). */}}
{{- define "gpu-recovery.labels" -}}
app.kubernetes.io/name: gpu-recovery
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpu-recovery.metadata" -}}
name: {{ include "gpu-recovery.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gpu-recovery.labels" . | nindent 2 }}
{{- end }}

{{/* Selects workers and agents. */}}
{{- define "gpu-recovery.daemons" -}}
matchLabels:
  app.kubernetes.io/name: gpu-recovery
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
matchExpressions:
  - {key: app.kubernetes.io/component, operator: In, values: [worker, agent]}
{{- end }}

{{- define "gpu-recovery.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpu-recovery.policy" -}}
{{- if and .Values.policy (kindIs "string" .Values.policy) }}{{ .Values.policy }}{{ else }}{{ toYaml (default dict .Values.policy) }}{{ end }}
{{- end }}
