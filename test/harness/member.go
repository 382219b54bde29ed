package harness

import (
	"context"
	"encoding/json"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// knockAfter is how long a dial hangs before the firewall is taken for the cause.
	knockAfter   = 300 * time.Millisecond
	knockTimeout = 10 * time.Second
)

// MemberDialer connects to a port that a node's firewall guards. While a dial
// hangs, it calls the node's machine API as a joining node does, after which the
// host counts as a member there for some minutes.
func (c *Cluster) MemberDialer(node, port string) func(context.Context) (net.Conn, error) {
	c.t.Helper()
	dial, knock := c.followingDialer(node, port), c.knocker(node)
	var knocking sync.Mutex
	return func(ctx context.Context) (net.Conn, error) {
		timer := time.AfterFunc(knockAfter, func() {
			if knocking.TryLock() {
				defer knocking.Unlock()
				knock()
			}
		})
		defer timer.Stop()
		return dial(ctx)
	}
}

// knocker uses the node's own certificate. It reports nothing, as the node may be
// off, and a knock that fails shows in the dial.
func (c *Cluster) knocker(node string) func() {
	c.t.Helper()
	cfg, through := c.nodeConfig(node), c.toMachineAPI(node)
	return func() {
		ctx, cancel := context.WithTimeout(c.t.Context(), knockTimeout)
		defer cancel()
		_ = callAsNode(ctx, cfg, node, through)
	}
}

// nodeConfig returns what the cluster's files would give a node now.
func (c *Cluster) nodeConfig(node string) *document.Config {
	c.t.Helper()
	var bundle document.Bundle
	c.Must(json.Unmarshal([]byte(c.Osctl("render", node, "--format", "bundle")), &bundle))
	cfg, err := document.Open(bundle)
	c.Must(err)
	return cfg
}

func (c *Cluster) toMachineAPI(node string) client.Option {
	c.t.Helper()
	dial := c.followingDialer(node, strconv.Itoa(client.Port))
	return client.WithDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) })
}

// callAsNode makes the one call that needs only a certificate from the machine CA.
func callAsNode(ctx context.Context, cfg *document.Config, callee string, through client.Option) error {
	conn, err := client.Dial(ctx, callee, client.AsNode(cfg, callee), through)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	proof := grpc.PerRPCCredentials(peer.Proof{Key: cfg.Secrets.APIKey})
	_, err = clusterv1.NewClusterServiceClient(conn.Conn()).Describe(ctx, &clusterv1.DescribeRequest{}, proof)
	return err
}
