package command

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// maxLine bounds the memory that a log without newlines takes.
const maxLine = 1 << 20

func logsCommand() *cobra.Command {
	var following bool
	var tail uint32
	var boot int32
	cmd := &cobra.Command{
		Use:   "logs SERVICE",
		Short: "Print the log of a service",
		Long: `Print the log of containerd, etcd, apiserver, controller-manager, scheduler, kubelet,
proxy, flannel, machined or kernel. With several nodes, each line starts with its node.

With --boot -1, print what was kept of the last boot that failed. That includes "init".`,
		Example: "  osctl logs kubelet -n w1 --tail 50 --follow",
		Args:    cli.Args("SERVICE"),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			if boot != 0 && (boot != -1 || following) {
				return cli.Usagef("--boot takes 0, or -1 for the last boot that failed, which cannot be followed")
			}
			var mu sync.Mutex
			reader := func(node string) func(*client.Client) error {
				prefix := ""
				if len(t.nodes) > 1 {
					prefix = node + ": "
				}
				r := &logReader{service: args[0], tail: tail, boot: boot, follow: following, print: func(line string) error {
					mu.Lock()
					defer mu.Unlock()
					return printf(cmd, "%s%s\n", prefix, cli.Clean(line))
				}}
				return func(c *client.Client) error { return r.read(ctx, c) }
			}
			if following {
				return follow(ctx, cmd, t, reader)
			}
			var errs []error
			for _, node := range t.nodes {
				errs = append(errs, reach.Named(node, t.router.Call(ctx, node, reader(node))))
			}
			return errors.Join(errs...)
		}),
	}
	addNodes(cmd, "all")
	addBlankFlags(cmd)
	cmd.Flags().BoolVar(&following, "follow", false, "go on to print new lines, across restarts of the node")
	cmd.Flags().Uint32Var(&tail, "tail", 0, "start `N` lines before the end; 0 prints all")
	cmd.Flags().Int32Var(&boot, "boot", 0, "which `BOOT` to read: 0 is this one, -1 the last that failed")
	return cmd
}

// logReader prints one node's log, and picks up where a lost connection left it.
type logReader struct {
	service string
	tail    uint32
	boot    int32
	follow  bool
	print   func(line string) error

	// last is the latest line printed that was not empty.
	last string
}

func (r *logReader) read(ctx context.Context, c *client.Client) error {
	request := &machinev1.LogsRequest{Service: r.service, Follow: r.follow, Tail: r.tail, Boot: r.boot}
	skip := 0
	if r.last != "" {
		// The API has no offsets, so the place is found by content. A line that
		// is gone was rotated away, or is from an earlier boot: then all is new.
		count := 0
		err := readLines(ctx, c, &machinev1.LogsRequest{Service: r.service, Boot: r.boot}, func(line string) error {
			if count++; line == r.last {
				skip = count
			}
			return nil
		})
		if err != nil {
			return err
		}
		request.Tail = 0
	}
	return readLines(ctx, c, request, func(line string) error {
		if skip > 0 {
			skip--
			return nil
		}
		if line != "" {
			r.last = line
		}
		return r.print(line)
	})
}

func readLines(ctx context.Context, c *client.Client, request *machinev1.LogsRequest, each func(line string) error) error {
	var rest []byte
	stream, err := c.Logs(ctx, request)
	err = receive(stream, err, func(m *machinev1.LogsResponse) error {
		for rest = append(rest, m.GetData()...); ; {
			line, after, whole := bytes.Cut(rest, []byte("\n"))
			if !whole && len(line) < maxLine {
				return nil
			}
			rest = after
			if err := each(strings.TrimSuffix(string(line), "\r")); err != nil {
				return err
			}
		}
	})
	if err != nil || len(rest) == 0 {
		return err
	}
	return each(string(rest))
}
