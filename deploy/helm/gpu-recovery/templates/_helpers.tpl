{{/* `helm upgrade --reuse-values` leaves out the values that are newer than the release, so the templates default those too. */}}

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

{{/* Selectors cannot change, so commonLabels are in none. */}}
{{- define "gpu-recovery.allLabels" -}}
{{- merge (include "gpu-recovery.labels" . | fromYaml) (default dict (first .).Values.commonLabels) | toYaml }}
{{- end }}

{{- define "gpu-recovery.metadata" -}}
name: {{ include "gpu-recovery.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gpu-recovery.allLabels" . | nindent 2 }}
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
{{- include "gpu-recovery.imageOf" (merge (dict "tag" (default .Chart.AppVersion .Values.image.tag)) .Values.image) }}
{{- end }}

{{/* Takes an image's values. */}}
{{- define "gpu-recovery.imageOf" -}}
image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository .tag) (not (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}

{{/* "true" on OpenShift, else empty. */}}
{{- define "gpu-recovery.onOpenShift" -}}
{{- $set := toString (.Values.openshift).enabled }}
{{- if or (eq $set "true") (and (ne $set "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "gpu-recovery.policy" -}}
{{- if and .Values.policy (kindIs "string" .Values.policy) }}{{ .Values.policy }}{{ else }}{{ toYaml (default dict .Values.policy) }}{{ end }}
{{- end }}
