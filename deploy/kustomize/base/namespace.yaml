apiVersion: v1
kind: Namespace
metadata:
  name: gpu-recovery
  labels:
    # For the agent. The other pods meet "restricted".
    pod-security.kubernetes.io/enforce: privileged
