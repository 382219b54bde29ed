package harness

import (
	"context"
	"net"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// leftPatience is how long an address gets to answer, if the node may have left it.
const leftPatience = 2 * time.Second

// followingDialer connects to a node at its machine's address or, once the
// node's links have moved it, at the one in the cluster file.
func (c *Cluster) followingDialer(node, port string) func(context.Context) (net.Conn, error) {
	c.t.Helper()
	first := c.Machine(node).Address
	return func(ctx context.Context) (net.Conn, error) {
		// The file may be half written, and the next attempt reads it again.
		if file, err := config.Load(c.File()); err == nil && len(file.Nodes[node].Links) > 0 {
			brief, cancel := context.WithTimeout(ctx, leftPatience)
			defer cancel()
			if conn, err := c.Dial(brief, net.JoinHostPort(file.Nodes[node].Address, port)); err == nil {
				return conn, nil
			}
		}
		return c.Dial(ctx, net.JoinHostPort(first, port))
	}
}
