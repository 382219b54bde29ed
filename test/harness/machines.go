package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"sync"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// Machine is a line of `osctl cluster list`.
type Machine struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Power   string `json:"power"`
	Disk    string `json:"disk"`
}

// On reports whether the machine has power.
func (m Machine) On() bool { return m.Power == "on" }

type machineList struct {
	Nodes []Machine `json:"nodes"`
}

func (c *Cluster) hasMachines() bool {
	_, err := os.Stat(localnet.StateFile(c.Dir))
	return err == nil
}

// Machine returns the provider's view of a node.
func (c *Cluster) Machine(node string) Machine {
	c.t.Helper()
	var list machineList
	c.Must(json.Unmarshal([]byte(c.Osctl("cluster", "list", "-o", "json")), &list))
	for _, machine := range list.Nodes {
		if machine.Name == node {
			return machine
		}
	}
	c.t.Fatalf("no machine is called %s: %+v", node, list.Nodes)
	return Machine{}
}

// Cut takes the power from nodes, all at once and with no warning to them.
func (c *Cluster) Cut(nodes ...string) {
	c.t.Helper()
	errs := make([]error, len(nodes))
	var cutting sync.WaitGroup
	for i, node := range nodes {
		cutting.Go(func() { _, errs[i] = c.TryOsctl("cluster", "power", node, "cut") })
	}
	cutting.Wait()
	c.Must(errors.Join(errs...))
}

// PowerOn starts nodes, and does not wait for them.
func (c *Cluster) PowerOn(nodes ...string) {
	c.t.Helper()
	for _, node := range nodes {
		c.Osctl("cluster", "power", node, "on")
	}
}

// WaitOff waits until a node has switched itself off.
func (c *Cluster) WaitOff(node string) {
	c.t.Helper()
	c.Eventually(node+" to power off", func() error {
		if c.Machine(node).On() {
			return fmt.Errorf("%s is on", node)
		}
		return nil
	})
}

// Console returns all that a node has printed, over all its boots.
func (c *Cluster) Console(node string) string {
	c.t.Helper()
	return c.Osctl("cluster", "console", node)
}

// WaitConsole waits for words, a regular expression, past the first skip bytes of a node's console.
func (c *Cluster) WaitConsole(node string, skip int, words string) {
	c.t.Helper()
	c.Eventually("words on the console of "+node, func() error {
		text, err := c.TryOsctl("cluster", "console", node)
		if err != nil {
			return err
		}
		return Match(words, text[min(skip, len(text)):])
	})
}

var claimCodeLine = regexp.MustCompile(`claim code: ((?:[0-9A-Z]{4}-){5}[0-9A-Z]{4})`)

// ClaimCode reads a blank node's code from its console.
func (c *Cluster) ClaimCode(node string) string {
	c.t.Helper()
	c.WaitConsole(node, 0, claimCodeLine.String())
	shown := claimCodeLine.FindAllStringSubmatch(c.Console(node), -1)
	return shown[len(shown)-1][1]
}

// SpareAddress returns the nth address, from 0, of an unused stretch of the cluster's IPv4 network.
func (c *Cluster) SpareAddress(node string, nth byte) netip.Addr {
	c.t.Helper()
	address, err := netip.ParseAddr(c.Machine(node).Address)
	c.Must(err)
	octets := address.As4()
	octets[3] = 200 + nth
	return netip.AddrFrom4(octets)
}

// Dial connects to "ip:port" from inside the cluster's own network.
func (c *Cluster) Dial(ctx context.Context, address string) (net.Conn, error) {
	dial, ok := localnet.Dialer(c.Dir)
	if !ok {
		return nil, fmt.Errorf("%s holds no local cluster", c.Dir)
	}
	return dial(ctx, address)
}
