// Package examples holds a commented policy for each vendor, and the policy's JSON Schema.
package examples

import _ "embed" // for the schema

// Schema is the policy's JSON Schema. `go test ./examples -update` writes it from the policy's types.
//
//go:embed policy.schema.json
var Schema string
