// Package launch is the controller that runs `kube deploy` whenever there may be work,
// and passes on what it reports. It never waits: no manifest may keep a node from being ready.
package launch

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/internal/deploy/variable"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	name = "deploy"
	// poll paces the looks at the report, while the process runs.
	poll  = 500 * time.Millisecond
	retry = 10 * time.Second
	// longestRest bounds the wait for the next run, whatever the clock has done.
	longestRest = 20 * time.Minute
)

// State is what a control plane last learnt of the manifests and charts.
type State struct {
	// The rest speaks of the settings and secrets of these generations.
	Generation        uint64 `json:"generation"`
	SecretsGeneration uint64 `json:"secretsGeneration"`
	// Revision and Digest are those of the declarations that the cluster follows.
	Revision uint64 `json:"revision"`
	Digest   string `json:"digest"`
	handover.Outcome
}

// Deployment exists on the control planes of a cluster that has manifests or charts.
var Deployment = graph.Kind[State]{Name: "deployments"}

type launcher struct {
	dir string
	// written is what the job's file was made from, and id stands for that job.
	written source
	id      string
}

type source struct {
	cfg   *document.Config
	admin resources.CredentialFiles
	epoch uint64
}

// Controllers returns the controller "deploy".
func Controllers() []graph.Controller {
	return []graph.Controller{controller(filepath.Join(layout.RunDir, name))}
}

func controller(dir string) graph.Controller {
	return graph.Controller{
		Name:      name,
		Inputs:    graph.Kinds{resources.Config, resources.Refused, resources.Credentials, resources.Service, resources.Balancer, resources.Cluster},
		Outputs:   graph.Kinds{resources.ServiceSpec, resources.Notices, Deployment},
		Reconcile: (&launcher{dir: dir}).reconcile,
		Stop:      func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, name) },
	}
}

func (l *launcher) file(name string) string { return filepath.Join(l.dir, name) }

func (l *launcher) reconcile(_ context.Context, tx *graph.Tx) error {
	cfg, configured := resources.Config.Get(tx)
	if !configured {
		return nil
	}
	state, err := l.launch(tx, cfg)
	if err != nil {
		state.Tried, state.Failures = true, []string{fmt.Sprintf("The manifests and charts cannot be applied: %v. See: osctl logs %s", err, name)}
		tx.After(retry)
	}
	if cfg.Settings.Deploy == nil && state.Digest == "" {
		Deployment.Delete(tx)
	} else {
		state.Generation, state.SecretsGeneration = cfg.Settings.Generation, cfg.Secrets.Generation
		Deployment.Set(tx, state)
	}
	if len(state.Failures) == 0 {
		resources.Notices.DeleteID(tx, name)
	} else {
		resources.Notices.SetID(tx, name, state.Failures)
	}
	return nil
}

// launch sets the service's spec.
func (l *launcher) launch(tx *graph.Tx, cfg *document.Config) (State, error) {
	report := l.read()
	state := State{Revision: report.Revision, Digest: report.Digest}
	_, refused := resources.Refused.Get(tx)
	if controlPlane := cfg.Settings.Spec.Roles.Has(config.RoleControlPlane) && !refused; !controlPlane || cfg.Settings.Deploy == nil {
		return l.retire(tx, state, controlPlane)
	}
	admin, issued := resources.Credentials.GetID(tx, resources.Admin)
	if !issued {
		return state, nil
	}
	cluster, _ := resources.Cluster.Get(tx)
	if err := l.write(source{cfg, admin, max(cluster.Epoch, 1)}); err != nil {
		return state, err
	}
	run, wanted := report.Run, true
	if report.Job == l.id {
		state.Outcome = outcome(report, cfg.Settings.Deploy)
		if report.Over {
			run, wanted = run+1, due(tx, report, cfg)
		}
	} else {
		run = 0
	}
	if !wanted {
		resources.ServiceSpec.SetID(tx, name, resources.Spec{Off: true})
		return state, nil
	}
	return state, l.start(tx, cfg, run)
}

// retire leaves the cluster as it is. The report of what was applied stays, since
// settings that were undone leave it behind, and osctl has to hear of that to remove it.
func (l *launcher) retire(tx *graph.Tx, state State, controlPlane bool) (State, error) {
	resources.ServiceSpec.SetID(tx, name, resources.Spec{Off: true})
	l.written = source{}
	if !controlPlane || state.Digest == "" {
		return State{}, os.RemoveAll(l.dir)
	}
	state.Tried, state.Failures = true, []string{"Manifests or charts were applied that this node's settings no longer have. To keep or remove them as the cluster file says, run: osctl apply-config"}
	return state, os.RemoveAll(l.file("job.json"))
}

func outcome(report handover.Report, own *document.Deploy) handover.Outcome {
	switch {
	case !report.Behind:
		return report.Outcome
	case report.Digest == own.Digest():
		return handover.Outcome{Tried: true, Failures: []string{
			"Another control plane has newer secrets for the manifests and charts, so this one leaves them alone. Have an admin run osctl apply-config with the current secrets.age, or set a secret again.",
		}}
	}
	return handover.Outcome{Tried: true, Failures: []string{fmt.Sprintf(
		"The cluster has other manifests and charts (revision %d) than this node (revision %d), which leaves them alone. Run: osctl apply-config", report.Revision, own.Revision)}}
}

// due reports whether a run has to follow the one that is over.
func due(tx *graph.Tx, report handover.Report, cfg *document.Config) bool {
	if report.Held && cfg.Fallback == nil {
		return true
	}
	if report.Again.IsZero() {
		return false
	}
	rest := time.Until(report.Again)
	if rest <= 0 || rest > longestRest {
		return true
	}
	tx.After(rest)
	return false
}

func (l *launcher) start(tx *graph.Tx, cfg *document.Config, run int) error {
	process, runs := resources.Service.GetID(tx, name)
	if apiservers, _ := resources.Balancer.GetID(tx, resources.APIServer); !runs && len(apiservers.Healthy) == 0 {
		return nil
	}
	spec := resources.Spec{Args: []string{l.file("job.json"), l.file("report.json"), l.id, strconv.Itoa(run)}, Optional: true}
	spec, err := outside.UseProxy(outside.TrustCAs(spec, name, cfg.Settings.Spec.ExtraCAs), cfg, l.file("proxy.env"))
	if err != nil {
		return err
	}
	resources.ServiceSpec.SetID(tx, name, spec)
	if tx.After(poll); process.Exits > 1 && !process.Healthy {
		return errors.New("the process keeps exiting: " + process.LastExit)
	}
	return nil
}

// write keeps the job's file current. The end of a trial makes no other job of it, which would cut Helm short.
func (l *launcher) write(from source) error {
	if from == l.written {
		return nil
	}
	network := from.cfg.Settings.Network
	host, port, _ := net.SplitHostPort(resources.APIServerBalancer)
	job := handover.Job{
		Node: from.cfg.Settings.Node, Kubeconfig: from.admin.Kubeconfig, Deploy: *from.cfg.Settings.Deploy, Secrets: from.cfg.Secrets.Deploy,
		Registries: from.cfg.Registries(), NoCNI: network.CNI == config.CNINone,
		Variables: map[string]string{
			variable.APIServerHost: host, variable.APIServerPort: port,
			variable.PodCIDR: network.PodCIDR.String(), variable.ServiceCIDR: network.ServiceCIDR.String(),
		},
	}
	// People can read a spec, and could try secrets against a plain hash.
	id := hmac.New(sha256.New, from.cfg.Secrets.APIKey)
	_, _ = fmt.Fprintln(id, from.admin.Trusted, from.epoch)
	err := json.NewEncoder(id).Encode(job)
	job.OnTrial = from.cfg.Fallback != nil
	data, _ := json.Marshal(job) // The same has just been encoded.
	if err := errors.Join(err, os.MkdirAll(l.dir, 0o700), atomicfile.Write(l.file("job.json"), data, 0o600)); err != nil {
		return err
	}
	l.written, l.id = from, fmt.Sprintf("%.8x", id.Sum(nil))
	return nil
}

// read returns an empty report until the process has written one.
func (l *launcher) read() (report handover.Report) {
	if data, err := os.ReadFile(l.file("report.json")); err != nil || json.Unmarshal(data, &report) != nil {
		return handover.Report{}
	}
	return report
}
