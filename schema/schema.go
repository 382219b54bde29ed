// Package schema holds the JSON Schema of the cluster file, which hack/configdoc writes.
package schema

import _ "embed"

// Cluster is the schema, in draft 7.
//
//go:embed cluster.json
var Cluster string
