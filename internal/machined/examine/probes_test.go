package examine

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestANodeProbesOnlyThePortsThatItUses(t *testing.T) {
	ip := netip.MustParseAddr("192.0.2.1")
	etcd, controlPlane, worker := config.Roles{config.RoleEtcd}, config.Roles{config.RoleControlPlane}, config.Roles{config.RoleWorker}
	servers := []resources.Server{{Name: "cp", Address: ip, Roles: controlPlane}, {Name: "e", Address: ip, Roles: etcd}, {Name: "self", Address: ip, Roles: config.AllRoles()}}
	records := map[string]resources.Record{
		"e": {Roles: etcd, Addresses: []netip.Addr{ip}}, "self": {Roles: worker, Addresses: []netip.Addr{ip}}, "w": {Roles: worker, Addresses: []netip.Addr{ip}},
	}
	for _, c := range []struct {
		roles   config.Roles
		network config.Network
		want    string
	}{
		{etcd, config.Network{}, "cp:9345 e:9345 e:2380 e:2379"},
		{worker, config.Network{Tunnel: config.TunnelDisabled}, "cp:9345 cp:6443 e:9345"},
		{controlPlane, config.Network{}, "cp:9345 cp:6443 e:9345 e:2379"},
		{controlPlane, config.Network{TunnelEtcd: true, Tunnel: config.TunnelDisabled}, "cp:9345 cp:6443 e:9345 w:10250"},
	} {
		settings := document.Settings{Header: document.Header{Node: "self"}, Network: c.network, Spec: config.Node{Roles: c.roles}}
		var got []string
		for _, conn := range slices.Concat(toServers(settings, servers), toKubelets(settings, records, 10250)) {
			got = append(got, fmt.Sprintf("%s:%d", conn.GetNode(), conn.GetPort()))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v with %+v probes %v, want %s", c.roles, c.network, got, c.want)
		}
	}
}

func TestNamesIn(t *testing.T) {
	cfg := &document.Config{Settings: document.Settings{
		Header:  document.Header{Node: "self"},
		Servers: []document.Server{{Name: "self", Address: "self.example"}, {Name: "a", Address: "a.example"}, {Name: "b", Address: "2001:db8::1"}, {Name: "c"}},
		Backup:  config.Backup{S3: config.S3{Endpoint: "https://store.example:9000"}},
		Spec:    config.Node{Time: config.Time{Servers: []string{"192.0.2.1", "[2001:db8::2]:123", "ntp.example:123"}}},
	}}
	check := func(want string) {
		t.Helper()
		var got []string
		for _, l := range namesIn(cfg) {
			got = append(got, l.GetSetting()+"="+l.GetName())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
	check("nodes.a.address=a.example time.servers=ntp.example backup.s3.endpoint=store.example")
	cfg.Settings.Spec.Time.Sync, cfg.Settings.Spec.Proxy.URL = config.SyncOff, "http://me@proxy.example:3128"
	check("nodes.a.address=a.example proxy.url=proxy.example")
}

// nameserver serves on loopback. A nil answer is none.
func nameserver(t *testing.T, answer func(nth int, question []byte) []byte) (port string) {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for nth, buffer := 0, make([]byte, 512); ; nth++ {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := answer(nth, buffer[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
	return fmt.Sprint(conn.LocalAddr().(*net.UDPAddr).Port)
}

func TestAskNameserver(t *testing.T) {
	refusesTheSecond := nameserver(t, func(nth int, question []byte) []byte {
		if nth == 0 {
			return nil
		}
		question[2], question[3] = question[2]|0x80, 5
		return question
	})
	if got := askNameserver(t.Context(), "127.0.0.1", refusesTheSecond); got != doctorv1.Outcome_OUTCOME_ANSWERED {
		t.Errorf("a server that loses one question and refuses the next: %v", got)
	}
	echoes := nameserver(t, func(_ int, question []byte) []byte { return question })
	if got := askNameserver(t.Context(), "127.0.0.1", echoes); got != doctorv1.Outcome_OUTCOME_BAD_ANSWER {
		t.Errorf("an echo: %v", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if got := askNameserver(ctx, "127.0.0.1", nameserver(t, func(int, []byte) []byte { return nil })); got != doctorv1.Outcome_OUTCOME_TIMED_OUT {
		t.Errorf("silence: %v", got)
	}
}

// Every request goes to a proxy on loopback, which leads to one registry there whatever name it is given.
func TestAskRegistry(t *testing.T) {
	var code, tunnels atomic.Int32
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "https://elsewhere.example/")
		w.WriteHeader(int(code.Load()))
	}))
	registry.Config.ErrorLog = log.New(io.Discard, "", 0)
	registry.StartTLS()
	defer registry.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tunnels.Add(1); r.Header.Get("Proxy-Authorization") == "" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far := must(net.Dial("tcp", registry.Listener.Addr().String()))
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}))
	defer proxy.Close()
	ca := []string{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw}))}
	withUser := "http://me@" + proxy.Listener.Addr().String()
	for _, c := range []struct {
		proxy string
		cas   []string
		code  int32
		want  doctorv1.Outcome
	}{
		{withUser, ca, http.StatusUnauthorized, doctorv1.Outcome_OUTCOME_ANSWERED},
		{withUser, ca, http.StatusFound, doctorv1.Outcome_OUTCOME_ANSWERED},
		{withUser, ca, http.StatusBadGateway, doctorv1.Outcome_OUTCOME_BAD_ANSWER},
		{withUser, nil, http.StatusOK, doctorv1.Outcome_OUTCOME_UNTRUSTED},
		{proxy.URL, ca, http.StatusOK, doctorv1.Outcome_OUTCOME_PROXY_FAILED},
	} {
		code.Store(c.code)
		tunnels.Store(0)
		cfg := &document.Config{Settings: document.Settings{Spec: config.Node{Proxy: config.Proxy{URL: c.proxy}, ExtraCAs: c.cas}}}
		got := askRegistries(t.Context(), cfg, []*doctorv1.Container{{Registry: "example.com"}, {Image: "loaded.example/app"}, {Registry: "example.com"}})
		if len(got) != 1 || got[0].GetOutcome() != c.want || tunnels.Load() != 1 {
			t.Errorf("status %d: %v in %d requests, want %v in one", c.code, got, tunnels.Load(), c.want)
		}
	}
}

func TestOnlyAFailingPullNamesARegistry(t *testing.T) {
	var p pod
	if err := json.Unmarshal([]byte(`{"metadata": {"namespace": "shop", "name": "web"}, "status": {
		"initContainerStatuses": [{"name": "init", "image": "a.example:5000/init", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "hush"}}}],
		"containerStatuses": [
			{"name": "ready", "image": "b.example/app", "ready": true},
			{"name": "crashes", "image": "c.example/app", "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
				"lastState": {"terminated": {"exitCode": 3, "message": "hush"}}}
		]}}`), &p); err != nil {
		t.Fatal(err)
	}
	got := p.unready()
	if len(got) != 2 || got[0].GetRegistry() != "a.example:5000" || got[1].GetRegistry() != "" || got[1].GetExitCode() != 3 || strings.Contains(fmt.Sprint(got), "hush") {
		t.Errorf("got %v", got)
	}
}

func TestSyncTimerLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	var timer syncTimer
	if took := timer.measure(t.Context(), dir, time.Hour).AsDuration(); took <= 0 || took >= time.Hour {
		t.Errorf("it took %s", took)
	}
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	if took := timer.measure(t.Context(), dir+"/missing", time.Hour); took != nil {
		t.Errorf("a write that failed took %v", took)
	}
}
