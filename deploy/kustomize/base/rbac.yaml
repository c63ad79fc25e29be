# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-recovery-worker
  namespace: "gpu-recovery"
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-recovery-worker
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-recovery-worker
  labels:
    app.kubernetes.io/component: worker
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-recovery-worker}
subjects:
  - {kind: ServiceAccount, name: gpu-recovery-worker, namespace: "gpu-recovery"}
