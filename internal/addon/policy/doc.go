// Package policy enforces NetworkPolicies with kube-network-policies.
//
// That library has the kernel queue the first packet of each connection to or
// from a local pod that a policy selects, and gives the verdict. Its table stays
// when the process ends. The kernel drops what nobody reads, so enforcement fails
// closed, and only for new connections of those pods.
package policy
