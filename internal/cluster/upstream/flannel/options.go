package flannel

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"strings"
)

type options struct {
	kubeconfig string
	nodeName   string
	netConfig  string
	nodeIPs    []netip.Addr
	cniConfig  string
	readyFile  string
	keyFile    string
}

// parseOptions explains any error that it returns on usage.
func parseOptions(args []string, usage io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("kube flannel", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file` that may watch all Nodes and patch this one")
	flags.StringVar(&o.nodeName, "node-name", "", "`name` of this Node")
	flags.StringVar(&o.netConfig, "net-config", "", "flannel's net-conf.json `file`")
	flags.Func("node-ip", "this node's `addresses`, one for each family, with a comma", o.setNodeIPs)
	flags.StringVar(&o.cniConfig, "cni-config", "", "CNI conflist `file` to write")
	flags.StringVar(&o.readyFile, "ready-file", "", "`file` to create once pods can be attached (optional)")
	flags.StringVar(&o.keyFile, "key-file", "/run/flannel/wgkey", "`file` that keeps the wireguard key")
	if err := flags.Parse(args); err != nil {
		return o, err
	}

	var err error
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.kubeconfig == "" || o.nodeName == "" || o.netConfig == "" || o.cniConfig == "" || len(o.nodeIPs) == 0:
		err = errors.New("--kubeconfig, --node-name, --net-config, --node-ip and --cni-config are all required")
	default:
		return o, nil
	}
	_, _ = fmt.Fprintln(usage, err)
	flags.Usage()
	return o, err
}

func (o *options) setNodeIPs(list string) error {
	o.nodeIPs = nil
	for field := range strings.SplitSeq(list, ",") {
		ip, err := netip.ParseAddr(field)
		if err != nil {
			return fmt.Errorf("%q is not an IP address", field)
		}
		o.nodeIPs = append(o.nodeIPs, ip.Unmap())
	}
	return nil
}
