package long

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/test/harness"
)

func TestPackages(t *testing.T) {
	harness.Tool(t, "make", "-C", harness.Checkout(t), "dist")
	dist := filepath.Join(harness.Checkout(t), "_out", "dist")
	if checked := harness.Tool(t, "env", "-C", dist, "sha256sum", "--check", "SHA256SUMS"); strings.Count(checked, ": OK") != 3 {
		t.Errorf("the checksums cover:\n%s", checked)
	}
	t.Run("SBOM", func(t *testing.T) { checkSBOM(t, onlyFile(t, dist, "*.cdx.json")) })
	t.Run("Workflow", func(t *testing.T) { checkWorkflow(t, onlyFile(t, dist, "*.tar.gz")) })
	t.Run("Tarball", func(t *testing.T) {
		dir := publicDir(t)
		harness.Tool(t, "tar", "-xf", onlyFile(t, dist, "*.tar.gz"), "-C", dir)
		checkInstalled(t, onlyFile(t, dir, "*/bin/osctl"))
	})
	t.Run("Deb", func(t *testing.T) {
		root := publicDir(t)
		harness.Tool(t, "mkdir", "-p", root+"/var/lib/dpkg", root+"/var/log")
		harness.Tool(t, "dpkg", "--root", root, "--log", root+"/var/log/dpkg.log", "--install", onlyFile(t, dist, "*.deb"))
		checkInstalled(t, root+"/usr/bin/osctl")
	})
}

// The clone has what is committed, and is gone before its osctl runs.
func TestInstallFromAClone(t *testing.T) {
	clone, prefix := filepath.Join(t.TempDir(), "clone"), publicDir(t)
	harness.Tool(t, "git", "clone", "--quiet", "file://"+harness.Checkout(t), clone)
	harness.Tool(t, "make", "-C", clone, "install", "PREFIX="+prefix)
	harness.Tool(t, "rm", "-rf", clone)
	checkInstalled(t, prefix+"/bin/osctl")
}

func TestCrossBuilds(t *testing.T) {
	harness.Tool(t, "make", "-C", harness.Checkout(t), "cross")
	for _, platform := range []string{"darwin-amd64", "darwin-arm64", "linux-arm64", "windows-amd64"} {
		system, architecture, _ := strings.Cut(platform, "-")
		built := harness.Tool(t, "go", "version", "-m", onlyFile(t, harness.Checkout(t), "_out/cross/osctl-*-"+platform+"*"))
		if !strings.Contains(built, "GOOS="+system) || !strings.Contains(built, "GOARCH="+architecture) {
			t.Errorf("the build for %s is:\n%s", platform, built)
		}
	}
}

func TestLintRefusesABreakOfTheAPI(t *testing.T) {
	module := filepath.Join(t.TempDir(), "machinery")
	harness.Tool(t, "cp", "-r", filepath.Join(harness.Checkout(t), "pkg", "machinery"), module)
	breaking := []string{"-C", module, filepath.Join(harness.Checkout(t), "_out", "tools", "buf"), "breaking", "--against", "testdata/api.binpb"}
	harness.Tool(t, "env", breaking...)
	harness.Tool(t, "sed", "-i", "s/bool skip_drain =/string skip_drain =/", onlyFile(t, module, "api/keelson/machine/v1/machine.proto"))
	if out, err := exec.CommandContext(t.Context(), "env", breaking...).CombinedOutput(); err == nil || !strings.Contains(string(out), "skip_drain") {
		t.Errorf("with a field of another type, buf says %q (%v)", out, err)
	}
}

func onlyFile(t *testing.T, dir, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(files) != 1 {
		t.Fatalf("%s in %s matches %v (%v); want one file", pattern, dir, files, err)
	}
	return files[0]
}

// publicDir is a temporary folder that every user may read.
func publicDir(t *testing.T) string {
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func checkInstalled(t *testing.T, osctl string) {
	for _, provider := range []string{"Namespaces", "QEMUWithoutRoot"} {
		t.Run(provider, func(t *testing.T) {
			emulated := provider != "Namespaces"
			c := harness.Plan(t, harness.Options{QEMU: emulated, ControlPlanes: 1})
			if c.Installed = osctl; emulated {
				c.AsNobody()
			}
			c.Osctl(c.CreateArgs()...)
			c.CheckNodes("cp1")
			if asRoot := harness.ProcessStatus(c.SupervisorPID(), "Uid") == 0; asRoot == emulated {
				t.Errorf("the cluster runs as root: %v", asRoot)
			}
		})
	}
}

func checkSBOM(t *testing.T, file string) {
	var bom cdx.BOM
	if err := cdx.NewBOMDecoder(bytes.NewReader(harness.ReadFile(t, file)), cdx.BOMFileFormatJSON).Decode(&bom); err != nil {
		t.Fatal(err)
	}
	want := []string{"golang/stdlib@1.", "golang/k8s.io/kubernetes@v1.", "golang/github.com/opencontainers/runc@v", "golang/github.com/spf13/cobra@v"}
	for line := range strings.Lines(string(harness.ReadFile(t, filepath.Join(harness.Checkout(t), "images", "debian-packages.txt")))) {
		if name := strings.TrimSpace(line); strings.HasPrefix(name, "linux-image-") {
			want = append(want, "deb/debian/linux-image-")
		} else if name != "" && name[0] != '#' {
			want = append(want, "deb/debian/"+name+"@")
		}
	}
	for _, start := range want {
		if !slices.ContainsFunc(*bom.Components, func(c cdx.Component) bool { return strings.HasPrefix(c.PackageURL, "pkg:"+start) && c.Version != "" }) {
			t.Errorf("nothing in the SBOM starts with pkg:%s", start)
		}
	}
}

// checkWorkflow runs every command of the workflow in the docs, as a runner would, those for a failure included.
func checkWorkflow(t *testing.T, tarball string) {
	checkout, workspace := harness.Checkout(t), t.TempDir()
	text := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(harness.ReadFile(t, filepath.Join(checkout, "docs", "ci.md")))[1]
	var workflow struct {
		Jobs map[string]struct {
			Env   map[string]string
			Steps []struct{ Name, Run string }
		}
	}
	file := filepath.Join(workspace, "workflow.yaml")
	if err := errors.Join(yaml.Unmarshal(text, &workflow), os.WriteFile(file, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	harness.Tool(t, filepath.Join(checkout, "_out", "tools", "actionlint", "bin", "actionlint"), file)

	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, tarball) }))
	defer store.Close()
	fill := strings.NewReplacer("${{ github.workspace }}", workspace, "${{ vars.KEELSON_URL }}", store.URL,
		"${{ vars.KEELSON_SHA256 }}", strings.Fields(harness.Tool(t, "sha256sum", tarball))[0])
	// The runner has a kubectl of its own.
	env := []string{"HOME=" + workspace, "PATH=" + os.Getenv("PATH") + ":" + filepath.Join(checkout, "_out", "bin")}
	for name, value := range workflow.Jobs["test"].Env {
		env = append(env, name+"="+fill.Replace(value))
	}
	var output []byte
	for _, step := range workflow.Jobs["test"].Steps {
		shell := exec.Command("bash", "-ec", step.Run)
		shell.Dir, shell.Env = workspace, env
		out, err := shell.CombinedOutput()
		if output = append(output, out...); err != nil {
			// The last step has to run all the same.
			t.Errorf("%s: %v\n%s", step.Name, err, out)
		}
	}
	if !bytes.Contains(output, []byte(`"demo" successfully rolled out`)) {
		t.Errorf("the steps printed:\n%s", output)
	}
}
