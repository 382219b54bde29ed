package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// patience lets a node finish a reboot.
	patience = 2 * time.Minute
	// podPoll is slow, as a kubelet may take a minute to get to a pod's files.
	podPoll = time.Second
)

// survey fails, unless forced, if a node would miss the next phase.
func (r *run) survey(ctx context.Context) (err error) {
	if r.nodes, err = apply.Survey(ctx, r.project, apply.Options{Progress: r.Progress}); err != nil {
		return err
	}
	if len(r.nodes.Names(apply.Seen.Configured)) == 0 {
		return errors.New("no configured node answers, so nothing was rotated; see: osctl status")
	}
	declared, err := r.project.Deploy()
	if err != nil {
		return err
	}
	// A rotation applies the file, and one that is out of date would remove what it lacks.
	if others := r.nodes.Names(func(s apply.Seen) bool {
		return s.Settings.Spec.Roles.Has(config.RoleControlPlane) && s.Settings.Deploy.Digest() != declared.Digest()
	}); len(others) > 0 {
		return fmt.Errorf("%s has other manifests or charts than the cluster file; bring the file up to date, or apply it first; see: osctl apply-config --dry-run", others[0])
	}
	var faults []error
	for _, name := range r.nodes.Names(func(s apply.Seen) bool { return s.Silent }) {
		faults = append(faults, r.leaveBehind(name, "does not answer", "bring it back"))
	}
	return errors.Join(faults...)
}

func (r *run) leaveBehind(name, why, mend string) error {
	if !r.Force {
		return fmt.Errorf("%s %s, and still needs the old keys; %s, remove it (osctl remove %[1]s), or leave it behind with --force", name, why, mend)
	}
	note := fmt.Sprintf("%s was left behind. As soon as it is back, run osctl apply-config; if it refuses that, wipe its disk first.", name)
	if !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
	return nil
}

// mayLeave fails if the next phase would cut off a node that the file does not list: the
// switch one that never got the new keys, and the drop one that has joined with the old.
func (r *run) mayLeave(ctx context.Context, phase secrets.Phase) error {
	if phase == secrets.PhaseSwitch {
		return nil
	}
	servers := r.nodes.Names(func(s apply.Seen) bool { return s.Configured() && s.Roles.Server() })
	if len(servers) == 0 {
		return errors.New("no etcd or control-plane node answers, to say which nodes the cluster has; bring one back")
	}
	router, err := reach.New(r.project, nil)
	if err != nil {
		return err
	}
	defer router.Close()
	var list *machinev1.ListNodesResponse
	if err := router.Persist(ctx, servers[0], r.waiting(servers[0]), func(c *client.Client) (err error) {
		list, err = c.ListNodes(ctx, &machinev1.ListNodesRequest{})
		return err
	}); err != nil {
		return reach.Named(servers[0], err)
	}
	var faults []error
	for _, node := range list.GetNodes() {
		if _, listed := r.project.Cluster.Nodes[node.GetName()]; !listed && !node.GetRemoved() {
			faults = append(faults, r.leaveBehind(node.GetName(), "is in the cluster but not in "+r.project.File, "add it there"))
		}
	}
	return errors.Join(faults...)
}

func (r *run) waiting(node string) func(string) {
	return func(why string) { r.Progress.Step(node, "waiting: "+why) }
}

// check does what a phase takes beyond the nodes' configs.
func (r *run) check(ctx context.Context, s *secrets.Secrets) error {
	router, err := reach.New(r.project, nil)
	if err != nil {
		return err
	}
	defer router.Close()
	configured := slices.DeleteFunc(slices.Clone(r.nodes), func(s apply.Seen) bool { return !s.Configured() })
	plane := ControlPlane{Router: router, Node: configured.ControlPlane(), Progress: r.Progress}
	switch rotation := s.Rotation; {
	case rotation.Phase == secrets.PhaseTrust && rotation.Has(secrets.KubernetesCA):
		return r.awaitPods(ctx, router, "the new CA", &recoveryv1.HoldoutsRequest{Ca: s.KubernetesCA.Other.Certificate})
	case rotation.Phase == secrets.PhaseRenew:
		return r.renew(ctx, plane, s)
	case rotation.Phase == secrets.PhaseDrop && rotation.Has(secrets.KubernetesCA) && plane.Node != "":
		return plane.ForgetCAs(ctx)
	}
	return nil
}

func (r *run) renew(ctx context.Context, plane ControlPlane, s *secrets.Secrets) error {
	// Not even --force drops a key that Secrets may need.
	if s.Rotation.Has(secrets.EncryptionKey) && slices.ContainsFunc(r.nodes, func(s apply.Seen) bool { return s.Roles.Has(config.RoleControlPlane) }) {
		if plane.Node == "" {
			return errors.New("no control plane answers, and one has to encrypt the Secrets anew; bring one back")
		}
		if err := plane.Reencrypt(ctx, s.EncryptionKeys[0].Name); err != nil {
			return err
		}
	}
	if !s.Rotation.Has(secrets.ServiceAccountKey) {
		return nil
	}
	id, err := s.TokenKeyID()
	if err != nil {
		return err
	}
	return r.awaitPods(ctx, plane.Router, "new tokens", &recoveryv1.HoldoutsRequest{TokenKeyId: id})
}

func (r *run) awaitPods(ctx context.Context, router *reach.Router, what string, request *recoveryv1.HoldoutsRequest) error {
	if r.Force {
		return nil
	}
	return reach.Each(r.nodes.Names(func(s apply.Seen) bool { return s.Configured() && s.Roles.Kubelet() }), func(_ int, name string) error {
		for {
			var pods []string
			err := router.Persist(ctx, name, r.waiting(name), func(c *client.Client) error {
				reply, err := recoveryv1.NewRecoveryServiceClient(c.Conn()).Holdouts(ctx, request)
				pods = reply.GetPods()
				return err
			})
			if err != nil || len(pods) == 0 {
				return err
			}
			step := fmt.Sprintf("waiting for %d pods to get %s: %s", len(pods), what, strings.Join(pods[:min(len(pods), 5)], ", "))
			r.Progress.Step(name, step)
			if !reach.Sleep(ctx, podPoll) {
				return fmt.Errorf("%w while %s; delete them, or leave them behind with --force", context.Cause(ctx), step)
			}
		}
	})
}
