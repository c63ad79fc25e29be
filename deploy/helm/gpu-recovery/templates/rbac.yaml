{{- $name := include "gpu-recovery.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpu-recovery.metadata" (list . "worker") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-worker
  labels:
    {{- include "gpu-recovery.allLabels" (list . "worker") | nindent 4 }}
rules:
  # Taints, holds, the cordon, paused labels and the record that undoes them.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Only force and disableEviction delete.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # On nodes, and on the pods that are evicted or that block.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # A workload's notice, the condition DisruptionTarget, and the finalizer that keeps a GPU client away during a reset.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # The check that a client's DaemonSet will heed that finalizer.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list, watch]}
  # The quarantine of single devices.
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [create, deletecollection]}
  # The gateway asks which node an agent's token is bound to.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- $policy := include "gpu-recovery.policy" . | fromYaml }}
  {{- $setsCondition := false }}
  {{- $deletes := false }}
  {{- range append (default list $policy.pools) $policy.defaults }}{{ with . }}{{ with .handOver }}
  {{- $setsCondition = or $setsCondition .condition }}
  {{- $deletes = or $deletes (has (toString .deleteNode | trim | lower) (list "true" "yes" "on")) }}
  {{- end }}{{ end }}{{ end }}
  {{- if $setsCondition }}
  # The policy's hand-over sets a condition.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if $deletes }}
  # The policy's hand-over deletes the Node.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-worker
  labels:
    {{- include "gpu-recovery.allLabels" (list . "worker") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-worker}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-worker, namespace: {{ quote .Release.Namespace }}}

{{- $roles := list }}
{{- /* Who may create a Job may run any pod in its namespace, so this waits until the policy asks for one. */}}
{{- with (include "gpu-recovery.policy" . | fromYaml).defaults }}{{ with .validation }}
{{- $jobs := dict "apiGroups" (list "batch") "resources" (list "jobs") "verbs" (list "create" "get") }}
{{- /* Pods are only tried, with a dry run. */}}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "create") }}
{{- $roles = append $roles (dict "name" "validation" "namespace" (default $.Release.Namespace .namespace) "rules" (list $jobs $pods)) }}
{{- end }}{{ end }}

{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-{{ .name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "gpu-recovery.allLabels" (list $ "worker") | nindent 4 }}
rules:
  {{- .rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-{{ .name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "gpu-recovery.allLabels" (list $ "worker") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-worker, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
