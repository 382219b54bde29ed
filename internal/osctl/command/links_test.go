package command_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func (m *machine) hasLinks() bool { return m.config != nil && len(m.running().Spec.Links) > 0 }

// relink moves the machine to its static address, which ends the connection before the answer.
func (m *machine) relink(next *document.Config) error {
	addresses := next.Settings.Spec.Links["lan"].Addresses
	if len(addresses) == 0 || addresses[0].Addr().String() == m.address {
		return nil
	}
	if m.notYet > 0 {
		m.notYet--
		return status.Error(codes.Unavailable, "its links cannot change yet")
	}
	m.address = addresses[0].Addr().String()
	go m.cycle(func() {})
	return nil
}

// renumber edits the file so that the node at 10.5.0.from is to be at 10.5.0.to.
func (l *lab) renumber(from, to int) {
	l.edit(fmt.Sprintf("address: 10.5.0.%d\n", from),
		fmt.Sprintf("address: 10.5.0.%d\n    links: {lan: {match: {driver: igb}, addresses: [10.5.0.%[1]d/24]}}\n", to))
}

func TestServersMoveOneAtATimeAndAreFollowed(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	l.renumber(11, 21)
	l.renumber(12, 22)
	// This one takes over an address at which osctl was told to look for another.
	l.renumber(13, 11)
	l.do(func() { l.machines["cp2"].notYet = 2 })
	args := []string{"apply-config", "--at", "cp1=10.5.0.11,cp2=10.5.0.12,cp3=10.5.0.13"}
	contains(t, l.ok(args...), "cp1 changed 2", "cp2 changed 2", "cp3 changed 2")
	l.wantEvents("apply cp1", "apply cp2", "apply cp3")
	l.wantNoOverlap()
	contains(t, l.ok(args...), "cp1 unchanged 2", "cp2 unchanged 2", "cp3 unchanged 2")
}

func TestABlankNodeIsFollowedToItsStaticAddress(t *testing.T) {
	l := newLab(t, "cp1")
	l.renumber(11, 21)
	contains(t, l.ok("apply-config", "--at", "cp1=10.5.0.11"), "cp1 claimed 1")
}
