# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
# A kubelet may create a mirror pod with any labels, and Services and NetworkPolicies go by labels alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-recovery.gpu-recovery.mirror-pods
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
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
  name: gpu-recovery.gpu-recovery.mirror-pods
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
spec:
  policyName: gpu-recovery.gpu-recovery.mirror-pods
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "gpu-recovery"
