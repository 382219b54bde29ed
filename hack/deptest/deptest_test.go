package deptest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
)

const own = "github.com/keelson-os/keelson/"

func under(pkg string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(pkg+"/", tree+"/") })
}

func anyOf(trees ...string) func(string) bool {
	return func(pkg string) bool { return under(pkg, trees...) }
}

func TestForbiddenImports(t *testing.T) {
	for _, rule := range []struct {
		module, packages, why string
		forbidden             func(pkg string) bool
	}{
		{".", "./cmd/init", "PID 1 stays small", func(pkg string) bool {
			first, _, _ := strings.Cut(pkg, "/")
			if !strings.Contains(first, ".") {
				return under(pkg, "net", "crypto", "os/exec")
			}
			return !under(pkg, "golang.org/x/sys", own+"internal/boot", own+"internal/bootentry", own+"internal/layout")
		}},
		{"pkg/machinery", "./...", "other projects import this module",
			anyOf(own+"internal", own+"cmd", "k8s.io/kubernetes")},
		{".", "./cmd/osctl", "the client holds no server code", func(pkg string) bool {
			// The balancer is a plain TCP proxy, which also fronts a local cluster's apiservers.
			return pkg != own+"internal/cluster/balancer" &&
				under(pkg, own+"internal/machined", own+"internal/cluster", own+"internal/boot",
					"k8s.io/kubernetes", "go.etcd.io/etcd/server", "github.com/containerd/containerd")
		}},
		{".", "./cmd/kube", "every service would pay for Helm's package inits", anyOf("helm.sh")},
		{".", "./cmd/machined", "the node holds no tools, and runs upstream's components out of kube",
			anyOf(own+"internal/osctl", own+"internal/provision", own+"internal/image", own+"internal/artifact/oci",
				"github.com/google/go-containerregistry", "k8s.io/kubernetes/cmd")},
	} {
		t.Run(rule.module+":"+rule.packages, func(t *testing.T) {
			for pkg, imports := range importGraph(t, rule.module, rule.packages) {
				for _, imported := range imports {
					// Only the first step into forbidden ground is worth reading.
					if rule.forbidden(imported) && (!rule.forbidden(pkg) || under(pkg, own+"cmd")) {
						t.Errorf("%s imports %s, which %s must not depend on: %s", pkg, imported, rule.packages, rule.why)
					}
				}
			}
		})
	}
}

// importGraph maps the packages, and all they depend on, to their imports.
func importGraph(t *testing.T, module, packages string) map[string][]string {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, packages)
	list.Dir, list.Stderr = "../../"+module, &stderr
	out, err := list.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %s: %v\n%s", packages, err, &stderr)
	}
	graph := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		graph[fields[0]] = fields[1:]
	}
	return graph
}

func TestMachineryNeedsNoReplacements(t *testing.T) {
	const file = "../../pkg/machinery/go.mod"
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	mod, err := modfile.Parse(file, data, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range mod.Replace {
		t.Errorf("pkg/machinery replaces %s, which has no effect on those who import it", r.Old.Path)
	}
	for _, r := range mod.Require {
		if r.Mod.Path == "k8s.io/kubernetes" {
			t.Error("pkg/machinery requires k8s.io/kubernetes, which cannot be used without replace lines")
		}
	}
}
