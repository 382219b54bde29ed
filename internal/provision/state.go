package provision

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/provision/localnet"
)

const stateVersion = 1

// The providers.
const (
	QEMU      = "qemu"
	Namespace = "namespace"
)

// ErrNoCluster means that a folder holds no local cluster.
var ErrNoCluster = errors.New("no local cluster")

// State is all that lasts of a local cluster, apart from its disks.
type State struct {
	Version  int    `json:"version"`
	Provider string `json:"provider"`
	// Image is what a blank machine starts from: a disk image, an ISO or an unpacked root.
	Image     string   `json:"image"`
	Accel     string   `json:"accel,omitempty"`
	MemoryMiB int      `json:"memoryMiB,omitempty"`
	NICs      int      `json:"nics,omitempty"`
	Hardware  Hardware `json:"hardware,omitzero"`
	Isolated  bool     `json:"isolated"`
	Family    Family   `json:"family"`
	// DHCP leaves it to nodes in namespaces to set up their cards, as QEMU machines always do.
	DHCP bool `json:"dhcp,omitempty"`
	// NoNTP keeps the gateway from answering NTP.
	NoNTP bool `json:"noNTP,omitempty"`
	// APIPort is the loopback port that leads to the apiservers. The first
	// supervisor picks it, and it stays, because the kubeconfig names it.
	APIPort   uint16    `json:"apiPort"`
	Published []Publish `json:"published,omitempty"`
	Machines  []Machine `json:"machines"`
}

// Machine is the hardware of one node.
type Machine struct {
	Name string `json:"name"`
	// ID is unique in the cluster, and starts at 1.
	ID int `json:"id"`
	// Addresses has one address of each family on the cluster's network. Behind
	// NAT, they belong to the machine's router.
	Addresses      []netip.Addr   `json:"addresses"`
	ExtraAddresses []netip.Prefix `json:"extraAddresses,omitempty"`
	NAT            bool           `json:"nat,omitempty"`
	// MemoryMiB, unless zero, takes the place of the cluster's.
	MemoryMiB int `json:"memoryMiB,omitempty"`
	// RTC, unless zero, is what the machine's clock shows at every power on.
	RTC time.Time `json:"rtc,omitzero"`
	// Medium is the place of the boot medium, if there is one. Empty is MediumLast.
	Medium string `json:"medium,omitempty"`
	// Unlisted marks a machine that was left out of the cluster file.
	Unlisted bool `json:"unlisted,omitempty"`
	// Partition is the side that the machine is on. It reaches only that side.
	Partition int `json:"partition,omitempty"`
}

// Load reads the state of the cluster in dir.
func Load(dir Dir) (*State, error) {
	path := localnet.StateFile(string(dir))
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s; name one with -f DIR, or make one: osctl cluster create DIR", ErrNoCluster, dir)
	}
	if err != nil {
		return nil, err
	}
	var s State
	err = json.Unmarshal(data, &s)
	if s.Version != 0 && s.Version != stateVersion {
		return nil, fmt.Errorf("%s has version %d, and this osctl reads version %d; use the osctl that made the cluster",
			path, s.Version, stateVersion)
	}
	if err != nil || s.Version == 0 || slices.ContainsFunc(s.Machines, func(m Machine) bool { return len(m.Addresses) != len(s.Family.Ranges()) }) {
		return nil, fmt.Errorf("%s is damaged; remove the cluster: osctl cluster destroy %s", path, dir)
	}
	return &s, nil
}

// Save replaces the state of the cluster in dir.
func (s *State) Save(dir Dir) error {
	s.Version = stateVersion
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(localnet.StateFile(string(dir)), append(data, '\n'), 0o600)
}

// Machine finds a machine by name. The result points into the state.
func (s *State) Machine(name string) (*Machine, error) {
	names := make([]string, len(s.Machines))
	for i := range s.Machines {
		if names[i] = s.Machines[i].Name; names[i] == name {
			return &s.Machines[i], nil
		}
	}
	return nil, fmt.Errorf("no machine is named %q; this cluster has %s", name, strings.Join(names, ", "))
}

// Partition puts the named machines on a new side of their own.
func (s *State) Partition(names []string) error {
	side := 1
	for _, m := range s.Machines {
		side = max(side, m.Partition+1)
	}
	for _, name := range names {
		if _, err := s.Machine(name); err != nil {
			return err
		}
	}
	for i, m := range s.Machines {
		if slices.Contains(names, m.Name) {
			s.Machines[i].Partition = side
		}
	}
	return nil
}

// Heal ends every partition.
func (s *State) Heal() {
	for i := range s.Machines {
		s.Machines[i].Partition = 0
	}
}
