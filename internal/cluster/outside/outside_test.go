package outside

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const password = "hunter2 @:/%\n#"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// TestMain lets the test binary stand in for a service, since Go reads its
// environment only once. It makes no connection.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 3 && os.Args[1] == "route":
		if proxy := must(http.ProxyFromEnvironment(must(http.NewRequest(http.MethodGet, os.Args[2], nil)))); proxy != nil {
			secret, _ := proxy.User.Password()
			fmt.Print(proxy.Host, " ", proxy.User.Username(), " ", secret)
		}
	case len(os.Args) == 2 && os.Args[1] == "verify":
		block, _ := pem.Decode([]byte(os.Getenv("CERTIFICATE")))
		_, err := must(x509.ParseCertificate(block.Bytes)).Verify(x509.VerifyOptions{})
		fmt.Print(err == nil)
	default:
		m.Run()
	}
}

func service(env []string, args ...string) string {
	cmd := exec.Command(must(os.Executable()), args...)
	cmd.Env = env
	return string(must(cmd.Output()))
}

func sample() *document.Config {
	network := config.DefaultNetwork()
	network.NodeSubnets = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}
	return &document.Config{
		Secrets: document.Secrets{APIKey: []byte("key"), ProxyPassword: password},
		Settings: document.Settings{
			Header: document.Header{Node: "w1"}, Network: network,
			Servers: []document.Server{{Name: "cp1", Address: "192.0.2.11"}, {Name: "cp2", Address: "2001:db8::12"}},
			Spec:    config.Node{Proxy: config.Proxy{URL: "http://ada@proxy.test:3128", NoProxy: []string{"corp.test"}}},
		},
	}
}

func TestOnlyTheOutsideIsReachedThroughTheProxy(t *testing.T) {
	spec := must(UseProxy(resources.Spec{}, sample(), filepath.Join(t.TempDir(), "env")))
	env := append(strings.Fields(string(must(os.ReadFile(spec.EnvFile)))), spec.Env...)
	for _, url := range []string{"https://registry.test", "http://192.0.2.99:5000"} {
		if got := service(env, "route", url); got != "proxy.test:3128 ada "+password {
			t.Errorf("%s goes through %q", url, got)
		}
	}
	for host := range strings.FieldsSeq("127.0.0.1:6444 w1 cp1:2380 192.0.2.11 [2001:db8::12]:6443 198.51.100.7 10.42.1.2 10.43.0.1 " +
		"a.b.svc a.b.svc.cluster.local keelson.invalid registry.corp.test") {
		if got := service(env, "route", "https://"+host); got != "" {
			t.Errorf("%s goes through %q", host, got)
		}
	}
}

func TestThePasswordIsOnlyInTheFile(t *testing.T) {
	cfg, file := sample(), filepath.Join(t.TempDir(), "env")
	first := must(UseProxy(resources.Spec{}, cfg, file))
	if shown, mode := must(json.Marshal(first)), must(os.Stat(file)).Mode(); strings.Contains(string(shown), "hunter2") || mode != 0o600 {
		t.Errorf("the spec is %s, and the file has mode %s", shown, mode)
	}
	if again := must(UseProxy(resources.Spec{}, cfg, file)); !reflect.DeepEqual(again, first) {
		t.Errorf("the same config gives %+v and %+v", first, again)
	}
	cfg.Secrets.ProxyPassword = "another"
	if must(UseProxy(resources.Spec{}, cfg, file)).Stamp == first.Stamp {
		t.Error("a new password restarts nothing")
	}
	cfg.Settings.Spec.Proxy = config.Proxy{}
	plain := TrustCAs(must(UseProxy(resources.Spec{}, cfg, file)), "demo", nil)
	if _, err := os.Stat(file); err == nil || !reflect.DeepEqual(plain, resources.Spec{}) {
		t.Errorf("without a proxy the spec is %+v, and the file gives %v", plain, err)
	}
}

func TestExtraCAsAreTrusted(t *testing.T) {
	s, root := must(secrets.Generate()), t.TempDir()
	cas := []string{strings.TrimSpace(s.EtcdCA.Certificate), s.KubernetesCA.Certificate}
	spec := TrustCAs(resources.Spec{Files: map[string]string{"own": "kept"}}, "demo", cas)
	for name, content := range spec.Files {
		path := filepath.Join(root, resources.ServiceFile("demo", name))
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, []byte(content), 0o600))
	}
	for ca, want := range map[string]string{cas[0]: "true", cas[1]: "true", s.FrontProxyCA.Certificate: "false"} {
		env := []string{strings.Replace(spec.Env[0], "=", "="+root, 1), "CERTIFICATE=" + ca}
		if got := service(env, "verify"); got != want || spec.Files["own"] != "kept" {
			t.Errorf("trusted: %s, want %s; the spec is %+v", got, want, spec)
		}
	}
}
