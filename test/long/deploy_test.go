package long

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	widgetCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.test.example}
spec:
  group: test.example
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	unboundClaim = `---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`
)

func declaredObject(apiVersion, kind, name string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}}\n", apiVersion, kind, name)
}

func declaredMap(name, value string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {value: %q}\n", name, value)
}

func writeBeside(c *harness.Cluster, name, text string) {
	path := filepath.Join(c.Dir, name)
	c.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	c.Must(os.WriteFile(path, []byte(text), 0o600))
}

func declare(c *harness.Cluster, manifests map[string]config.Manifest, charts map[string]config.Chart) {
	c.Edit(func(file *config.Cluster) { file.Manifests, file.Charts = manifests, charts })
}

// declaredField returns "" for an object that is not there. It takes kubectl's arguments in one string.
func declaredField(c *harness.Cluster, object, path string) string {
	return c.Kubectl(append(strings.Fields("get "+object), "--ignore-not-found", "-o", "jsonpath={"+path+"}")...)
}

func wantField(t *testing.T, c *harness.Cluster, object, path, want string) {
	t.Helper()
	if got := declaredField(c, object, path); got != want {
		t.Errorf("%s has %s = %q, want %q", object, path, got, want)
	}
}

func refuseApply(c *harness.Cluster, words string) {
	c.Refuses(words, "apply-config", "--timeout", c.Patience.String())
}

func TestManifestsAndCharts(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	if _, runs := c.Services("cp1")["deploy"]; runs {
		t.Error("kube deploy runs with nothing declared")
	}
	c.Run(t, "Manifests", manifestsComeAndGo)
	c.Run(t, "Faults", badManifestsHoldNothingUp)
	c.Run(t, "Trial", removalWaitsForTheTrial)
	c.Run(t, "Charts", chartsComeAndGo)
	c.Run(t, "PowerCut", releaseOutlivesPowerCut)
	c.Run(t, "Restore", restoreKeepsDeclarations)
}

func manifestsComeAndGo(t *testing.T, c *harness.Cluster) {
	const password = `s3cret "value"`
	secret := "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '${keelson.secret.db}'}}\n"
	writeBeside(c, "app/1.yaml", declaredObject("test.example/v1", "Widget", "one")+declaredMap("moves", "a")+secret)
	writeBeside(c, "app/deeper/2.yml", declaredMap("goes", "a")+fmt.Sprintf(unboundClaim, "data"))
	manifests := map[string]config.Manifest{
		"app":   {Path: "app", Namespace: "app"},
		"kinds": {Content: widgetCRD + declaredObject("v1", "Namespace", "app") + declaredObject("v1", "Namespace", "empty")},
		"seed":  {Content: declaredMap("seed", "a") + declaredMap("sown", "a"), Once: true},
	}
	declare(c, manifests, nil)
	refuseApply(c, `osctl secret set db`)
	c.OsctlWithInput(password+"\n", "secret", "set", "db")
	c.Apply()
	wantField(t, c, "-n app widget one", ".metadata.managedFields[0].operation", "Apply")
	if got := c.Kubectl("get", "-n", "app", "secret", "db", "-o", "go-template={{base64decode .data.password}}"); got != password {
		t.Errorf("the Secret holds %q", got)
	}
	c.Must(harness.Match(`cp1 +unchanged`, c.Osctl("apply-config")))
	waitDeployRests(c, "cp1")

	c.OsctlWithInput("new", "secret", "set", "db")
	c.Apply()
	wantField(t, c, "-n app secret db", ".data.password", "bmV3")

	moved := declaredField(c, "-n app configmap moves", ".metadata.uid")
	c.Kubectl("patch", "-n", "app", "configmap", "moves", "-p", `{"data": {"value": "by hand", "other": "by hand"}}`)
	c.Kubectl("delete", "configmap", "sown")
	writeBeside(c, "app/1.yaml", declaredObject("test.example/v1", "Widget", "one"))
	c.Must(os.RemoveAll(filepath.Join(c.Dir, "app/deeper")))
	manifests["other"] = config.Manifest{Content: declaredMap("moves", "b"), Namespace: "app"}
	manifests["seed"] = config.Manifest{Content: declaredMap("seed", "b") + declaredMap("sown", "b"), Once: true}
	declare(c, manifests, nil)
	c.Must(harness.Match(`manifests.app: \(5 objects, \w+\) -> \(1 object, \w+\)  \[removes ConfigMap goes, `, c.Osctl("apply-config", "--dry-run")))
	c.Apply()
	wantField(t, c, "-n app configmap moves", ".metadata.uid} {.data.value} {.data.other", moved+" b by hand")
	wantField(t, c, "-n app configmap/goes secret/db", "..name", "")
	wantField(t, c, "-n app pvc data", ".metadata.name}{.metadata.deletionTimestamp", "data")
	wantField(t, c, "configmap seed", ".data.value", "a")
	wantField(t, c, "configmap sown", ".data.value", "")

	c.Kubectl("create", "-f", c.WriteFile("widget.yaml", []byte(declaredObject("test.example/v1", "Widget", "mine"))))
	declare(c, nil, nil)
	run := c.Start("apply-config")
	run.Wait()
	t.Log(run.Output())
	c.Must(harness.Match(`kept, .*: CustomResourceDefinition widgets.test.example, Namespace app\.`, run.Output()))
	wantField(t, c, "widgets -A", ".items[*].metadata.name", "mine")
	wantField(t, c, "configmap seed", ".data.value", "a")
	if declaredField(c, "namespace empty", ".status.phase") == "Active" {
		t.Error("the empty namespace stays")
	}
	c.Must(harness.Match(`cp1 +unchanged`, c.Osctl("apply-config")))
}

func badManifestsHoldNothingUp(t *testing.T, c *harness.Cluster) {
	declare(c, map[string]config.Manifest{
		"field": {Content: "{apiVersion: v1, kind: ConfigMap, metadata: {name: field}, datta: {}}\n" + declaredMap("beside", "a")},
		"kind":  {Content: declaredObject("nothing.example/v1", "Nothing", "none")},
		"good":  {Content: declaredMap("good", "a")},
	}, nil)
	const faults = `(?s)The manifest field has failed: ConfigMap default/field: .datta: field not declared.*The manifest kind has failed: Nothing default/none: the cluster has no such kind`
	refuseApply(c, faults)
	wantField(t, c, "configmap good beside", "..data.value", "a a")
	c.WaitReady("cp1")
	c.Must(harness.Match(faults, c.Notices("cp1")))
	findings, _, _ := c.OsctlWithInput("", "doctor")
	c.Must(harness.Match(faults, findings))

	declare(c, map[string]config.Manifest{"field": {Content: declaredMap("field", "a")}}, nil)
	c.Apply()
	wantField(t, c, "configmap field good beside", "..metadata.name", "field")
	if notices := c.Notices("cp1"); strings.Contains(notices, "manifest") {
		t.Errorf("the notices stay: %s", notices)
	}
}

func removalWaitsForTheTrial(t *testing.T, c *harness.Cluster) {
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("before", "a")}}, nil)
	c.Apply()
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("after", "a")}}, nil)
	// With nobody to confirm it, the trial lasts until its time is up.
	_, err := c.ClientWithKey("cp1", nil).ApplyConfig(c.Context(), &machinev1.ApplyConfigRequest{Settings: []byte(c.Osctl("render", "cp1")), ConfirmSeconds: 40})
	c.Must(err)
	c.Eventually("the node to go back", func() error { return harness.Match(`other manifests and charts`, c.Notices("cp1")) })
	wantField(t, c, "configmap before after", "..metadata.name", "before after")

	c.Apply("--mode", "try")
	wantField(t, c, "configmap before after", "..metadata.name", "after")
}

func writeChart(c *harness.Cluster, name, templates string) {
	writeBeside(c, name+"/Chart.yaml", "apiVersion: v2\nname: "+name+"\nversion: 0.1.0\n")
	writeBeside(c, name+"/templates/all.yaml", templates)
}

func chartsComeAndGo(t *testing.T, c *harness.Cluster) {
	own := declaredMap("from-chart", "{{ .Values.a }}-{{ .Values.b }}") + fmt.Sprintf(unboundClaim, "chart-data")
	writeChart(c, "shop", own+declaredMap("leaves", "chart"))
	writeBeside(c, "values.yaml", "a: file\nb: file\n")
	shop := config.Chart{Path: "shop", Namespace: "shop", ValuesFiles: []string{"values.yaml"}, Values: []byte(`{"b": "inline"}`)}
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("joins", "manifest"), Namespace: "shop"}}, map[string]config.Chart{"shop": shop})
	c.Apply()
	wantField(t, c, "-n shop configmap from-chart", ".data.value", "file-inline")
	uids := declaredField(c, "-n shop configmap joins leaves", "..uid")

	writeChart(c, "shop", own+declaredMap("joins", "chart"))
	shop.Values = nil
	swapped := map[string]config.Manifest{"m": {Content: declaredMap("leaves", "manifest"), Namespace: "shop"}}
	declare(c, swapped, map[string]config.Chart{"shop": shop})
	c.Apply()
	wantField(t, c, "-n shop configmap from-chart joins leaves", "..data.value", "file-file chart manifest")
	wantField(t, c, "-n shop configmap joins leaves", "..uid", uids)

	writeChart(c, "broken", `{{ fail "on purpose" }}`)
	declare(c, swapped, map[string]config.Chart{"shop": shop, "broken": {Path: "broken"}})
	refuseApply(c, `The chart broken has failed: .*on purpose`)
	wantField(t, c, "-n shop secrets -l name=shop", "..labels.status", "superseded deployed")
	declare(c, swapped, map[string]config.Chart{"broken": {Path: "broken"}})
	refuseApply(c, `release shop/shop: it stays until chart broken`)

	declare(c, swapped, nil)
	c.Apply()
	wantField(t, c, "-n shop configmap from-chart joins leaves", "..metadata.name", "leaves")
	wantField(t, c, "-n shop secrets -l name=shop", "..labels.status", "")
	wantField(t, c, "-n shop pvc chart-data", ".metadata.name}{.metadata.deletionTimestamp", "chart-data")
}

func releaseOutlivesPowerCut(t *testing.T, c *harness.Cluster) {
	// The hook never ends, and is there only until the gate is.
	writeChart(c, "slow", declaredMap("slow", "a")+`{{ if not (lookup "v1" "ConfigMap" "default" "gate") }}
---
apiVersion: v1
kind: Pod
metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}
spec: {nodeSelector: {no-such: node}, containers: [{name: main, image: keelson.invalid/none}]}
{{ end }}`)
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("prompt", "a")}}, map[string]config.Chart{"slow": {Path: "slow"}})
	run := c.Start("apply-config")
	c.Eventually("the hook", func() error {
		return harness.Match(`hook prompt`, declaredField(c, "pod/hook configmap/prompt", "..metadata.name"))
	})
	run.Kill()
	wantField(t, c, "secrets -l name=slow", "..labels.status", "pending-install")
	c.Kubectl("create", "configmap", "gate")
	c.Cut("cp1")
	c.PowerOn("cp1")
	c.WaitReady("cp1")
	waitAPI(c)
	c.Eventually("the release", func() error {
		return harness.Match(`deployed$`, declaredField(c, "secrets -l name=slow", "..labels.status"))
	})
	wantField(t, c, "configmap slow", ".data.value", "a")
}

func restoreKeepsDeclarations(t *testing.T, c *harness.Cluster) {
	writeChart(c, "saved", declaredMap("saved-chart", "{{ .Values.a }}"))
	declare(c, map[string]config.Manifest{"saved": {Content: declaredMap("saved", "a")}}, map[string]config.Chart{"saved": {Path: "saved", Values: []byte(`{"a": 1}`)}})
	c.Apply()
	waitAPI(c)
	uids := declaredField(c, "configmap saved saved-chart", "..uid")
	backup := c.Backup("declared")
	c.Osctl("cluster", "wipe", "cp1", "--yes")
	c.Must(os.Remove(c.File()))
	c.Must(os.RemoveAll(filepath.Join(c.Dir, "saved")))
	c.Osctl(c.RestoreArgs(backup)...)
	waitAPI(c)
	c.Must(harness.Match(`cp1 +unchanged`, c.Osctl("apply-config")))
	wantField(t, c, "configmap saved saved-chart", "..uid", uids)

	// The node's revision began anew, far below the one in the backup.
	writeBeside(c, "manifests/saved.yaml", declaredMap("saved", "b"))
	c.Apply()
	wantField(t, c, "configmap saved", ".data.value", "b")
	wantField(t, c, "secrets -l name=saved", "..labels.status", "deployed")
}

func TestOlderDeclarationsUndoNothing(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 2})
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("both", "old") + declaredMap("dropped", "old")}}, nil)
	c.Apply()
	declare(c, map[string]config.Manifest{"m": {Content: declaredMap("both", "new") + declaredMap("added", "new")}}, nil)
	c.Apply("-n", "cp1")

	// A boot has it look again, which it otherwise does every ten minutes.
	c.Cut("cp2")
	c.PowerOn("cp2")
	c.WaitReady("cp1", "cp2")
	c.Eventually("cp2 to stand back", func() error {
		return harness.Match(`other manifests and charts \(revision 2\) than this node \(revision 1\)`, c.Notices("cp2"))
	})
	waitAPI(c)
	wantField(t, c, "configmap both added dropped", "..data.value", "new new")

	declare(c, nil, nil)
	c.Apply()
	wantField(t, c, "configmap both added dropped", "..data.value", "")
	c.Must(harness.Match(`cp1 +unchanged.*\ncp2 +unchanged`, c.Osctl("apply-config")))
}
