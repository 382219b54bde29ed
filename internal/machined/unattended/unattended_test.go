package unattended

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/nocloud"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	bundle  = `{"version":1}`
	another = `{"version":1,"trust":{}}`
	foreign = "#cloud-config\npassword: hunter2\n"
)

func TestChoose(t *testing.T) {
	on := func(device, data string) volume { return volume{device: device, data: []byte(data)} }
	if offer := choose(nil); offer != nil {
		t.Errorf("no volume gave %+v", offer)
	}
	for name, c := range map[string]struct {
		volumes         []volume
		source, problem string
	}{
		"a bundle":             {[]volume{on("sr0", bundle)}, "sr0", ""},
		"a later release's":    {[]volume{on("sr0", `{"version":99}`)}, "sr0", ""},
		"beside a foreign one": {[]volume{on("sr0", foreign), on("vdb", bundle), {device: "vdc", err: nocloud.ErrNoUserData}}, "vdb", ""},
		"the same twice":       {[]volume{on("sda", bundle), on("sda1", bundle)}, "sda", ""},
		"two bundles":          {[]volume{on("sr0", bundle), on("sr1", another)}, "", "sr0 and sr1 hold different bundles"},
		"a cloud-config":       {[]volume{on("sr0", foreign)}, "", "the user-data on sr0 is a cloud-config"},
		"a script":             {[]volume{on("sr0", "#!/bin/sh\necho hunter2")}, "", "is a script"},
		"Ignition":             {[]volume{on("sr0", `{"ignition":{"version":"hunter2"}}`)}, "", "not a whole Keelson bundle"},
		"half a bundle":        {[]volume{on("sr0", another[:15])}, "", "not a whole Keelson bundle"},
		"two faults":           {[]volume{on("sr0", foreign), {device: "vdb", err: nocloud.ErrNoUserData}}, "", "run, and the volume on vdb is of no use (it has no user-data)"},
	} {
		offer := choose(c.volumes)
		if offer.Source != c.source || !strings.Contains(offer.Problem, c.problem) || (offer.Problem == "") == (offer.Bundle == nil) || strings.Contains(offer.Problem, "hunter2") {
			t.Errorf("%s: got %+v", name, offer)
		}
	}
}

// machine is a sysfs and a /dev of plain files. Its own disk is vda.
type machine struct {
	host
	t     *testing.T
	media int
}

func newMachine(t *testing.T) *machine {
	dir := t.TempDir()
	m := &machine{t: t, host: host{sysfs: dir + "/sys", dev: dir + "/dev", bootDiskFile: dir + "/boot-disk"}}
	m.write(m.bootDiskFile, "vda")
	return m
}

func (m *machine) write(path, content string) {
	m.t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = atomicfile.Write(path, []byte(content), 0o644)
	}
	if err != nil {
		m.t.Fatal(err)
	}
}

// attach puts a new medium in a device, and gives the device the named files in sysfs.
func (m *machine) attach(device, content string, attributes ...string) {
	m.media++
	dir := filepath.Join(m.sysfs, "block", device)
	m.write(filepath.Join(m.dev, filepath.Base(device)), content)
	m.write(dir+"/uevent", fmt.Sprint("DISKSEQ=", m.media))
	m.write(dir+"/size", fmt.Sprint(len(content)/512))
	for _, name := range attributes {
		m.write(filepath.Join(dir, name), "1\n")
	}
}

func image(userData string) string { return string(nocloud.Image("cp1", []byte(userData))) }

func expect(t *testing.T, s *scanner, want string) {
	t.Helper()
	var got []string
	for _, v := range s.scan() {
		got = append(got, v.device+"="+string(v.data))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("found %q, want %q", got, want)
	}
}

func TestLooksOnlyAtWhatTheHostAttached(t *testing.T) {
	m := newMachine(t)
	m.attach("vda", image("own"), "device")
	m.attach("vda/vda7", image("own"), "partition")
	m.attach("loop0", image("loop"))
	m.attach("sda", strings.Repeat("\x00", 1<<16), "device")
	m.attach("sda/sda1", image("a"), "partition")
	m.attach("sdb", "", "device", "removable")
	m.attach("sr0", image("b"), "device", "removable")
	m.attach("vdb", image("c"), "device")
	expect(t, &scanner{host: m.host}, "sda1=a sr0=b vdb=c")
}

func TestReadsEachMediumOnce(t *testing.T) {
	m := newMachine(t)
	s := &scanner{host: m.host}
	m.attach("sr0", image("a"), "device", "removable")
	expect(t, s, "sr0=a")
	m.write(m.dev+"/sr0", image("b"))
	expect(t, s, "sr0=a")
	m.attach("sr0", image("c"))
	expect(t, s, "sr0=c")
	m.attach("sr0", "")
	expect(t, s, "")
}

func TestTriesAFailingDeviceAFewTimes(t *testing.T) {
	for failures, want := range map[int]string{tries - 1: "vdb=a", tries: ""} {
		m := newMachine(t)
		s := &scanner{host: m.host}
		m.attach("vdb", image("a"), "device")
		if err := os.Remove(m.dev + "/vdb"); err != nil {
			t.Fatal(err)
		}
		for range failures {
			expect(t, s, "")
		}
		m.write(m.dev+"/vdb", image("a"))
		expect(t, s, want)
	}
}

func TestOffersOnlyToABlankNode(t *testing.T) {
	m := newMachine(t)
	m.attach("sr0", image(foreign), "device", "removable")
	source, do := graphtest.Source(resources.ClaimCode)
	g, _ := graphtest.Run(t, source, (&watcher{host: m.host, every: time.Millisecond}).controller())
	offer := func() resources.OfferStatus {
		offer, _ := resources.Offer.Get(g)
		return offer
	}
	do(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, identity.NewClaimCode()) })
	graphtest.Await(t, g, "the report", func() bool { return strings.Contains(offer().Problem, "cloud-config") })
	m.attach("vdb", image(bundle), "device")
	graphtest.Await(t, g, "the late bundle", func() bool { return string(offer().Bundle) == bundle })
	do(resources.ClaimCode.Delete)
	graphtest.Await(t, g, "the bundle to be forgotten", func() bool { return len(resources.Offer.List(g)) == 0 })
	if waits := g.Waiting(); len(waits) > 0 {
		t.Errorf("the node waits for %+v", waits)
	}
}

func TestLeavesTheHostsDisksAloneInNamespaces(t *testing.T) {
	if controllers := Controllers(platform.Platform{}); len(controllers) > 0 {
		t.Errorf("%s runs", controllers[0].Name)
	}
}
