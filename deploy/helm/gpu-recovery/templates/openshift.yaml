{{- if include "gpu-recovery.onOpenShift" . -}}
{{- $agent := printf "%s-agent" (include "gpu-recovery.name" .) -}}
# What the agent's pod asks for, and for its account alone. The other pods fit restricted-v2.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ $agent }}
  labels:
    {{- include "gpu-recovery.allLabels" (list . "agent") | nindent 4 }}
users: [{{ printf "system:serviceaccount:%s:%s" .Release.Namespace $agent | quote }}]
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostPID: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, hostPath, persistentVolumeClaim, projected, secret]
{{- end }}
