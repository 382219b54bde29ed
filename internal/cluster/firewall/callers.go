package firewall

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	// memory is how long an address counts after its last call. Nodes call every few seconds.
	memory = 5 * time.Minute
	// addressesPerNode bounds what one certificate can open.
	addressesPerNode = 8
)

// call is the latest from one address.
type call struct {
	address netip.Addr
	cluster string
	at      time.Time
}

// Callers remembers where nodes call from. The zero value is ready for use.
type Callers struct {
	mu sync.Mutex
	// calls has each node's, oldest first.
	calls map[string][]call
	wake  func()
}

// Note takes a caller whom the API's guard has admitted, and the address that it says it has.
func (c *Callers) Note(caller peer.Caller, announced string) {
	// The kernel chooses a source for each connection, so the next may come from the announced one.
	own, _ := netip.ParseAddr(announced)
	for _, address := range []netip.Addr{own, caller.Address} {
		if address = address.Unmap().WithZone(""); address.IsGlobalUnicast() {
			c.note(caller.Name, call{address: address, cluster: caller.Cluster.ID, at: time.Now()})
		}
	}
}

func (c *Callers) note(name string, latest call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[string][]call{}
	}
	calls := c.calls[name]
	known := slices.ContainsFunc(calls, func(old call) bool { return old.address == latest.address && old.cluster == latest.cluster })
	calls = append(slices.DeleteFunc(calls, func(old call) bool { return old.address == latest.address }), latest)
	c.calls[name] = calls[max(0, len(calls)-addressesPerNode):]
	if !known && c.wake != nil {
		c.wake()
	}
}

// members leaves out nodes that have joined another cluster, at whatever epoch, and
// removed ones once etcd has let them go. Until then it may need their votes.
func (c *Callers) members(now time.Time, cluster string, records map[string]resources.Record, seats map[string]etcd.Listed) map[string][]netip.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	members := map[string][]netip.Addr{}
	for name, calls := range c.calls {
		calls = slices.DeleteFunc(calls, func(old call) bool { return now.Sub(old.at) > memory })
		if c.calls[name] = calls; len(calls) == 0 {
			delete(c.calls, name)
		}
		if _, seated := seats[name]; records[name].Removed && !seated {
			continue
		}
		for _, latest := range calls {
			if latest.cluster == "" || cluster == "" || latest.cluster == cluster {
				members[name] = append(members[name], latest.address)
			}
		}
		slices.SortFunc(members[name], netip.Addr.Compare)
	}
	return members
}

func (c *Callers) controller() graph.Controller {
	return graph.Controller{
		Name:    "callers",
		Inputs:  graph.Kinds{resources.Cluster, resources.Records, etcd.Members},
		Outputs: graph.Kinds{resources.Callers},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			c.mu.Lock()
			c.wake = tx.Wake
			c.mu.Unlock()
			cluster, _ := resources.Cluster.Get(tx)
			records, _ := resources.Records.Get(tx)
			resources.Callers.Set(tx, c.members(time.Now(), cluster.ID, records, etcd.Members.List(tx)))
			tx.After(recheck)
			return nil
		},
	}
}
