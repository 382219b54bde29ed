package flannel

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	v4Only = `"Network":"10.42.0.0/16"`
	v6Only = `"EnableIPv4":false,"EnableIPv6":true,"IPv6Network":"fd42::/56"`
	dual   = `"Network":"10.42.0.0/16","EnableIPv6":true,"IPv6Network":"fd42::/56"`
)

func netConf(t *testing.T, families, backend string) *subnet.Config {
	t.Helper()
	cfg, err := subnet.ParseConfig(`{` + families + `,"Backend":{` + backend + `}}`)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func cidr(t *testing.T, s string) *net.IPNet {
	t.Helper()
	_, n, err := net.ParseCIDR(s)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestConflist(t *testing.T) {
	own := &lease.Lease{Subnet: ip.FromIPNet(cidr(t, "10.42.3.0/24")), IPv6Subnet: ip.FromIP6Net(cidr(t, "fd42:0:0:3::/64"))}
	for families, want := range map[string]string{
		v4Only: `[[{"subnet":"10.42.3.0/24"}]]`,
		v6Only: `[[{"subnet":"fd42:0:0:3::/64"}]]`,
		dual:   `[[{"subnet":"10.42.3.0/24"}],[{"subnet":"fd42:0:0:3::/64"}]]`,
	} {
		data, err := conflist(netConf(t, families, `"Type":"vxlan"`), own, 1450)
		if err != nil {
			t.Fatal(err)
		}
		list, err := libcni.ConfListFromBytes(data)
		if err != nil {
			t.Fatal(err)
		}
		var bridge struct {
			MTU  int
			IPAM struct{ Ranges json.RawMessage }
		}
		if err := json.Unmarshal(list.Plugins[0].Bytes, &bridge); err != nil {
			t.Fatal(err)
		}
		if string(bridge.IPAM.Ranges) != want || bridge.MTU != 1450 || !list.Plugins[1].Network.Capabilities["portMappings"] {
			t.Errorf("with %s:\n%s", families, data)
		}
	}
}

func TestDevices(t *testing.T) {
	for _, tc := range []struct {
		families, backend string
		want              []string
	}{
		{v4Only, `"Type":"vxlan"`, []string{"flannel.1"}},
		{dual, `"Type":"vxlan","VNI":7`, []string{"flannel.7", "flannel-v6.7"}},
		{v6Only, `"Type":"wireguard"`, []string{"flannel-wg-v6"}},
		{dual, `"Type":"wireguard","Mode":"auto"`, []string{"flannel-wg"}},
		{dual, `"Type":"host-gw"`, nil},
	} {
		got, err := devices(netConf(t, tc.families, tc.backend))
		if err != nil || !slices.Equal(got, tc.want) {
			t.Errorf("%s %s: %v, %v; want %v", tc.families, tc.backend, got, err, tc.want)
		}
		for _, name := range got {
			if !anyDevice.MatchString(name) {
				t.Errorf("%s would be left behind by a change of backend", name)
			}
		}
	}
}

func TestOnlyRoutesToNodeRangesAreLeftovers(t *testing.T) {
	cfg := netConf(t, dual, `"Type":"wireguard"`)
	for dst, want := range map[string]bool{
		"10.42.3.0/24": true, "fd42:0:0:3::/64": true,
		"10.42.0.0/16": false, "10.0.0.0/8": false, "10.43.0.0/24": false, "0.0.0.0/0": false, "::/0": false,
	} {
		if got := isNodeRange(cfg, cidr(t, dst)); got != want {
			t.Errorf("%s: %v, want %v", dst, got, want)
		}
	}
}

func TestFindUplink(t *testing.T) {
	loopback := []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	uplink, err := findUplink(netConf(t, v4Only, ""), loopback)
	if err != nil || uplink.Iface.Flags&net.FlagLoopback == 0 || uplink.ExtAddr.String() != "127.0.0.1" {
		t.Errorf("got %+v, %v", uplink, err)
	}
	if _, err := findUplink(netConf(t, dual, ""), loopback); err == nil || !strings.Contains(err.Error(), "no IPv6 address") {
		t.Errorf("dual-stack with one address: %v", err)
	}
	if _, err := findUplink(netConf(t, v4Only, ""), []netip.Addr{netip.MustParseAddr("127.9.9.9")}); err == nil {
		t.Error("found a link for an address that none holds")
	}
}

func TestKeyIsKeptUnlessDamaged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "key")
	ensure := func() []byte {
		if err := ensureKey(path); err != nil {
			t.Fatal(err)
		}
		key, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := wgtypes.ParseKey(string(key)); err != nil {
			t.Fatal(err)
		}
		return key
	}
	first := ensure()
	if !bytes.Equal(ensure(), first) {
		t.Error("a good key was replaced")
	}
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	ensure()
}

func TestOwnNode(t *testing.T) {
	n := newOwnNode()
	expect := func(when string, assigned, replaced bool) {
		t.Helper()
		if closed(n.assigned) != assigned || closed(n.replaced) != replaced {
			t.Errorf("%s: assigned %v, replaced %v", when, closed(n.assigned), closed(n.replaced))
		}
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "a"}}
	n.observe(node)
	expect("with no range", false, false)
	node.Spec.PodCIDR = "10.42.3.0/24"
	n.observe(node)
	n.observe(node)
	expect("with a range", true, false)
	node.UID = "b"
	n.observe(node)
	n.observe(node)
	expect("made anew", true, true)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestOptions(t *testing.T) {
	const base = "--kubeconfig k --node-name n --net-config c --cni-config o "
	o, err := parseOptions(strings.Fields(base+"--node-ip 192.0.2.1,2001:db8::1"), io.Discard)
	if err != nil || len(o.nodeIPs) != 2 {
		t.Errorf("got %+v, %v", o, err)
	}
	for _, rest := range []string{"", "--node-ip w1", "--node-ip 192.0.2.1 extra"} {
		if _, err := parseOptions(strings.Fields(base+rest), io.Discard); err == nil {
			t.Errorf("accepted %q", rest)
		}
	}
}

func TestReadinessEndsWithTheProcess(t *testing.T) {
	for _, failure := range []error{nil, errors.New("the backend stopped")} {
		ready, stop := filepath.Join(t.TempDir(), "ready"), make(chan os.Signal)
		if err := writeFile(ready, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		err := runUntil(stop, ready, func() error {
			if failure == nil {
				stop <- os.Interrupt
				<-t.Context().Done()
			}
			return failure
		})
		if _, left := os.Stat(ready); !errors.Is(err, failure) || !errors.Is(left, fs.ErrNotExist) {
			t.Errorf("ending with %v: got %v, and for the ready file %v", failure, err, left)
		}
	}
}
