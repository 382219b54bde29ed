// Package tunnel lets a control plane reach nodes over connections that they open.
//
// Every node that runs a kubelet and is no control plane calls Connect on each
// control plane. Inside that call runs a yamux session, in which the control plane
// opens a stream for each connection and names its target with HTTP CONNECT. The
// apiserver sends the same request to a socket of ours, through its egress selector,
// and so does the control plane's metrics-server.
//
// Both ends decide, each with a pure function over its own view. The control plane
// picks the way (route), and the node refuses whatever is not its own (serve).
// A tunnel belongs to the node that the API's guard authenticated, so a node has
// no name to claim.
package tunnel
