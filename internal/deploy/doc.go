// Package deploy is `kube deploy`, which applies the cluster file's manifests and
// charts. machined starts it on each control plane when there may be work, and
// stops it once it has reported, so it takes no memory in between.
//
// All that control planes share is in one ConfigMap, the ledger. Each first offers
// its declarations there, and the highest revision stands. Those that hold these
// then elect one of them, by a Lease, for a pass: apply all, remove what the ledger
// lists and is no longer declared, and write down the outcome. The others only read it.
package deploy
