package directory

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/pace"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
)

const (
	askTimeout = 8 * time.Second
	// A scout asks eagerly for a while after anything has changed, unless its
	// server is serving. Workers, being many, ask seldom otherwise.
	eagerInterval  = 150 * time.Millisecond
	eagerFor       = 20 * time.Second
	serverInterval = time.Second
	workerInterval = 5 * time.Second
	// searchInterval is how often a server that answers is looked for at a better address.
	searchInterval = 30 * time.Second
)

// finding is the outcome of asking at one address. It has no reply, and no
// connection, if nobody answered.
type finding struct {
	address netip.Addr
	conn    *peer.Conn
	reply   *clusterv1.DescribeResponse
}

func (f finding) cluster() resources.ClusterIdentity {
	return resources.ClusterIdentity{ID: f.reply.GetClusterId(), Epoch: f.reply.GetEpoch()}
}

// The ranks of findings. Several machines may answer to one name: a wiped or
// removed one, or one with a copy of the config.
const (
	silent = iota
	stranger
	member
	memberAtOwnAddress
)

func (f finding) rank(ours resources.ClusterIdentity) int {
	switch {
	case f.reply == nil:
		return silent
	case f.reply.GetRefused() || f.cluster().ID == "" || (ours.ID != "" && f.cluster() != ours):
		return stranger
	case f.reply.GetAddress() != f.address.String():
		return member
	}
	return memberAtOwnAddress
}

func (f finding) close() {
	if f.conn != nil {
		_ = f.conn.Close() // Closing fails only the second time.
	}
}

// scout keeps track of one server.
type scout struct {
	graph *graph.Graph
	name  string
	local bool
	stop  context.CancelFunc
	news  chan struct{}

	mu        sync.Mutex
	tips      []string
	announced string
	found     finding
}

func startScout(ctx context.Context, g *graph.Graph, name string, local bool, report func()) *scout {
	ctx, cancel := context.WithCancel(ctx)
	s := &scout{graph: g, name: name, local: local, stop: cancel, news: make(chan struct{}, 1)}
	go s.run(ctx, report)
	return s
}

func (s *scout) latest() finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.found
}

func (s *scout) tip(addresses []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.tips, addresses) {
		s.tips = addresses
		s.alert()
	}
}

func (s *scout) announce(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := netip.ParseAddr(address); err == nil && !s.local && s.announced != address {
		s.announced = address
		s.alert()
	}
}

func (s *scout) alert() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (s *scout) run(ctx context.Context, report func()) {
	defer func() { s.latest().close() }()
	changed, searched := time.Now(), time.Time{}
	var pacer pace.Pacer
	for {
		began := time.Now()
		ours, _ := resources.Cluster.Get(s.graph)
		before := s.latest()
		now := s.ask(ctx, before)
		if rank := now.rank(ours); rank < member || (rank == member && time.Since(searched) > searchInterval) {
			now, searched = s.search(ctx, now, ours), time.Now()
		}
		s.mu.Lock()
		s.found = now
		s.mu.Unlock()
		if now.address != before.address || now.reply.String() != before.reply.String() {
			changed = time.Now()
			report()
		}
		select {
		case <-ctx.Done():
			return
		case <-s.news:
			changed, searched = time.Now(), time.Time{}
		case <-time.After(pacer.Pause(s.interval(now, changed), time.Since(began))):
		}
	}
}

func (s *scout) interval(now finding, changed time.Time) time.Duration {
	cfg, _ := resources.Config.Get(s.graph)
	switch {
	case !now.reply.GetServing() && time.Since(changed) < eagerFor:
		return eagerInterval
	case cfg.Settings.Spec.Roles.Server() || !now.reply.GetServing():
		return serverInterval
	}
	return workerInterval
}

// ask uses the connection of an earlier finding, and closes it if it is of no more use.
func (s *scout) ask(ctx context.Context, at finding) finding {
	if at.conn == nil {
		return at
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var request clusterv1.DescribeRequest
	if own, ok := resources.Addresses.Get(s.graph); ok {
		request.Address = own.Node[0].String()
	}
	var err error
	if at.reply, err = clusterv1.NewClusterServiceClient(at.conn).Describe(ctx, &request); err != nil || at.conn.Outdated() {
		at.close()
		return finding{address: at.address}
	}
	return at
}

// search asks at every other known address at once, and returns the best
// finding. It stops at the first that is better than a mere stranger.
func (s *scout) search(ctx context.Context, best finding, ours resources.ClusterIdentity) finding {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	addresses := s.candidates(ctx, best)
	results := make(chan finding)
	for _, address := range addresses {
		go func() {
			conn, _ := peer.Dial(ctx, s.graph, address.String(), s.name)
			results <- s.ask(ctx, finding{address: address, conn: conn})
		}()
	}
	for range addresses {
		other := <-results
		if other.rank(ours) > best.rank(ours) {
			if best, other = other, best; best.rank(ours) >= member {
				cancel()
			}
		}
		other.close()
	}
	return best
}

func (s *scout) candidates(ctx context.Context, current finding) []netip.Addr {
	s.mu.Lock()
	hosts := append(slices.Clone(s.tips), s.announced)
	s.mu.Unlock()
	if !s.local {
		hosts = append(hosts, current.reply.GetAddress())
	}
	addresses := []netip.Addr{current.address}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(host); err == nil {
			addresses = append(addresses, ip)
		} else if host != "" {
			// A name that does not resolve leaves the other addresses to try.
			resolved, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			for _, ip := range resolved {
				addresses = append(addresses, ip.Unmap())
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(addresses), func(ip netip.Addr) bool {
		return !ip.IsValid() || (current.conn != nil && ip == current.address)
	})
}
