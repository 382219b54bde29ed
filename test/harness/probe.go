package harness

import (
	"context"
	"time"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const probeTimeout = 3 * time.Second

// Probe asks a node for its status over one connection, for as long as that
// lasts. Unlike `osctl status`, it costs an emulated node next to nothing.
type Probe struct {
	c           *Cluster
	address     string
	credentials client.Credentials
	client      *client.Client
}

// Probe returns a probe, which has yet to connect.
func (c *Cluster) Probe(node string) *Probe {
	c.t.Helper()
	trust := c.Config().Trust
	return &Probe{c: c, address: c.Machine(node).Address, credentials: client.AsPerson(c.adminKey(), trust.ID, trust.MachineCAs, node)}
}

// Status returns nil if the node does not answer.
func (p *Probe) Status() *machinev1.StatusResponse {
	ctx, cancel := context.WithTimeout(p.c.t.Context(), probeTimeout)
	defer cancel()
	if p.client == nil {
		connected, err := client.Dial(ctx, p.address, p.credentials, client.WithDialer(p.c.Dial))
		if err != nil {
			return nil
		}
		p.client = connected
	}
	status, err := p.client.Status(ctx, &machinev1.StatusRequest{})
	if err != nil {
		p.Close()
		return nil
	}
	return status
}

// Close drops the connection.
func (p *Probe) Close() {
	if p.client != nil {
		_ = p.client.Close()
		p.client = nil
	}
}
