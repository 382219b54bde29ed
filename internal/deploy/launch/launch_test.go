package launch

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestTheProcessRunsOnlyWhileThereIsWork(t *testing.T) {
	dir := t.TempDir()
	source, write := graphtest.Source(resources.Config)
	source.Outputs = append(source.Outputs, resources.Credentials, resources.Balancer)
	g, _ := graphtest.Run(t, controller(dir), source)
	configure := func(deploy *document.Deploy, fallback *document.Settings) {
		write(func(tx *graph.Tx) {
			resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: "admin"})
			resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"cp1"}})
			resources.Config.Set(tx, &document.Config{
				Settings: document.Settings{Deploy: deploy, Spec: config.Node{Roles: config.AllRoles()}}, Fallback: fallback,
				Secrets: document.Secrets{Deploy: document.DeploySecrets{Values: map[string]string{"a": "hunter2"}}},
			})
		})
	}
	var spec resources.Spec
	// await takes -1 for no run.
	await := func(run int) {
		t.Helper()
		graphtest.Await(t, g, fmt.Sprint("run ", run), func() bool {
			spec, _ = resources.ServiceSpec.GetID(g, name)
			return g.Settled() && (spec.Off && run < 0 || len(spec.Args) == 4 && spec.Args[3] == strconv.Itoa(run))
		})
		if waits := g.Waiting(); len(waits) > 0 || strings.Contains(fmt.Sprint(spec), "hunter2") {
			t.Fatalf("the node waits for %v, with the spec %v", waits, spec)
		}
	}
	finish := func(report handover.Report) {
		report.Job, report.Over, report.Tried, report.Digest = spec.Args[2], true, true, "a"
		report.Run, _ = strconv.Atoi(spec.Args[3])
		data, _ := json.Marshal(report)
		if err := atomicfile.Write(spec.Args[1], data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	notices := func() string { list, _ := resources.Notices.GetID(g, name); return strings.Join(list, " ") }

	configure(nil, nil)
	await(-1)
	declared := &document.Deploy{Revision: 1, Charts: map[string]document.Chart{"a": {}}}
	configure(declared, &document.Settings{})
	await(0)
	finish(handover.Report{Outcome: handover.Outcome{Held: true, Failures: []string{"It failed."}}})
	if await(-1); notices() != "It failed." {
		t.Errorf("the notices are %q", notices())
	}
	configure(declared, nil)
	await(1)
	finish(handover.Report{Again: time.Now().Add(time.Second)})
	await(2)
	finish(handover.Report{Behind: true, Revision: 2})
	if await(-1); !strings.Contains(notices(), "(revision 2) than this node (revision 1)") {
		t.Errorf("the notices are %q", notices())
	}
	configure(nil, nil)
	await(-1)
	if _, err := os.Stat(filepath.Join(dir, "job.json")); err == nil || !strings.Contains(notices(), "no longer have") {
		t.Errorf("with the settings undone the secrets stay (%v), or the notices are %q", err, notices())
	}
}
