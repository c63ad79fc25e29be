{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "gpu-recovery.name" . }}
  labels:
    {{- include "gpu-recovery.allLabels" (list . "priority") | nindent 4 }}
description: No workload displaces gpu-recovery, and installing it displaces no workload.
value: 1000000000
preemptionPolicy: Never
{{- end }}
