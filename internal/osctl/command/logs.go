package command

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// maxLine bounds the memory that a log without newlines takes.
const maxLine = 1 << 20

// mountTime is how long a node that has booted gets to find a log again.
const mountTime = 5 * time.Minute

// logOptions are the arguments of osctl logs.
type logOptions struct {
	name                         string
	follow, previous, timestamps bool
	tail                         uint32
	boot                         int32
}

// logLine is one line of `logs -o json`. Only a container's has a time and a stream.
type logLine struct {
	Node   string    `json:"node"`
	Log    string    `json:"log"`
	Time   time.Time `json:"time,omitzero"`
	Stream string    `json:"stream,omitempty"`
	Text   string    `json:"text"`
}

func logsCommand() *cobra.Command {
	var o logOptions
	cmd := &cobra.Command{
		Use:   "logs SERVICE",
		Short: "Print the log of a service, the kernel or a container",
		Long: `Print the log of containerd, etcd, apiserver, controller-manager, scheduler, kubelet,
proxy, flannel, machined or kernel. With several nodes, each line starts with its node.

A service's log reaches back over reboots. --boot -1 prints only the boot before this
one, -2 the one before that, and so on. A boot that failed also has the log "init".

In place of SERVICE, NAMESPACE/POD or NAMESPACE/POD/CONTAINER names a container, as
osctl containers lists them. That works while Kubernetes is down.`,
		Example: "  osctl logs kubelet -n w1 --tail 50 --follow\n  osctl logs kernel -n w1 --boot -1\n  osctl logs default/web-0 --previous",
		Args:    cli.Args("SERVICE"),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			o.name = args[0]
			if err := o.check(); err != nil {
				return err
			}
			return o.run(ctx, cmd, t)
		}),
	}
	addNodes(cmd, "all")
	addBlankFlags(cmd)
	cli.AddOutput(cmd)
	cmd.Flags().BoolVar(&o.follow, "follow", false, "go on to print new lines, across restarts of the node")
	cmd.Flags().Uint32Var(&o.tail, "tail", 0, "start `N` lines before the end; 0 prints all")
	cmd.Flags().Int32Var(&o.boot, "boot", 0, "read only an earlier `BOOT`: -1 is the one before this")
	cmd.Flags().BoolVarP(&o.previous, "previous", "p", false, "read a container's run before its last restart")
	cmd.Flags().BoolVar(&o.timestamps, "timestamps", false, "start each line of a container with its time")
	return cmd
}

func (o logOptions) ofContainer() bool { return strings.Contains(o.name, "/") }

func (o logOptions) check() error {
	switch parts := strings.Split(o.name, "/"); {
	case len(parts) > 3 || slices.Contains(parts, ""):
		return cli.Usagef("%q is no service, NAMESPACE/POD or NAMESPACE/POD/CONTAINER", o.name)
	case o.boot > 0:
		return cli.Usagef("--boot counts back: -1 is the boot before this one")
	case o.follow && (o.boot != 0 || o.previous):
		return cli.Usagef("an earlier boot or run has ended, and cannot be followed; leave out --follow")
	case o.ofContainer() && o.boot != 0:
		return cli.Usagef("a container's log is kept by run, not by boot; use --previous")
	case !o.ofContainer() && (o.previous || o.timestamps):
		return cli.Usagef("--previous and --timestamps are for a container, named as NAMESPACE/POD; for a service's earlier boot, use --boot -1")
	}
	return nil
}

func (o logOptions) print(cmd *cobra.Command, line logLine, several bool) error {
	if cli.WantsJSON(cmd) {
		return cli.PrintJSONLine(cmd.OutOrStdout(), line)
	}
	prefix := ""
	if several {
		prefix = line.Node + ": "
	}
	if o.timestamps && !line.Time.IsZero() {
		prefix += line.Time.Format("2006-01-02T15:04:05.000000Z ")
	}
	return printf(cmd, "%s%s\n", prefix, cli.Clean(line.Text))
}

func (o logOptions) run(ctx context.Context, cmd *cobra.Command, t target) error {
	var mu sync.Mutex
	// All nodes are asked at once. Unless they are followed, each prints when those before it are done.
	done := make([]chan struct{}, len(t.nodes))
	for i := range done {
		done[i] = make(chan struct{})
	}
	search := podSearch{nodes: len(t.nodes)}
	progress := cli.NewProgress(cmd.ErrOrStderr())
	return errors.Join(reach.Each(t.nodes, func(i int, node string) error {
		defer close(done[i])
		turn := sync.OnceFunc(func() {
			for before := 0; before < i && !o.follow; before++ {
				<-done[before]
			}
		})
		read := o.reader(func(line logLine) error {
			turn()
			mu.Lock()
			defer mu.Unlock()
			line.Node, line.Log = node, o.name
			return o.print(cmd, line, len(t.nodes) > 1)
		})
		call := func(c *client.Client) error { return read(ctx, c) }
		if !o.follow {
			return search.note(o, t.router.Call(ctx, node, call))
		}
		err := search.note(o, followLog(ctx, t.router, node, call, progress))
		// The error itself shows only when the other nodes' streams end.
		if err != nil && len(t.nodes) > 1 {
			progress.Step(node, client.Message(err))
		}
		return err
	}), search.result())
}

// followLog outlasts a reboot, after which the API answers before the disk with the logs is mounted.
func followLog(ctx context.Context, router *reach.Router, node string, read func(*client.Client) error, progress *cli.Progress) error {
	lost := false
	return router.Follow(ctx, node, func(c *client.Client) error {
		err := read(c)
		for end := time.Now().Add(mountTime); lost && status.Code(err) == codes.NotFound && time.Now().Before(end) && reach.Sleep(ctx, time.Second); {
			err = read(c)
		}
		return err
	}, func() {
		lost = true
		progress.Step(node, "the connection was lost; going on once the node is back")
	})
}

// reader returns a function that goes on where its last call left off.
func (o logOptions) reader(show func(logLine) error) func(context.Context, *client.Client) error {
	if o.ofContainer() {
		return containerLogReader(o, show)
	}
	r := &logReader{service: o.name, tail: o.tail, boot: o.boot, follow: o.follow, print: func(line string) error { return show(logLine{Text: line}) }}
	return r.read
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
