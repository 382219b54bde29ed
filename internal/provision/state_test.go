package provision

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

func newState(t *testing.T, provider string, family Family, names ...string) *State {
	t.Helper()
	s := &State{Provider: provider, Family: family}
	for _, name := range names {
		if _, err := s.Add(Machine{Name: name}); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func newDir(t *testing.T) Dir {
	t.Helper()
	dir := Dir(t.TempDir())
	if err := os.Mkdir(dir.Machines(), 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestStateSurvivesTheFile(t *testing.T) {
	dir, s := newDir(t), newState(t, Namespace, Dual, "cp1", "w1")
	s.APIPort, s.Published = 16443, []Publish{{HostPort: 8080, Node: "w1", Port: 80}}
	extra := []netip.Prefix{netip.MustParsePrefix("10.6.0.2/24")}
	if err := errors.Join(s.Partition([]string{"w1"}), s.Readdress("w1", netip.Addr{}, extra), s.Save(dir)); err != nil {
		t.Fatal(err)
	}
	if got, err := Load(dir); err != nil || !reflect.DeepEqual(got, s) {
		t.Errorf("loaded %+v, %v; want %+v", got, err, s)
	}
	if url, _ := localnet.KubernetesURL(string(dir)); url != "https://127.0.0.1:16443" {
		t.Errorf("the Kubernetes URL is %q", url)
	}
}

func TestLoadRefuses(t *testing.T) {
	dir := newDir(t)
	if _, err := Load(dir); !errors.Is(err, ErrNoCluster) {
		t.Errorf("an empty folder gives %v", err)
	}
	for content, words := range map[string]string{
		`{"version":1,"mach`:                        "damaged",
		`{"version":1,"machines":[{"name":"cp1"}]}`: "damaged",
		`{"version":2}`:                             "has version 2",
	} {
		if err := os.WriteFile(localnet.StateFile(string(dir)), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(dir)
		wantError(t, err, words)
	}
}

func TestAddRefuses(t *testing.T) {
	s := newState(t, QEMU, IPv4, "cp1")
	_, err := s.Add(Machine{Name: "cp1"})
	wantError(t, err, "already named cp1")
	_, err = s.Add(Machine{Name: "w1", NAT: true})
	wantError(t, err, "--provider namespace")
	for err = nil; err == nil; {
		_, err = s.Add(Machine{Name: fmt.Sprint("w", len(s.Machines))})
	}
	wantError(t, err, "no room")
	if len(s.Machines) != MaxMachines {
		t.Errorf("%d machines fit", len(s.Machines))
	}
}

func TestReaddressRefuses(t *testing.T) {
	s := newState(t, Namespace, IPv4, "cp1", "w1")
	for addr, words := range map[string]string{
		"10.5.0.1":   "belongs to the gateway",
		"10.5.0.11":  "belongs to cp1",
		"10.5.0.0":   "not a host",
		"10.5.0.255": "not a host",
		"10.5.1.5":   "choose one in 10.5.0.0/24",
		"fd00:5::9":  "not a host",
	} {
		wantError(t, s.Readdress("w1", netip.MustParseAddr(addr), nil), words)
	}
	wantError(t, s.Readdress("w2", netip.Addr{}, nil), "this cluster has cp1, w1")
	if !reflect.DeepEqual(s, newState(t, Namespace, IPv4, "cp1", "w1")) {
		t.Errorf("a refusal changed the state to %+v", s)
	}
}

func TestNoAddressIsEverShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &State{Provider: Namespace, Family: rapid.SampledFrom([]Family{IPv4, IPv6, Dual}).Draw(t, "family")}
		names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
		addresses := rapid.Custom(func(t *rapid.T) netip.Prefix {
			return rapid.SampledFrom(Dual.hosts(0, rapid.IntRange(0, 16).Draw(t, "host"))).Draw(t, "address")
		})
		// Refusals are among the things tried.
		t.Repeat(map[string]func(*rapid.T){
			"add":  func(t *rapid.T) { _, _ = s.Add(Machine{Name: names.Draw(t, "name")}) },
			"move": func(t *rapid.T) { _ = s.Readdress(names.Draw(t, "name"), addresses.Draw(t, "to").Addr(), nil) },
			"extra": func(t *rapid.T) {
				_ = s.Readdress(names.Draw(t, "name"), netip.Addr{}, []netip.Prefix{addresses.Draw(t, "extra")})
			},
			"": func(t *rapid.T) {
				owners := map[netip.Addr]string{}
				for _, p := range s.Family.Gateways() {
					owners[p.Addr()] = "the gateway"
				}
				for _, m := range s.Machines {
					for _, p := range slices.Concat(m.Prefixes(), m.ExtraAddresses) {
						if other, taken := owners[p.Addr()]; taken && other != m.Name {
							t.Fatalf("%s and %s both have %s", other, m.Name, p.Addr())
						}
						owners[p.Addr()] = m.Name
					}
				}
			},
		})
	})
}

func TestEachPartitionIsANewSide(t *testing.T) {
	s := newState(t, QEMU, IPv4, "a", "b", "c", "d")
	sides := func() (sides []int) {
		for _, m := range s.Machines {
			sides = append(sides, m.Partition)
		}
		return sides
	}
	if err := errors.Join(s.Partition([]string{"a", "b"}), s.Partition([]string{"c"})); err != nil {
		t.Fatal(err)
	}
	wantError(t, s.Partition([]string{"d", "typo"}), `"typo"`)
	if got := sides(); !slices.Equal(got, []int{1, 1, 2, 0}) {
		t.Errorf("the sides are %v", got)
	}
	if s.Heal(); slices.Max(sides()) != 0 {
		t.Errorf("after healing, the sides are %v", sides())
	}
}

func TestParsePublish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ports := rapid.Uint16Min(1)
		want := Publish{ports.Draw(t, "host"), rapid.StringMatching(`[a-z0-9-]+`).Draw(t, "node"), ports.Draw(t, "port")}
		if got, err := ParsePublish(fmt.Sprintf("%d:%s:%d", want.HostPort, want.Node, want.Port)); err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
	for _, text := range []string{"", "80:80", "80::80", "0:cp1:80", "80:cp1:65536", "-1:cp1:80", "80:cp1:80:udp"} {
		_, err := ParsePublish(text)
		wantError(t, err, "HOSTPORT:NODE:PORT")
	}
}
