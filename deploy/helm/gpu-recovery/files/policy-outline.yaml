# Generated from examples/policy.schema.json by `go test ./deploy/helm -update`. DO NOT EDIT.
policy: {keys: ["$schema", "approval", "defaults", "notifications", "pools", "rules", "xids"], required: []}
policy.approval: {keys: ["expiry", "methods"], required: []}
policy.approval.methods: {choices: ["auto", "rebind", "vendor", "flr", "sbr", "slot", "amc", "rescan", "reboot", "reflash"]}
policy.defaults: {keys: ["clients", "drain", "handOver", "keepNamespaces", "mode", "pauseLabels", "repeatOffender", "resetTimeout", "teamLabels", "validation", "verifyTimeout"], required: []}
policy.defaults.clients: {keys: ["daemonSet", "draDriver", "selector"], required: []}
policy.defaults.drain: {keys: ["cordon", "deleteEmptyDirData", "disableEviction", "evictUnmanaged", "gracePeriod", "maxNotice", "scope", "stallAfter", "timeout", "waitAtMost", "waitFor"], required: []}
policy.defaults.drain.scope: {choices: ["node", "device"]}
policy.defaults.handOver: {keys: ["after", "annotations", "condition", "deleteNode", "labels"], required: []}
policy.defaults.handOver.condition: {keys: ["status", "type"], required: ["type"]}
policy.defaults.mode: {choices: ["active", "shadow"]}
policy.defaults.repeatOffender: {keys: ["action", "per", "recoveries"], required: []}
policy.defaults.repeatOffender.action: {choices: ["notify", "quarantine"]}
policy.defaults.validation: {keys: ["args", "command", "image", "namespace", "resourceClaimTemplate", "resources", "runAsRoot", "runtimeClassName", "timeout"], required: ["image"]}
policy.notifications: {keys: ["events", "format", "url", "urlFile"], required: []}
policy.notifications.events: {choices: ["stalled", "awaitingApproval", "quarantined", "recovered", "breakerTripped", "failed", "repeat-offender", "handed-over", "shadow"]}
policy.notifications.format: {choices: ["slack", "json"]}
policy.pools: {keys: ["breaker", "handOver", "maxConcurrent", "maxUnavailable", "mode", "name", "selector", "windows"], required: ["name"]}
policy.pools.breaker: {keys: ["failures", "nodes", "per"], required: []}
policy.pools.handOver: {keys: ["after", "annotations", "condition", "deleteNode", "labels"], required: []}
policy.pools.handOver.condition: {keys: ["status", "type"], required: ["type"]}
policy.pools.mode: {choices: ["active", "shadow"]}
policy.pools.windows: {keys: ["days", "end", "start", "timeZone"], required: ["start", "end", "timeZone"]}
policy.rules: {keys: ["action", "approve", "drain", "fence", "gpus", "ignoreWindows", "limit", "message", "methods", "mode", "name", "when"], required: ["name", "when"]}
policy.rules.action: {choices: ["recover", "report", "quarantine"]}
policy.rules.drain: {keys: ["cordon", "deleteEmptyDirData", "disableEviction", "evictUnmanaged", "gracePeriod", "maxNotice", "scope", "stallAfter", "timeout", "waitAtMost", "waitFor"], required: []}
policy.rules.drain.scope: {choices: ["node", "device"]}
policy.rules.limit: {keys: ["per", "runs"], required: []}
policy.rules.methods: {choices: ["auto", "rebind", "vendor", "flr", "sbr", "slot", "amc", "rescan", "reboot", "reflash"]}
policy.rules.mode: {choices: ["active", "shadow"]}
policy.rules.when: {keys: ["alert", "check", "deviceTaint", "for", "kernel", "nodeCondition", "reason", "status", "xid"], required: []}
policy.rules.when.check: {choices: ["bars", "link-width", "aer", "row-remapping", "bad-pages", "any"]}
policy.rules.when.kernel: {choices: ["wedged", "survivability", "reset-failed", "off-bus"]}
policy.xids: {keys: ["action", "xid"], required: ["xid", "action"]}
policy.xids.action: {choices: ["reset", "reboot", "service", "ignore"]}
