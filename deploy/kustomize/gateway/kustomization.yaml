# Sends agents through the workers' gateway. It needs a Secret (tls.crt, tls.key) and a
# ConfigMap (ca.crt), both named gpu-recovery-gateway: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Service, name: gpu-recovery-worker}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: gateway, port: 8443, targetPort: gateway}}
  - target: {kind: Deployment, name: gpu-recovery-worker}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--gateway-listen=:8443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --gateway-cert=/etc/gpu-recovery/gateway/tls.crt}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --gateway-key=/etc/gpu-recovery/gateway/tls.key}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --gateway-service-account=gpu-recovery/gpu-recovery-agent}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: gateway, containerPort: 8443}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: gateway, mountPath: /etc/gpu-recovery/gateway, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: gateway
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: gpu-recovery-gateway
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
  - target: {kind: DaemonSet, name: gpu-recovery-agent}
    patch: |
      - {op: replace, path: /spec/template/metadata/labels/gpu-recovery~1connection, value: gateway}
      - op: replace
        path: /spec/template/spec/containers/0/env
        value: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--gateway=gpu-recovery-worker.gpu-recovery.svc:8443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --token-file=/etc/gpu-recovery/gateway/token}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --gateway-ca=/etc/gpu-recovery/gateway/ca.crt}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: gateway, mountPath: /etc/gpu-recovery/gateway, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: gateway
          projected:
            sources:
              - serviceAccountToken: {audience: gpu-recovery, expirationSeconds: 3600, path: token}
              - configMap:
                  name: gpu-recovery-gateway
                  items: [{key: ca.crt, path: ca.crt}]
