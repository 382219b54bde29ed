// Package rollout gives osctl what it needs from etcd and Kubernetes to move a
// cluster to another image. It decides nothing, and keeps nothing in memory, so
// any server can take the next call.
package rollout
