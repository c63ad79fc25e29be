# The Temporal server's configuration, as a Go template.
log: {stdout: true, level: warn}
persistence:
  defaultStore: temporal
  visibilityStore: visibility
  numHistoryShards: 4
  datastores:
    temporal:
      sql: {pluginName: postgres12, databaseName: temporal, connectAddr: "{{.Database}}", connectProtocol: tcp, user: "{{.User}}", maxConns: 10, maxIdleConns: 10}
    visibility:
      sql: {pluginName: postgres12, databaseName: visibility, connectAddr: "{{.Database}}", connectProtocol: tcp, user: "{{.User}}", maxConns: 4, maxIdleConns: 4}
global:
  membership: {maxJoinDuration: 30s, broadcastAddress: 127.0.0.1}
  tls:
    frontend:
      server: {certFile: "{{.Dir}}/serving.crt", keyFile: "{{.Dir}}/serving.key", requireClientAuth: true, clientCaFiles: ["{{.Dir}}/ca.crt"]}
  authorization:
    authorizer: default
    claimMapper: default
    jwtKeyProvider: {keySourceURIs: ["{{.KeySet}}"]}
services:
{{- range $name, $ports := .Services}}
  {{$name}}:
    rpc: {grpcPort: {{$ports.GRPC}}, membershipPort: {{$ports.Membership}}, bindOnLocalHost: true}
{{- end}}
clusterMetadata:
  failoverVersionIncrement: 10
  masterClusterName: active
  currentClusterName: active
  clusterInformation:
    active: {enabled: true, initialFailoverVersion: 1, rpcAddress: "{{.Address}}"}
dynamicConfigClient: {filepath: "{{.Dir}}/dynamic.yaml", pollInterval: 5s}
