package apply

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/deploy/source"
	"github.com/keelson-os/keelson/internal/osctl/project"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func declaring(t *testing.T, sections string) *document.Deploy {
	t.Helper()
	c, err := config.Parse("", []byte("name: lab\n"+sections))
	must(t, err)
	d, err := source.Read("", c)
	must(t, err)
	return d
}

func TestDeclarationsAreExplainedBriefly(t *testing.T) {
	maps := func(options string, values ...string) string {
		var text strings.Builder
		for _, value := range values {
			fmt.Fprintf(&text, `---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %c}, data: {v: %s}}\n`, value[0], value)
		}
		return `manifests: {m: {content: "` + text.String() + `", ` + options + `}}`
	}
	chart := func(options string) string { return "charts: {c: {chart: 'oci://r.test/c', " + options + "}}" }
	for _, test := range []struct{ was, want, line string }{
		{maps("", "a"), maps("", "a"), ""},
		{"", maps("", "a", "b", "c", "d", "e", "f"), "manifests.m: (none) -> (6 objects)  [adds ConfigMap a, ConfigMap b, ConfigMap c, ConfigMap d, ConfigMap e and 1 more]"},
		{maps("", "a", "b", "c"), maps("", "a", "b2", "d"), "manifests.m: (3 objects) -> (3 objects)  [adds ConfigMap d; changes ConfigMap b; removes ConfigMap c]"},
		{maps("once: true", "a"), "", "manifests.m: (1 object) -> (none)  [leaves alone ConfigMap a]"},
		{maps("", "a"), maps("namespace: b", "a"), `manifests.m.namespace: (none) -> "b"  [moves the objects that name none]`},
		{"", chart("version: 1.0.0, values: {a: 1, b: 2}"), "charts.c: (none) -> oci://r.test/c 1.0.0  [installs the release]"},
		{chart("version: 1.0.0"), chart("version: 1.0.0, values: {password: x}"), "charts.c.values.password: (none) -> (hidden)  [upgrades the release]"},
		{chart("version: 1.0.0"), "", "charts.c: oci://r.test/c 1.0.0 -> (none)  [uninstalls the release]"},
	} {
		changes := settingsChanges(document.Settings{Deploy: declaring(t, test.was)}, document.Settings{Deploy: declaring(t, test.want)})
		if got := regexp.MustCompile(`, [0-9a-f]{8}\)`).ReplaceAllString(list(changes, Change.Explained, "\n"), ")"); got != test.line {
			t.Errorf("got  %s\nwant %s", got, test.line)
		}
	}
}

func TestRevisionsArePlanned(t *testing.T) {
	at := func(name string, revision uint64) *document.Deploy {
		if name == "" {
			return &document.Deploy{Revision: revision}
		}
		return &document.Deploy{Revision: revision, Charts: map[string]document.Chart{name: {}}}
	}
	follows := func(d *document.Deploy, failures ...string) *machinev1.DeployState {
		return &machinev1.DeployState{Revision: d.Revision, Digest: d.Digest(), Settled: true, Failures: failures}
	}
	for name, test := range map[string]struct {
		file, held *document.Deploy
		state      *machinev1.DeployState
		// rotating stands for any command but apply-config.
		rotating bool
		want     *document.Deploy
		sent     bool
	}{
		"nothing":                 {},
		"first":                   {file: at("a", 1), want: at("a", 1), sent: true},
		"unchanged":               {file: at("a", 1), held: at("a", 3), state: follows(at("a", 7))},
		"edited":                  {file: at("b", 1), held: at("a", 3), state: follows(at("a", 7)), want: at("b", 8), sent: true},
		"overtaken":               {file: at("a", 1), held: at("a", 3), state: follows(at("b", 3)), want: at("a", 4), sent: true},
		"overtaken, but rotating": {file: at("a", 1), held: at("a", 3), state: follows(at("b", 4)), rotating: true},
		"failed":                  {file: at("a", 1), held: at("a", 3), state: follows(at("a", 3), "x"), want: at("a", 4), sent: true},
		"removed":                 {held: at("a", 3), state: follows(at("a", 3)), want: at("", 4), sent: true},
		"being removed":           {held: at("", 4), state: &machinev1.DeployState{Revision: 4}},
		"gone":                    {held: at("", 4), state: follows(at("", 4)), sent: true},
		"left by an undone trial": {state: follows(at("a", 1)), want: at("", 2), sent: true},
	} {
		settings := settingsWith(t, `{"generation": 1}`)
		if test.state != nil {
			test.state.Generation = 1
		}
		have := &held{settings: settings}
		have.settings.Deploy, settings.Deploy = test.held, test.file
		n := &node{selected: true, sight: sight{have: have, status: &machinev1.StatusResponse{Deploy: test.state}}}
		r := &run{Options: Options{AwaitDeploy: !test.rotating}, nodes: []*node{n}, declared: test.file.Digest()}
		r.planRevisions()
		u := planSettings(goal{docs: project.Documents{Settings: &settings}, deployed: n.sight.deployed(), revisions: r.revisions, raises: r.AwaitDeploy}, have)
		if u.empty() == test.sent || test.sent && !same(u.Settings.Deploy, test.want) {
			t.Errorf("%s: the update is %s", name, encode(u.Settings))
		}
	}
}

func TestAStaleFilePrunesNothing(t *testing.T) {
	chart := func(name, version string) string {
		return name + ": {chart: 'oci://r.test/c', version: " + version + "}"
	}
	with := func(charts ...string) document.Settings {
		return document.Settings{Deploy: declaring(t, "charts: {"+strings.Join(charts, ", ")+"}")}
	}
	old, added, bumped := with(chart("a", "1.0.0")), with(chart("a", "1.0.0"), chart("b", "1.0.0")), with(chart("a", "1.0.0"), chart("b", "2.0.0"))
	history := []Record{
		{Outcome: Applied, Signer: "ada", origin: "elsewhere", Changes: settingsChanges(old, added)},
		{Outcome: Applied, Signer: "ada", origin: "elsewhere", Changes: settingsChanges(added, bumped)},
	}
	p := newProject(t)
	for name, test := range map[string]struct {
		file           document.Settings
		all, overwrite bool
		words          string
	}{
		"a current file":           {file: bumped},
		"the new node alone":       {file: old, words: "uninstalls the release"},
		"with the others":          {file: old, all: true, words: "lacks a change"},
		"an edit, with the others": {file: with(chart("a", "3.0.0"), chart("b", "2.0.0")), all: true},
		"on purpose":               {file: old, overwrite: true},
	} {
		cp1 := &node{name: "cp1", selected: test.all, sight: sight{have: &held{settings: bumped, history: history}}}
		cp2 := &node{name: "cp2", selected: true, sight: sight{blank: true}, update: update{Documents: project.Documents{Settings: &test.file}}}
		r := &run{Options: Options{RefuseStale: !test.overwrite}, project: p, author: authorOf(p), nodes: []*node{cp1, cp2}}
		if err := r.checkRivals(cp2); (err == nil) != (test.words == "") || err != nil && !strings.Contains(err.Error(), test.words) {
			t.Errorf("%s: got %v; want %q", name, err, test.words)
		}
	}
}
