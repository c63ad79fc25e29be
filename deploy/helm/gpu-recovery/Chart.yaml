apiVersion: v2
name: gpu-recovery
description: Drains a Kubernetes node, resets a faulty GPU and verifies it, as a Temporal workflow
type: application
# `make dist` sets both from the release's tag.
version: 0.0.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
keywords: [gpu, temporal, remediation]
