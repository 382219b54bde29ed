package source

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"

func must(t rapid.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func write(t rapid.TB, dir string, files map[string]string) {
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}

func readIn(t rapid.TB, dir, sections string) (*document.Deploy, error) {
	file := filepath.Join(dir, "cluster.yaml")
	c, err := config.Parse(file, []byte("name: lab\n"+sections))
	must(t, err)
	return Read(file, c)
}

func readFolder(t *testing.T, files map[string]string) (*document.Deploy, error) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "m"), files)
	return readIn(t, dir, "manifests: {m: {path: m}}")
}

func TestFaultsNameTheirPlace(t *testing.T) {
	secret := "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"
	for text, want := range map[string]string{
		configMap + "---\n# note\nkind: Pod\n":                   `a.yaml:7:1: this "Pod" needs an apiVersion`,
		configMap + "---\na: b\n c: d\n":                         "a.yaml:7:1: this is not valid YAML",
		configMap + "data: {{ .Values }}\n":                      "fill in any {{ }} templates",
		configMap + configMap:                                    `a.yaml:1:1: "kind" is repeated`,
		configMap + "---\n" + configMap + "data: {a: b}":         "a.yaml:6:1: ConfigMap default/a is also in manifests.m",
		configMap + "data: {a: '${keelson.podCidr}'}":            "${keelson.podCidr} is no variable",
		configMap + "  namespace: 12\n":                          "metadata.namespace",
		"apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}": "needs a text in metadata.name",
		"- a\n":                                "no Kubernetes object",
		"replicas: 2\n":                        "has no kind",
		"# nothing\n":                          "it has no objects",
		secret + "stringData: {key: hunter2}":  `Secret default/a has the value of "key" written out`,
		secret + "data: {key: aHVudGVyMg==}\n": "plainSecrets",
	} {
		_, err := readFolder(t, map[string]string{"a.yaml": text})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
	for name, want := range map[string]string{"kustomization.yaml": "kubectl kustomize", "Chart.yaml": "name it under charts"} {
		if _, err := readFolder(t, map[string]string{name: "a: b"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestTheSpellingMakesNoDifference(t *testing.T) {
	const asJSON = `{"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": "a"}}`
	want, err := readFolder(t, map[string]string{"a.yaml": configMap})
	must(t, err)
	utf16 := "\xff\xfe" + strings.Join(strings.Split(configMap, ""), "\x00") + "\x00"
	for _, files := range []map[string]string{
		{"a.yaml": "\xef\xbb\xbf" + strings.ReplaceAll("--- # one\n"+configMap+"---\n", "\n", "\r\n")},
		{"a.yaml": utf16},
		{"a.yaml": strings.ReplaceAll("# one\n"+configMap, "\n", "\r")},
		{"a.yaml": "%YAML 1.1\n---\n" + configMap + "...\n---\n# none\n---\nnull\n"},
		{"a.yaml": configMap + "  resourceVersion: '7'\n  uid: x\n"},
		{"deep/A.JSON": asJSON, "README.md": "kind", ".hidden/a.yaml": "kind"},
		{"a.yml": "--- " + asJSON},
		{"a.json": `{"apiVersion": "v1", "kind": "List", "items": [` + asJSON + `]}`},
	} {
		if got, err := readFolder(t, files); err != nil || got.Digest() != want.Digest() {
			t.Errorf("%q gives another result: %v", files, err)
		}
	}
}

func TestTheSizeIsBoundedForEtcd(t *testing.T) {
	noise := make([]byte, 800<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	if _, err := readFolder(t, map[string]string{"a.yaml": fmt.Sprintf("%sdata: {a: x%x}", configMap, noise)}); err == nil || !strings.Contains(err.Error(), "manifests.m: it takes") {
		t.Errorf("too much gives %v", err)
	}
}

func TestAChartsFolderIsPackedAlike(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{
		"c/Chart.yaml": "name: c", "c/templates/a.yaml": "a", "c/.helmignore": "*.key\nci/\n", "c/tls.key": "k", "c/ci/a": "a", "c/.git/HEAD": "a",
		"1.yaml": "a: {b: 1, c: 1, d: [1, 2]}\nbig: 12345678901234567", "2.yaml": "a: {c: 2, d: [3]}\ne: ~",
	})
	must(t, os.Symlink("..", filepath.Join(dir, "c/templates/loop")))
	const sections = "charts: {c: {path: c, valuesFiles: [1.yaml, 2.yaml], values: {a: {b: '${keelson.secret.x}'}}}}"
	d, err := readIn(t, dir, sections)
	must(t, err)
	if got := string(d.Charts["c"].Values); got != `{"a":{"b":"${keelson.secret.x}","c":2,"d":[3]},"big":12345678901234567,"e":null}` || !slices.Equal(Secrets(d), []string{"x"}) {
		t.Errorf("the values are %s, with the secrets %v", got, Secrets(d))
	}
	archive, err := d.Charts["c"].Archive.Unpack()
	must(t, err)
	var names []string
	for files := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := files.Next()
		if err != nil {
			break
		}
		names = append(names, header.Name)
	}
	if got := strings.Join(names, " "); got != "chart/.helmignore chart/Chart.yaml chart/templates/a.yaml" {
		t.Errorf("the archive has %s", got)
	}
	must(t, os.Chtimes(filepath.Join(dir, "c/Chart.yaml"), time.Unix(1, 0), time.Unix(1, 0)))
	if again, err := readIn(t, dir, sections); err != nil || again.Digest() != d.Digest() {
		t.Errorf("a file's time changes the chart: %v", err)
	}
	for path, want := range map[string]string{"1.yaml": "is no chart", "c/templates": "has no Chart.yaml", "none": "cannot read"} {
		if _, err := readIn(t, dir, "charts: {c: {path: "+path+"}}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", path, err)
		}
	}
}

func TestRestoredFilesDeclareTheSame(t *testing.T) {
	scalar := rapid.OneOf(
		rapid.SampledFrom([]string{`1.0`, `1e3`, `12345678901234567890`, `"010"`, `"no"`, `"y"`, `null`, `"a\n---\nkind: b\n"`, `"<&>"`, `{}`, `[]`, `"2020-01-01"`}),
		rapid.Map(rapid.String(), func(text string) string { data, _ := json.Marshal(text); return string(data) }),
	)
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		write(t, dir, map[string]string{
			"a.json":       `{"apiVersion": "a.test/v1", "kind": "A", "metadata": {"name": "a"}, "spec": {"on": ` + scalar.Draw(t, "field") + `}}`,
			"v.json":       `{"on": ` + scalar.Draw(t, "value") + `}`,
			"c/Chart.yaml": "name: c",
		})
		want, err := readIn(t, dir, "manifests: {m: {path: a.json, once: true}}\ncharts: {c: {path: c, valuesFiles: [v.json]}, r: {chart: 'oci://r.test/r', version: 1.0.0}}")
		must(t, err)
		restored := &config.Cluster{Name: "lab"}
		files, err := Restore(want, restored)
		must(t, err)
		for name, data := range files {
			write(t, dir, map[string]string{name: string(data)})
		}
		text, err := config.Marshal(restored)
		must(t, err)
		restored, err = config.Parse("", text)
		must(t, err)
		got, err := Read(filepath.Join(dir, "cluster.yaml"), restored)
		if must(t, err); got.Digest() != want.Digest() {
			t.Fatalf("another result from\n%s\n%s", text, files["manifests/m.yaml"])
		}
	})
}
