package cluster

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/internal/provision/localnet"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
	"github.com/keelson-os/keelson/test/harness"
)

func TestWrongClaimCode(t *testing.T) {
	c := blankEtcd(t, 1)
	c.WaitConsole("etcd1", 0, `claim code: [0-9A-Z]{4}-`)
	c.Refuses(`claim code is wrong`, "apply-config", "--claim", "etcd1="+identity.NewClaimCode().String())
	checkBlank(t, c, "etcd1")
	c.Apply()
	c.WaitVoters("etcd1")
}

func TestRefusedConfigs(t *testing.T) {
	c := etcdOnly(t, 2)
	other := harness.Create(t, harness.Options{Etcd: 1})

	setSysctl(c, "etcd1", goodSysctl, "601")
	older := []byte(c.Osctl("render", "etcd1"))
	for _, value := range []string{"602", "603"} {
		setSysctl(c, "etcd1", goodSysctl, value)
		c.Apply()
	}
	setSysctl(c, "etcd1", goodSysctl, "604")
	good := []byte(c.Osctl("render", "etcd1"))
	before := footprintOf(c, "etcd1")

	for _, test := range []struct {
		name, words string
		settings    []byte
	}{
		{"Altered", `altered`, alter(t, c, good, `"604"`, `"999"`)},
		{"Foreign", `for (another )?cluster`, []byte(other.Osctl("render", "etcd1"))},
		{"ForAnotherNode", `for node "?etcd2`, []byte(c.Osctl("render", "etcd2"))},
		{"Older", `older`, older},
	} {
		c.Run(t, test.name, func(t *testing.T, c *harness.Cluster) {
			c.Refuses(test.words, "apply-config", "-n", "etcd1", "--signed", c.WriteFile("settings.json", test.settings))
			// osctl may see the fault first. The node must not depend on that.
			err := sendSettings(t.Context(), c, adminKey(t, c), test.settings)
			c.Must(harness.Match(test.words, client.Message(err)))
			checkUnchanged(t, c, "etcd1", before)
		})
	}

	c.Run(t, "ClientOfAnotherCluster", func(t *testing.T, c *harness.Cluster) {
		stranger := pointedAt(c, other)
		stranger.Refuses(`another cluster`, "apply-config")
		stranger.Refuses(`another cluster`, "logs", "machined", "-n", "etcd1")
		// This client does not mind whose node it is, so only the node can refuse.
		err := sendSettings(t.Context(), c, adminKey(t, other), good)
		c.Must(harness.Match(`your key .* is not in the node's trust.people`, client.Message(err)))
		checkUnchanged(t, c, "etcd1", before)
	})

	c.Run(t, "GoodOneIsAccepted", func(t *testing.T, c *harness.Cluster) {
		c.Osctl("apply-config", "-n", "etcd1", "--signed", c.WriteFile("settings.json", good))
		if got := c.Status("etcd1").Generation; got != before.generation+1 {
			t.Errorf("the generation went from %d to %d; want one more", before.generation, got)
		}
	})
}

// alter changes the payload of a signed envelope, and keeps the signature.
func alter(t *testing.T, c *harness.Cluster, envelope []byte, from, to string) []byte {
	t.Helper()
	var parts struct {
		Payload []byte `json:"payload"`
	}
	c.Must(json.Unmarshal(envelope, &parts))
	changed := bytes.Replace(parts.Payload, []byte(from), []byte(to), 1)
	encode := func(payload []byte) []byte { return base64.StdEncoding.AppendEncode(nil, payload) }
	altered := bytes.Replace(envelope, encode(parts.Payload), encode(changed), 1)
	if bytes.Equal(altered, envelope) {
		t.Fatalf("found no %s to alter in %s", from, parts.Payload)
	}
	return altered
}

// pointedAt returns the files and key of other, with addresses that lead into the network of c.
func pointedAt(c, other *harness.Cluster) *harness.Cluster {
	stranger := *c
	stranger.Dir, stranger.Home = c.TempPath("stranger"), other.Home
	c.Must(os.Mkdir(stranger.Dir, 0o700))
	for _, name := range []string{"cluster.yaml", "secrets.age"} {
		data, err := os.ReadFile(filepath.Join(other.Dir, name))
		c.Must(err)
		c.Must(os.WriteFile(filepath.Join(stranger.Dir, name), data, 0o600))
	}
	c.Must(os.Symlink(localnet.StateDir(c.Dir), localnet.StateDir(stranger.Dir)))
	setAddress(&stranger, "etcd1", c.Machine("etcd1").Address)
	return &stranger
}

// sendSettings offers settings to etcd1 through the Go client, which checks nothing in them.
func sendSettings(ctx context.Context, c *harness.Cluster, key ed25519.PrivateKey, settings []byte) error {
	trust := c.Config().Trust
	node, err := client.Dial(ctx, c.Machine("etcd1").Address, client.AsPerson(key, trust.ID, trust.MachineCAs, "etcd1"), client.WithDialer(c.Dial))
	if err != nil {
		return err
	}
	defer func() { _ = node.Close() }()
	_, err = node.ApplyConfig(ctx, &machinev1.ApplyConfigRequest{Settings: settings})
	return err
}

// adminKey returns the key that osctl made for this test's cluster.
func adminKey(t *testing.T, c *harness.Cluster) (key ed25519.PrivateKey) {
	t.Helper()
	c.Must(filepath.WalkDir(c.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if parsed, notKey := identity.ParsePrivateKey(data); notKey == nil {
			key = parsed
		}
		return err
	}))
	if key == nil {
		t.Fatalf("%s holds no key", c.Home)
	}
	return key
}

func readBundle(c *harness.Cluster, path string) document.Bundle {
	data, err := os.ReadFile(path)
	c.Must(err)
	bundle, err := document.ParseBundle(data)
	c.Must(err)
	return bundle
}
