package apply

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// settingsWith returns those of a node with all roles, with some JSON laid over them.
func settingsWith(t *testing.T, text string) document.Settings {
	t.Helper()
	s := document.Settings{Network: config.DefaultNetwork(), Spec: config.Node{Roles: config.AllRoles()}}
	must(t, json.Unmarshal([]byte(text), &s))
	return s
}

func TestEverySettingHasAStatedEffect(t *testing.T) {
	var fields []string
	for prefix, of := range map[string]reflect.Type{
		"": reflect.TypeFor[document.Settings](), "network.": reflect.TypeFor[config.Network](),
		"upkeep.": reflect.TypeFor[config.Upkeep](), "spec.": reflect.TypeFor[config.Node](),
	} {
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if !field.Anonymous && !slices.Contains([]string{"founder", "network", "upkeep", "spec"}, prefix+name) {
				fields = append(fields, strings.TrimPrefix(prefix+name, "spec."))
			}
		}
	}
	for _, field := range fields {
		if _, stated := effects[field]; !stated {
			t.Errorf("effects.go does not say what a change of %s does", field)
		}
	}
	for name := range effects {
		if !slices.ContainsFunc(fields, func(field string) bool { return name == field || strings.HasPrefix(name, field+".") }) {
			t.Errorf("effects.go has %s, which is no setting", name)
		}
	}
}

func TestChangesAreExplained(t *testing.T) {
	for _, test := range []struct{ was, want, line string }{
		{`{}`, `{"endpoint":"k8s"}`, `endpoint: (none) -> "k8s"  [restarts nothing]`},
		{`{"spec":{"labels":{"a":"1"}}}`, `{}`, `labels.a: "1" -> (none)  [restarts nothing]`},
		{`{}`, `{"spec":{"etcd":{"args":{"x":"1"}}}}`, `etcd.args.x: (none) -> "1"  [restarts etcd]`},
		{`{}`, `{"spec":{"apiServer":{"certificateNames":["a"]}}}`, `apiServer.certificateNames: (none) -> ["a"]  [restarts nothing]`},
		{`{}`, `{"spec":{"apiServer":{"args":{"token-auth-file":"/f"}}}}`, `apiServer.args.token-auth-file: (none) -> "/f"  [restarts apiserver]`},
		{`{"spec":{"roles":["etcd"]}}`, `{"spec":{"roles":["etcd"],"kubelet":{"args":{"v":"1"}}}}`, `kubelet.args.v: (none) -> "1"  [restarts nothing]`},
		{`{}`, `{"network":{"tunnel":"cluster"}}`, `network.tunnel: "agent" -> "cluster"  [restarts nothing]`},
		{`{}`, `{"network":{"tunnel":"disabled"}}`, `network.tunnel: "agent" -> "disabled"  [restarts apiserver]`},
		{
			`{"spec":{"staticPods":{"p":{"containers":[{"name":"c","image":"a"}]}}}}`, `{"spec":{"staticPods":{"p":{"containers":[{"name":"c","image":"b"}]}}}}`,
			`staticPods.p.containers[0].image: "a" -> "b"  [starts, replaces or stops that pod]`,
		},
		{
			`{"servers":[{"name":"a","roles":["control-plane"]}]}`, `{"servers":[{"name":"a","roles":["control-plane"]},{"name":"b","roles":["control-plane"]}]}`,
			`servers: [a (control-plane)] -> [a (control-plane), b (control-plane)]  [restarts controller-manager, scheduler, addons]`,
		},
	} {
		if got := list(settingsChanges(settingsWith(t, test.was), settingsWith(t, test.want)), Change.Explained, "\n"); got != test.line {
			t.Errorf("got  %s\nwant %s", got, test.line)
		}
	}
}

func TestADiffShowsNoSecret(t *testing.T) {
	for _, spec := range []string{
		`{"apiServer":{"args":{"oidc-client-secret":"%s"}}}`,
		`{"apiServer":{"files":{"tokens.csv":"%s,ada,1"}}}`,
		`{"etcd":{"args":{"discovery":"https://ada:%s@example.com/"}}}`,
		`{"kubelet":{"config":{"staticPodURLHeader":{"Authorization":["Basic %s"]}}}}`,
		`{"containerd":{"config":{"configs":{"r.example":{"auth":{"password":"%s"}}}}}}`,
		`{"containerd":{"config":{"configs":{"r.example":{"auth":{"auth":"%s"}}}}}}`,
		`{"staticPods":{"p":{"spec":{"containers":[{"env":[{"name":"DB","value":"%s"}]}]}}}}`,
		`{"staticPods":{"p":{"spec":{"containers":[{"args":["--db-password=%s"]}]}}}}`,
		`{"staticPods":{"p":{"spec":{"containers":[{"args":["--token","%s"]}]}}}}`,
		`{"staticPods":{"p":{"spec":{"containers":[{"args":["-c","run --api-key %s"]}]}}}}`,
		`{"staticPods":{"p":{"metadata":{"annotations":{"note":"a\nb %s"}}}}}`,
		`{"extraCAs":["-----BEGIN PRIVATE KEY-----%s"]}`,
	} {
		with := func(secret string) document.Settings {
			return settingsWith(t, `{"spec":`+fmt.Sprintf(spec, secret)+`}`)
		}
		changes := slices.Concat(settingsChanges(settingsWith(t, `{}`), with("hunter2")), settingsChanges(with("hunter2"), with("hunter3")))
		if text := string(encode(changes)); len(changes) < 2 || strings.Contains(text, "hunter") {
			t.Errorf("%s gives %s", spec, text)
		}
	}
}

func TestChooseMethod(t *testing.T) {
	for _, test := range []struct {
		mode  Mode
		want  string
		way   way
		turn  bool
		words string
	}{
		{mode: Auto, want: `{"spec":{"labels":{"a":"1"}}}`},
		{mode: Auto, want: `{"spec":{"kubelet":{"args":{"v":"1"}}}}`, way: guarded},
		{mode: Auto, want: `{"spec":{"sysctls":{"vm.swappiness":"1"}}}`, way: guarded},
		{mode: Auto, want: `{"spec":{"apiServer":{"args":{"v":"1"}}}}`, way: guarded, turn: true},
		{mode: Auto, want: `{"spec":{"sysctls":{"net.ipv4.ip_default_ttl":"1"}}}`, way: tried, turn: true},
		{mode: Auto, want: `{"spec":{"links":{"lan":{"mtu":9000}}}}`, way: tried, turn: true},
		{mode: Auto, want: `{"spec":{"roles":["etcd"]}}`},
		{mode: Auto, want: `{"spec":{"roles":["etcd"],"links":{"lan":{"mtu":9000}}}}`, words: "will not be undone"},
		{mode: Try, want: `{"spec":{"labels":{"a":"1"}}}`, way: tried},
		{mode: Try, want: `{}`},
		{mode: Try, want: `{"spec":{"roles":["etcd"]}}`, words: "not possible, as the node's roles change"},
		{mode: Staged, want: `{"spec":{"links":{"lan":{"mtu":9000}}}}`, way: staged},
	} {
		have, want := &held{settings: settingsWith(t, `{"generation":1}`), state: &machinev1.ConfigState{}}, settingsWith(t, test.want)
		m, err := chooseMethod(test.mode, have, planSettings(goal{docs: project.Documents{Settings: &want}}, have))
		words := m.warning
		if err != nil {
			words = err.Error()
		}
		if m.way != test.way || m.turn != test.turn || !strings.Contains(words, test.words) || (words == "") != (test.words == "") {
			t.Errorf("%s, %s: got %+v, %v", test.mode, test.want, m, err)
		}
	}
}

func TestOverlooked(t *testing.T) {
	p := newProject(t)
	me, now := authorOf(p), time.Now()
	me.edited = now
	docs, err := p.Documents("cp1")
	must(t, err)
	plain, zoned := settingsWith(t, `{}`), settingsWith(t, `{"spec":{"labels":{"zone":"a"}}}`)
	made := func(signer, origin string, age time.Duration, was, want document.Settings) Record {
		return Record{Outcome: Applied, Signer: signer, origin: origin, local: now.Add(-age), trust: *docs.Trust, Changes: settingsChanges(was, want)}
	}
	theirs := made("ci", "elsewhere", time.Hour, plain, zoned)
	for name, test := range map[string]struct {
		history []Record
		file    document.Settings
		stale   bool
	}{
		"someone else's change is taken back": {[]Record{theirs}, plain, true},
		"beside an edit of one's own":         {[]Record{theirs}, settingsWith(t, `{"endpoint":"k8s"}`), true},
		"it is built on":                      {[]Record{theirs}, settingsWith(t, `{"spec":{"labels":{"zone":"b"}}}`), false},
		"it was made from this very file":     {[]Record{made("ci", me.origin, time.Hour, plain, zoned)}, plain, false},
		"one's own, and edited since":         {[]Record{made("admin", "elsewhere", time.Hour, plain, zoned)}, plain, false},
		"one's own, and not edited since":     {[]Record{made("admin", "elsewhere", -time.Second, plain, zoned)}, plain, true},
		"this file has held it":               {[]Record{theirs, made("admin", me.origin, time.Minute, settingsWith(t, `{"endpoint":"k8s"}`), plain)}, plain, false},
	} {
		if _, lost := overlooked(test.history, me, settingsChanges(zoned, test.file)); (len(lost) > 0) != test.stale {
			t.Errorf("%s: %v would be lost", name, lost)
		}
	}
}
