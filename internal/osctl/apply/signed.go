package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// ParseSigned reads either form that `osctl render` prints. Judging the
// signatures is left to the node.
func ParseSigned(data []byte) (document.Bundle, error) {
	var envelope struct {
		PayloadType string `json:"payloadType"`
	}
	if json.Unmarshal(data, &envelope) == nil && envelope.PayloadType != "" {
		return document.Bundle{Version: document.FormatVersion, Settings: data}, nil
	}
	bundle, err := document.ParseBundle(data)
	if errors.Is(err, document.ErrMalformed) {
		err = errors.New("this is neither whole signed settings nor a whole bundle; make one with: osctl render NODE")
	}
	return bundle, err
}

// Signed sends documents that were signed earlier, as they are, and waits until
// the node is ready. The node is the one that they name, unless opts names one.
func Signed(ctx context.Context, p *project.Project, bundle document.Bundle, opts Options) error {
	name, err := addressee(p, bundle, opts.Nodes)
	if err != nil {
		return err
	}
	r, err := newRun(p, opts)
	if err != nil {
		return err
	}
	defer r.router.Close()
	response, err := r.deliverSigned(ctx, name, bundle)
	if err != nil {
		return reach.Named(name, err)
	}
	result := "unchanged"
	switch {
	case response.GetChanged() && opts.DryRun:
		result = "would change"
	case response.GetChanged():
		result = "changed"
	}
	if !opts.DryRun {
		if err := r.awaitGeneration(ctx, name, response.GetGeneration()); err != nil {
			return reach.Named(name, err)
		}
	}
	_, err = fmt.Fprintf(r.Out, "%s: %s, generation %d\n", name, result, response.GetGeneration())
	return err
}

func addressee(p *project.Project, bundle document.Bundle, nodes []string) (string, error) {
	if len(nodes) == 0 && len(p.Cluster.Nodes) == 1 {
		nodes = p.Names()
	}
	if len(nodes) > 0 {
		return nodes[0], nil
	}
	settings, err := document.Peek[document.Settings](bundle.Settings)
	if err == nil {
		_, err = p.Node(settings.Node)
	}
	return settings.Node, err
}

func (r *run) deliverSigned(ctx context.Context, name string, bundle document.Bundle) (*machinev1.ApplyConfigResponse, error) {
	l := r.newLink(name, true)
	defer l.close()
	for {
		var response *machinev1.ApplyConfigResponse
		err := l.look(ctx).err
		if err == nil {
			response, err = l.deliver(ctx, bundle, r.DryRun)
		}
		if err == nil || isFinal(err) || r.DryRun {
			return response, err
		}
		r.Progress.Step(name, reach.Step(nil, err))
		if !reach.Sleep(ctx, reach.Poll) {
			return nil, fmt.Errorf("%w, and not applied: %w", context.Cause(ctx), err)
		}
	}
}

func (r *run) awaitGeneration(ctx context.Context, name string, generation uint64) error {
	return r.router.Await(ctx, name, func(status *machinev1.StatusResponse, err error) (bool, error) {
		if err == nil && status.GetGeneration() < generation {
			return false, nil
		}
		r.Progress.Step(name, reach.Step(status, err))
		if admission := status.GetAdmissionGeneration(); admission > status.GetGeneration() {
			return false, fmt.Errorf("the cluster knows an earlier machine of this name, and admits this one from generation %d on; run: osctl apply-config -n %s", admission, name)
		}
		return status.GetReady(), configFault(status.GetConfigErrors())
	})
}

// NextSettings signs a node's settings at the given generation. With zero it
// asks the node, and takes the generation after the node's.
func NextSettings(ctx context.Context, p *project.Project, name string, generation uint64) (document.Envelope, error) {
	docs, err := p.Documents(name)
	if err != nil {
		return nil, err
	}
	settings := docs.Settings
	settings.Generation = generation
	if generation == 0 {
		if err := follow(ctx, p, settings); err != nil {
			return nil, fmt.Errorf("%w\nSettings follow the node's generation. To render them without the node, add --generation N", reach.Named(name, err))
		}
	}
	bundle, err := p.Sign(project.Documents{Settings: settings})
	return bundle.Settings, err
}

// follow makes settings the successor of those that the node holds.
func follow(ctx context.Context, p *project.Project, settings *document.Settings) error {
	r, err := newRun(p, Options{})
	if err != nil {
		return err
	}
	defer r.router.Close()
	l := r.newLink(settings.Node, false)
	defer l.close()
	switch s := l.look(ctx); {
	case s.err != nil:
		return s.err
	case s.blank:
		settings.Generation = 1
	default:
		settings.Generation = max(s.have.settings.Generation+1, s.status.GetAdmissionGeneration())
		if s.status.GetClusterId() == "" {
			settings.Founder = s.have.settings.Founder
		}
	}
	return nil
}
