# Workers and agents, in the namespace gpu-recovery. Alone, patch TEMPORAL_ADDRESS in both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, admission.yaml, priority.yaml, rbac.yaml, worker.yaml, agent.yaml]
