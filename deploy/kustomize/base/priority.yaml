# Generated from the chart by `make kustomize`. DO NOT EDIT.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpu-recovery
  labels:
    app.kubernetes.io/component: priority
    app.kubernetes.io/instance: gpu-recovery
    app.kubernetes.io/name: gpu-recovery
description: No workload displaces gpu-recovery, and installing it displaces no workload.
value: 1000000000
preemptionPolicy: Never
