package doctor

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// firstPatience ends the probes of a dead node before a hurried router gives up on it.
	firstPatience  = 2 * time.Second
	secondPatience = 4 * time.Second
	// settle lets an election or a restart end between the two looks.
	settle = time.Second
)

// survey is all that a diagnosis goes by.
type survey struct {
	file  string
	now   time.Time
	nodes []*node
	// image is the release that the file names, if that is known.
	image artifact.Release
}

// node is what the file and the node itself say. One with an err has said nothing,
// and one of an older release has only a status.
type node struct {
	name   string
	spec   config.Node
	err    error
	status *machinev1.StatusResponse
	facts  *doctorv1.ExamineResponse
	probes *doctorv1.ProbeResponse
	// ahead is how far its clock is before this machine's, give or take slack.
	ahead, slack time.Duration
	// drift names the settings in which it differs from the file. If pending, it has the file's on trial or staged.
	drift   string
	pending bool
	// uncompared is why the drift is not known.
	uncompared error
}

// Run examines all nodes of the file, and returns the findings, first cause first.
// image is the one that the nodes should run, or nil.
//
// Whatever it finds, it looks a second time and waits longer for each answer, so
// that a busy machine is no finding. It does not if a node is plainly down.
func Run(ctx context.Context, p *project.Project, router *reach.Router, image *slot.Source) []Finding {
	s := gather(ctx, p, router, image, firstPatience)
	findings := diagnose(s)
	if len(findings) == 0 || slices.ContainsFunc(s.nodes, s.down) || !reach.Sleep(ctx, settle) {
		return findings
	}
	if s = gather(ctx, p, router, image, secondPatience); ctx.Err() != nil {
		return findings
	}
	return diagnose(s)
}

func gather(ctx context.Context, p *project.Project, router *reach.Router, image *slot.Source, patience time.Duration) *survey {
	s := &survey{file: p.File}
	var asking sync.WaitGroup
	for _, name := range p.Names() {
		n := &node{name: name, spec: p.Cluster.Nodes[name]}
		s.nodes = append(s.nodes, n)
		asking.Go(func() {
			if err := n.ask(ctx, p, router, patience); err != nil {
				*n = node{name: name, spec: n.spec, err: err}
			}
		})
	}
	if image != nil {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			// That this machine cannot read the image is no fault of the cluster.
			info, _ := image.Info(ctx)
			s.image = info.Statement.Release
		})
	}
	asking.Wait()
	s.now = time.Now()
	return s
}

// ask probes first, as that takes the time, and so has the freshest of the rest.
func (n *node) ask(ctx context.Context, p *project.Project, router *reach.Router, patience time.Duration) error {
	c, err := router.Dial(ctx, n.name)
	if err != nil {
		return err
	}
	defer reach.Close(c)
	ctx, cancel := context.WithTimeout(ctx, patience+reach.QueryTimeout)
	defer cancel()
	doctor := doctorv1.NewDoctorServiceClient(c.Conn())
	if n.probes, err = doctor.Probe(ctx, &doctorv1.ProbeRequest{Patience: durationpb.New(patience)}); err == nil {
		began := time.Now()
		n.facts, err = doctor.Examine(ctx, &doctorv1.ExamineRequest{})
		n.slack = time.Since(began) / 2
		n.ahead = n.facts.GetTime().AsTime().Sub(began.Add(n.slack))
	}
	if err != nil && status.Code(err) != codes.Unimplemented {
		return err
	}
	if n.status, err = c.Status(ctx, &machinev1.StatusRequest{}); err != nil {
		return err
	}
	drift, err := apply.FindDrift(ctx, p, n.name, c)
	if reach.Lost(err) {
		return err
	}
	if n.pending, n.uncompared = drift.Pending, err; len(drift.Changes) > 0 {
		n.drift = drift.Fields()
	}
	return nil
}

// has goes by the node's own word, since the file may be ahead of it.
func (n *node) has(role config.Role) bool {
	if n.status == nil {
		return n.spec.Roles.Has(role)
	}
	return slices.Contains(n.status.GetRoles(), string(role))
}

func (n *node) service(name string) *doctorv1.Service {
	for _, s := range n.facts.GetServices() {
		if s.GetName() == name {
			return s
		}
	}
	return nil
}

// node returns nil for a name that the file does not have.
func (s *survey) node(name string) *node {
	for _, n := range s.nodes {
		if n.name == name {
			return n
		}
	}
	return nil
}

// reaching lists the nodes that have connected to a port of another.
func (s *survey) reaching(target string, port uint32) (names []string) {
	for _, n := range s.nodes {
		if slices.ContainsFunc(n.probes.GetConnections(), func(c *doctorv1.Connection) bool {
			return c.GetNode() == target && c.GetPort() == port && c.GetOutcome() == answered
		}) {
			names = append(names, n.name)
		}
	}
	return names
}
