# A single Temporal with SQLite on a volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [temporal.yaml]
