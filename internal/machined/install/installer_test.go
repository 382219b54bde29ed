package install

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/stamp"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// bench is a machine with one disk, which notes what is done to it.
type bench struct {
	mu                    sync.Mutex
	content               Content
	wipe                  bool
	writeErr, handOverErr error
	done                  []string
}

func (b *bench) note(what string, change func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done = append(b.done, what)
	return change()
}

func (b *bench) history() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.done, ", ")
}

func (b *bench) probe(d Disk) Disk {
	b.mu.Lock()
	defer b.mu.Unlock()
	d.Content = b.content
	return d
}

func (*bench) list() []Disk         { return []Disk{newDisk("sda", 9e9, "")} }
func (*bench) stamp() stamp.Stamp   { return stamp.Stamp{} }
func (b *bench) wipeSelected() bool { return b.wipe }
func (b *bench) reboot() error      { return b.note("reboot", func() error { return nil }) }
func (b *bench) handOver(string) error {
	return b.note("hand over", func() error { return b.handOverErr })
}

func (b *bench) erase(string) error {
	return b.note("erase", func() error {
		b.content = Empty
		return nil
	})
}

func (b *bench) write(_ string, st stamp.Stamp, _ func(string)) error {
	return b.note(fmt.Sprint("write ", st.ClaimCode[0]), func() (err error) {
		if err, b.writeErr, b.content = b.writeErr, nil, Keelson; err != nil {
			b.content = Unfinished
		}
		return err
	})
}

func (b *bench) boot(t *testing.T, unattended bool) *Installer {
	i := &Installer{machine: b, console: io.Discard, settle: 20 * time.Millisecond}
	source, do := graphtest.Source(resources.ClaimCode)
	source.Outputs = append(source.Outputs, resources.Unattended)
	i.graph, _ = graphtest.Run(t, i.controller(), source)
	do(func(tx *graph.Tx) {
		if resources.ClaimCode.Set(tx, identity.ClaimCode{7}); unattended {
			resources.Unattended.Set(tx, config.Install{})
		}
	})
	return i
}

func TestInstaller(t *testing.T) {
	const installs = "write 7, hand over, reboot"
	for name, tc := range map[string]struct {
		bench   *bench
		answers []string
		done    string
	}{
		"once":               {&bench{content: Empty}, []string{"is installed", "is installed"}, installs},
		"again after a fail": {&bench{content: Empty, writeErr: io.ErrShortWrite}, []string{"failed: short write", "is installed"}, "write 7, " + installs},
		"medium stayed in":   {&bench{content: Keelson}, []string{"reboots from there"}, "hand over, reboot"},
		"disk does not boot": {&bench{content: Keelson, handOverErr: errNoBoot}, []string{"holds Keelson already"}, "hand over"},
		"erased by the menu": {&bench{content: Keelson, wipe: true}, []string{"is installed"}, "erase, " + installs},
		"menu spares others": {&bench{content: OtherData, wipe: true}, []string{"no fixed disk"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			i := tc.bench.boot(t, false)
			for _, want := range tc.answers {
				err := i.Install(t.Context(), config.Install{}, false)
				if busy := errors.As(err, new(Busy)); err == nil || !strings.Contains(err.Error(), want) || busy != strings.Contains(err.Error(), "reboots") {
					t.Fatalf("got %#v; want %q", err, want)
				}
			}
			if got := tc.bench.history(); got != tc.done {
				t.Errorf("it did %q; want %q", got, tc.done)
			}
		})
	}
}

func TestUnattendedInstallIsTriedOnce(t *testing.T) {
	b := &bench{content: Empty, writeErr: io.ErrShortWrite}
	i := b.boot(t, true)
	graphtest.Await(t, i.graph, "the failure to show", func() bool {
		return slices.ContainsFunc(i.graph.Waiting(), func(w graph.Wait) bool { return strings.Contains(w.Reason, "short write") })
	})
	if got := b.history(); got != "write 7" {
		t.Errorf("it did %q", got)
	}
}
