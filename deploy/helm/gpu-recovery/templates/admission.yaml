{{- /* `helm template` knows no kinds, and every Kubernetes that the chart allows has this one unless it is turned off. */ -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- $served := or ($apis.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (not ($apis.Has "apps/v1/Deployment")) -}}
{{- /* The control plane's own pods are mirror pods in kube-system. */ -}}
{{- if and $served (ne (toString .Values.denyMirrorPods) "false") (ne .Release.Namespace "kube-system") -}}
{{- $name := printf "%s.%s.mirror-pods" .Release.Name .Release.Namespace -}}
# A kubelet may create a mirror pod with any labels, and Services and NetworkPolicies go by labels alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-recovery.allLabels" (list . "admission") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # The API server lets no update add the annotation.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - expression: "!has(object.metadata.annotations) || !('kubernetes.io/config.mirror' in object.metadata.annotations)"
      message: gpu-recovery's namespace takes no mirror pod, since one could pose as a worker
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-recovery.allLabels" (list . "admission") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
{{- end }}
