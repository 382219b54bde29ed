package local

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/qemu"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const minMemoryMiB = 256

var (
	podCIDR6     = netip.MustParsePrefix("fd00:42::/56")
	serviceCIDR6 = netip.MustParsePrefix("fd00:43::/112")

	memorySize = regexp.MustCompile(`(?i)^(\d{1,7}(?:\.\d+)?) ?(?:([MG])i?B?)?$`)
	notInName  = regexp.MustCompile(`[^a-z0-9]+`)
)

// createOptions are the flags of create.
type createOptions struct {
	provider, accel, cni, tunnel, family *cli.Choice
	hardware                             hardwareOptions

	controlPlanes, workers, etcd int
	image, memory                string
	publish                      []string
	nics                         int
	isolated, blank, dhcp        bool

	rtc   string
	noNTP bool
}

func newCreateOptions() *createOptions {
	return &createOptions{
		provider: cli.NewChoice(provision.QEMU, provision.Namespace),
		hardware: newHardwareOptions(),
		accel:    cli.NewChoice(qemu.Auto, qemu.KVM, qemu.HVF, qemu.TCG),
		cni:      cli.NewChoice(string(config.CNIVXLAN), string(config.CNIHostGW), string(config.CNIWireGuard), string(config.CNINone)),
		tunnel:   cli.NewChoice(string(config.TunnelAgent), string(config.TunnelDisabled), string(config.TunnelCluster)),
		family:   cli.NewChoice(string(provision.IPv4), string(provision.IPv6), string(provision.Dual)),

		controlPlanes: 1,
		nics:          1,
		memory:        "2GiB",
	}
}

// plan turns the flags into machines and a cluster file. It looks at nothing on the host.
func (o *createOptions) plan(dir provision.Dir) (*provision.State, config.Cluster, error) {
	state := &provision.State{Provider: o.provider.String(), Isolated: o.isolated, DHCP: o.dhcp, Family: provision.Family(o.family.String())}
	file := config.Cluster{APIVersion: config.APIVersion, Kind: config.Kind, Name: clusterName(dir), Network: o.network()}
	var err error
	if state.Provider == provision.QEMU && state.Family != provision.IPv4 {
		return nil, file, cli.Usagef("the qemu provider has only IPv4; for --ip-family %s, use --provider namespace", state.Family)
	}
	if state.DHCP && state.Family != provision.IPv4 {
		return nil, file, cli.Usagef("--dhcp hands out only IPv4 addresses; leave out --dhcp or --ip-family")
	}
	if state.MemoryMiB, err = parseMemory(o.memory); err != nil {
		return nil, file, err
	}
	if err := cmp.Or(o.planNICs(state), o.hardware.plan(state)); err != nil {
		return nil, file, err
	}
	if file.Nodes, err = o.addMachines(state); err != nil {
		return nil, file, err
	}
	for _, text := range o.publish {
		p, err := provision.ParsePublish(text)
		if err == nil {
			_, err = state.Target(p)
		}
		if err != nil {
			return nil, file, cli.Usagef("--publish: %w", err)
		}
		state.Published = append(state.Published, p)
	}
	return state, file, o.planTime(state)
}

func (o *createOptions) addMachines(state *provision.State) (map[string]config.Node, error) {
	if min(o.controlPlanes, o.workers, o.etcd) < 0 || max(o.controlPlanes, o.workers, o.etcd) == 0 {
		return nil, cli.Usagef("--control-planes, --workers and --etcd cannot be negative, or all zero")
	}
	if o.controlPlanes == 0 && o.workers > 0 && (o.etcd == 0 || !o.blank) {
		return nil, cli.Usagef("a worker is never ready without a control plane; add one, or use --etcd with no --workers")
	}
	nodes := map[string]config.Node{}
	for _, kind := range []struct {
		prefix string
		count  int
		roles  config.Roles
	}{
		{"cp", o.controlPlanes, config.AllRoles()},
		{"etcd", o.etcd, config.Roles{config.RoleEtcd}},
		{"w", o.workers, config.Roles{config.RoleWorker}},
	} {
		for i := range kind.count {
			m, err := state.Add(provision.Machine{Name: kind.prefix + strconv.Itoa(i+1)})
			if err != nil {
				return nil, cli.Usagef("%w", err)
			}
			nodes[m.Name] = config.Node{Address: m.Addresses[0].String(), Roles: kind.roles}
		}
	}
	return nodes, nil
}

func (o *createOptions) network() config.Network {
	n := config.DefaultNetwork()
	n.CNI, n.Tunnel = config.CNI(o.cni.String()), config.TunnelMode(o.tunnel.String())
	switch provision.Family(o.family.String()) {
	case provision.IPv6:
		n.PodCIDR, n.ServiceCIDR = config.CIDRs{podCIDR6}, config.CIDRs{serviceCIDR6}
	case provision.Dual:
		n.PodCIDR, n.ServiceCIDR = append(n.PodCIDR, podCIDR6), append(n.ServiceCIDR, serviceCIDR6)
	}
	return n
}

// clusterName makes a DNS label of the folder's name.
func clusterName(dir provision.Dir) string {
	const maxLabel = 63
	name := notInName.ReplaceAllString(strings.ToLower(filepath.Base(string(dir))), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), maxLabel)], "-"), "local")
}

// parseMemory returns MiB, which is also what a bare number means, as in QEMU.
func parseMemory(text string) (int, error) {
	match := memorySize.FindStringSubmatch(text)
	if match == nil {
		return 0, cli.Usagef("--memory %q is not a size; write one like 2GiB or 1536MiB", text)
	}
	size, err := strconv.ParseFloat(match[1], 64)
	if strings.EqualFold(match[2], "G") {
		size *= 1024
	}
	if err != nil || size < minMemoryMiB {
		return 0, cli.Usagef("--memory %s is too little to boot; give at least %dMiB", text, minMemoryMiB)
	}
	return int(size), nil
}
