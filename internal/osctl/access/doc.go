// Package access gives people their roles and takes them away, in the cluster's
// files and on the nodes. It also reads the nodes' audit logs, and gets the
// credentials with which kubectl and grpcurl act as a person.
package access
