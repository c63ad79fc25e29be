package api

// Action is something that a person did to a recovery, a node or a pool.
type Action struct{}
