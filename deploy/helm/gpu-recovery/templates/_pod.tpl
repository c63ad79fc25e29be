{{/* Takes root, component, values, and perhaps metricsPort, labels and annotations. The product's labels win over the user's. */}}
{{- define "gpu-recovery.podMetadata" -}}
{{- $labels := include "gpu-recovery.labels" (list .root .component) | fromYaml -}}
labels:
  {{- merge $labels (dict "gpu-recovery/exempt" "true") (default dict .labels) .values.podLabels (default dict .root.Values.commonLabels) | toYaml | nindent 2 }}
{{- $annotations := merge dict (default dict .annotations) .values.podAnnotations }}
{{- if and .metricsPort .root.Values.metrics.annotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" .metricsPort) }}
{{- end }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes root, values, and perhaps onGPUNodes and isHook. A hook runs before the chart's own priority class exists. */}}
{{- define "gpu-recovery.placement" -}}
enableServiceLinks: false
{{- if or .root.Values.priorityClassName (not .isHook) }}
priorityClassName: {{ default (include "gpu-recovery.name" .root) .root.Values.priorityClassName }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") .values.nodeSelector | toYaml | nindent 2 }}
tolerations:
  # Only the product removes these, so it must be able to start under them.
  - {key: gpu-recovery/suspect, operator: Exists}
  - {key: gpu-recovery/in-progress, operator: Exists}
  - {key: gpu-recovery/quarantined, operator: Exists}
  {{- if .onGPUNodes }}
  - {key: node.kubernetes.io/unschedulable, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
  - {key: gpu.intel.com/i915, operator: Exists}
  - {key: gpu.intel.com/xe, operator: Exists}
  - {key: sku, operator: Equal, value: gpu}
  {{- end }}
  {{- with .values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- if .values.affinity }}
affinity:
  {{- toYaml .values.affinity | nindent 2 }}
{{- else if not .onGPUNodes }}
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
{{- end }}
{{- end }}

{{/* With the next, what the Pod Security Standard "restricted" asks for. Takes (list $ USER_ID). OpenShift assigns its own IDs. */}}
{{- define "gpu-recovery.restrictedPod" -}}
securityContext:
  runAsNonRoot: true
  {{- if not (include "gpu-recovery.onOpenShift" (first .)) }}
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpu-recovery.restrictedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
