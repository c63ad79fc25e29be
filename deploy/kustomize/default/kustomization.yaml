# What `helm install` gives with gateway.enabled=false. ../gateway adds the gateway.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, ../temporal]
patches:
  - target: {kind: Deployment, name: gpu-recovery-worker}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: TEMPORAL_POLLER_LIMIT, value: "4096"}}
