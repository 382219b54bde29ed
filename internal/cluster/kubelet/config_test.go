package kubelet

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	upstream "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/apis/config/scheme"
	"k8s.io/kubernetes/pkg/kubelet/apis/config/validation"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sampleFacts(roles ...config.Role) facts {
	return facts{
		settings: document.Settings{
			Header:  document.Header{Node: "n1"},
			Network: config.Network{ServiceCIDR: config.CIDRs{netip.MustParsePrefix("10.43.0.0/16"), netip.MustParsePrefix("fd43::/112")}},
			Spec:    config.Node{Roles: roles},
		},
		addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
		serving:   resources.CredentialFiles{CA: "/ca.pem", Pair: "/serving.pem"},
		bootstrap: resources.CredentialFiles{Kubeconfig: "/bootstrap"},
		hardware:  true, memoryMiB: 4096,
	}
}

// asKubelet reads a spec with the kubelet's own parsers, made strict, and its validation.
func asKubelet(t *testing.T, f facts) (*options.KubeletFlags, *upstream.KubeletConfiguration) {
	t.Helper()
	s := must(spec(f))
	_, codecs, err := scheme.NewSchemeAndCodecs(serializer.EnableStrict)
	must(0, err)
	object, _, err := codecs.UniversalDecoder().Decode([]byte(s.Files[configFile]), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	flags, c, set := options.NewKubeletFlags(), object.(*upstream.KubeletConfiguration), pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlags(set)
	options.AddKubeletConfigFlags(set, c)
	if err := set.Parse(s.Args); err != nil {
		t.Fatal(err)
	}
	// Validation would otherwise judge the cgroups of the host that runs the test.
	anywhere := *c
	anywhere.FailCgroupV1 = false
	if err := errors.Join(options.ValidateKubeletFlags(flags), validation.ValidateKubeletConfiguration(&anywhere, feature.DefaultFeatureGate)); err != nil {
		t.Fatal(err)
	}
	return flags, c
}

func TestKubeletAcceptsTheSpec(t *testing.T) {
	for _, hardware := range []bool{true, false} {
		f := sampleFacts(config.RoleControlPlane)
		f.hardware = hardware
		flags, c := asKubelet(t, f)
		for what, holds := range map[string]bool{
			"no anonymous access": !c.Authentication.Anonymous.Enabled && c.ReadOnlyPort == 0,
			"webhooks":            c.Authentication.Webhook.Enabled && c.Authorization.Mode == upstream.KubeletAuthorizationModeWebhook,
			"certificates":        c.Authentication.X509.ClientCAFile == "/ca.pem" && c.TLSCertFile == "/serving.pem" && c.RotateCertificates,
			"identity":            flags.HostnameOverride == "n1" && flags.NodeIP == "192.0.2.1,2001:db8::1",
			"cluster DNS":         slices.Equal(c.ClusterDNS, []string{"10.43.0.10"}),
			"the role's taint":    len(c.RegisterWithTaints) == 1,
			"cgroup v1":           c.FailCgroupV1 == hardware,
		} {
			if !holds {
				t.Errorf("hardware %t: wrong: %s", hardware, what)
			}
		}
	}
}

func TestOverridesMergeByKey(t *testing.T) {
	f := sampleFacts(config.RoleWorker)
	f.settings.Spec.Kubelet = config.Kubelet{
		Config: []byte(`{"maxPods": 50, "systemReserved": {"memory": "1Gi"}, "clusterDNS": ["10.0.0.1"], "healthzPort": 999}`),
		Args:   map[string]string{"node-ip": "192.0.2.9"},
	}
	flags, c := asKubelet(t, f)
	if c.MaxPods != 50 || c.SystemReserved["memory"] != "1Gi" || c.SystemReserved["pid"] == "" ||
		!slices.Equal(c.ClusterDNS, []string{"10.0.0.1"}) || flags.NodeIP != "192.0.2.9" {
		t.Errorf("got %+v with %+v", c, flags)
	}
	if s := must(spec(f)); !s.Customized || s.Ready != "http://127.0.0.1:999/healthz" {
		t.Errorf("got %+v", s)
	}
}

func TestBadOverridesAreFaults(t *testing.T) {
	for custom, want := range map[string]string{
		`{"maxpods": 5}`:       `did you mean "maxPods"`,
		`{"speed": 5}`:         `unknown field "speed"`,
		`[1]`:                  "must be a map",
		`{"healthzPort": "x"}`: "must be a number",
	} {
		f := sampleFacts(config.RoleWorker)
		f.settings.Spec.Kubelet.Config = []byte(custom)
		_, err := spec(f)
		if fault, ok := errors.AsType[*wait.Error](err); !ok || !fault.Fault || !strings.Contains(fault.Reason, want) {
			t.Errorf("%s: got %v, want %q", custom, err, want)
		}
	}
}

func TestLabelsAndTaintsRestartNothing(t *testing.T) {
	f := sampleFacts(config.RoleWorker)
	before := must(spec(f))
	f.settings.Generation++
	f.settings.Spec.Labels, f.settings.Spec.Taints = map[string]string{"zone": "a"}, map[string]string{"gpu": "NoSchedule"}
	if after := must(spec(f)); !reflect.DeepEqual(before, after) {
		t.Errorf("%+v became %+v", before, after)
	}
}

func TestClusterDNSInIPv6(t *testing.T) {
	if got := clusterDNS(netip.MustParsePrefix("fd43::/112")).String(); got != "fd43::a" {
		t.Errorf("got %s", got)
	}
}

func TestASmallMachineEvictsLater(t *testing.T) {
	for total, want := range map[uint64]string{460: "23Mi", 960: "48Mi", 2000: "", 64000: ""} {
		if got := evictBelow(total)["memory.available"]; got != want {
			t.Errorf("with %d MiB: got %q, want %q", total, got, want)
		}
	}
}

func TestReservedMemory(t *testing.T) {
	for _, c := range []struct {
		roles config.Roles
		total uint64
		want  string
	}{
		{config.Roles{config.RoleWorker}, 4096, "320Mi"},
		{config.AllRoles(), 4096, "1024Mi"},
		{config.AllRoles(), 1000, "600Mi"},
	} {
		if got := reserved(c.roles, c.total)["memory"]; got != c.want {
			t.Errorf("%v with %d MiB: got %s, want %s", c.roles, c.total, got, c.want)
		}
	}
}
