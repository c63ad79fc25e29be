# What `helm install` gives with gateway.enabled=false. ../gateway adds the gateway.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, ../temporal]
