package command

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/pcap"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// packetCapture is one run of pcap.
type packetCapture struct {
	request  inspectv1.CaptureRequest
	file     string
	count    uint64
	duration time.Duration

	begun            bool
	written, dropped uint64
}

func pcapCommand() *cobra.Command {
	var c packetCapture
	cmd := &cobra.Command{
		Use:   "pcap [FILTER]",
		Short: "Capture a node's packets, for Wireshark or tcpdump",
		Long: `Capture packets on one node until Ctrl-C, --count or --duration, in the pcap format.

FILTER is in tcpdump's language: protocols, host, net, port, portrange, proto, src, dst,
ether host, less, greater, and tests such as tcp[tcpflags] & tcp-syn != 0, joined by and,
or, not and brackets. A node's name stands for its address.

Of the machine API's port, 9345, only SYN, FIN and RST are captured, as the capture
itself leaves by it.`,
		Example: "  osctl pcap -n w1 -w dns.pcap --duration 30s udp port 53\n" +
			"  osctl pcap -n cp1 -i eth0 'host cp2 and port 2380' | wireshark -k -i -",
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              onNodes(onlyNode, c.run),
	}
	addNodes(cmd, "the only one")
	cmd.Flags().StringVarP(&c.request.Link, "interface", "i", "any", "the `LINK` to capture on")
	cmd.Flags().StringVarP(&c.file, "write", "w", "-", "the new `FILE` to write; - is standard output")
	cmd.Flags().Uint64VarP(&c.count, "count", "c", 0, "stop after `N` packets")
	cmd.Flags().DurationVar(&c.duration, "duration", 0, "stop after this long")
	cmd.Flags().Uint32VarP(&c.request.SnapLength, "snap-length", "s", 0, "keep only the first `BYTES` of each packet; 0 keeps all")
	return cmd
}

func (c *packetCapture) run(ctx context.Context, cmd *cobra.Command, t target, args []string) (err error) {
	hosts := map[string]netip.Addr{}
	for name, node := range t.project.Cluster.Nodes {
		hosts[name], _ = netip.ParseAddr(node.Address) // The filter refuses a node that has none.
	}
	if c.request.Filter, err = pcap.Compile(strings.Join(args, " "), hosts); err != nil {
		return cli.Usagef("%w", err)
	}
	out, err := createResult(cmd, c.file, "pass -w FILE, or pipe it into: wireshark -k -i -")
	if err != nil {
		return err
	}
	err = streamFromOne(ctx, cmd, t, func(api inspectv1.InspectServiceClient) error { return c.receive(ctx, cmd, api, out) })
	if c.begun {
		cmd.PrintErrf("Captured %d packets.\n", c.written)
	}
	if c.dropped > 0 {
		cmd.PrintErrf("warning: the node dropped %d that came faster than it could send them; narrow the filter, or pass --snap-length\n", c.dropped)
	}
	return errors.Join(err, out.finish(c.begun))
}

func (c *packetCapture) receive(ctx context.Context, cmd *cobra.Command, api inspectv1.InspectServiceClient, out io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := api.Capture(ctx, &c.request)
	err = receive(stream, err, func(m *inspectv1.CaptureResponse) error {
		if !c.begun {
			if c.begun = true; c.duration > 0 {
				time.AfterFunc(c.duration, stop)
			}
			cmd.PrintErrf("Capturing on %s; stop with Ctrl-C.\n", c.request.GetLink())
			_, err := out.Write(pcap.Header(m))
			return err
		}
		packets := m.GetPackets()
		if left := c.count - c.written; c.count > 0 && uint64(len(packets)) >= left {
			packets = packets[:left]
			stop()
		}
		c.written, c.dropped = c.written+uint64(len(packets)), m.GetDropped()
		_, err := out.Write(pcap.Records(packets))
		return err
	})
	// Being stopped is how a capture ends, unless the file could not be written.
	if c.begun && ctx.Err() != nil && status.Code(err) == codes.Canceled {
		return nil
	}
	return err
}
