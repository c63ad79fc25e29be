# What `helm install` gives with no values.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, ../temporal]
