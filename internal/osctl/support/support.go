package support

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/inspect"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	formatVersion = 1
	// partTimeout is for one file. A log of some megabytes may come over a slow line.
	partTimeout = time.Minute
	// maxPart is far above any log that a node keeps.
	maxPart = 64 << 20
)

// declined are the answers of a node that works, and says why it has no such file to give.
var declined = []codes.Code{codes.PermissionDenied, codes.Unimplemented, codes.FailedPrecondition}

// Manifest is manifest.json in the archive.
type Manifest struct {
	Version int       `json:"version"`
	Cluster string    `json:"cluster"`
	Osctl   string    `json:"osctl"`
	Time    time.Time `json:"time"`
	Nodes   []Node    `json:"nodes"`
}

// Node says what the archive has of one.
type Node struct {
	Name  string `json:"name"`
	Files int    `json:"files"`
	// LeftOut is what the caller's role may not fetch, or the node cannot give, as when containerd is down.
	LeftOut []Gap `json:"leftOut,omitempty"`
	// Failed is what should be there, and is missing or incomplete.
	Failed []Gap `json:"failed,omitempty"`
}

// Gap names the files that are missing for one reason. Without files, it stands for all the rest.
type Gap struct {
	Files  []string `json:"files,omitempty"`
	Reason string   `json:"reason"`
}

func (g Gap) String() string {
	if len(g.Files) == 0 {
		return cli.Clean(g.Reason)
	}
	return cli.Clean(strings.Join(g.Files, ", ") + ": " + g.Reason)
}

// Request says what to gather.
type Request struct {
	Cluster string
	Time    time.Time
	Nodes   []string
	// Logs are asked for beside those of the services that run. One that never got to start has a log of the boot before.
	Logs    []string
	Connect func(ctx context.Context, node string) (*client.Client, error)
	// Findings writes those of the doctor.
	Findings func(ctx context.Context, w io.Writer) error
	Progress *cli.Progress
}

// Name is that of the archive's one folder.
func (r Request) Name() string {
	return element("support-" + r.Cluster + "-" + r.Time.UTC().Format("20060102-150405"))
}

// Write asks all the nodes at once. It fails only if the archive cannot be written.
func Write(ctx context.Context, w io.Writer, r Request) (Manifest, error) {
	a := newArchive(w, r.Name(), r.Time)
	manifest := Manifest{Version: formatVersion, Cluster: r.Cluster, Osctl: version.Version, Time: r.Time.UTC(), Nodes: make([]Node, len(r.Nodes))}
	var all sync.WaitGroup
	for i, name := range r.Nodes {
		all.Go(func() {
			v := &visit{archive: a, Node: Node{Name: name}}
			v.run(ctx, r)
			manifest.Nodes[i] = v.Node
		})
	}
	var findings, encoded bytes.Buffer
	err := r.Findings(ctx, &findings)
	a.add(findings.Bytes(), "doctor.txt")
	all.Wait()
	err = errors.Join(err, cli.PrintJSON(&encoded, manifest))
	a.add(encoded.Bytes(), "manifest.json")
	return manifest, errors.Join(err, a.close())
}

// visit gathers one node's files.
type visit struct {
	Node
	archive *archive
	client  *client.Client
	// lost ends the visit, which would otherwise wait for each file in turn.
	lost bool
}

func (v *visit) run(ctx context.Context, r Request) {
	var err error
	if v.client, err = r.Connect(ctx, v.Name); err != nil {
		v.Failed = []Gap{{Reason: client.Message(err)}}
		return
	}
	defer reach.Close(v.client)
	r.Progress.Step(v.Name, "gathering")
	v.gather(ctx, r.Logs)
	r.Progress.Step(v.Name, fmt.Sprintf("gathered %d files", v.Files))
}

// limited refuses to grow beyond maxPart.
type limited struct{ data []byte }

func (l *limited) Write(data []byte) (int, error) {
	if len(l.data)+len(data) > maxPart {
		return 0, fmt.Errorf("it was cut off at %d MiB", maxPart>>20)
	}
	l.data = append(l.data, data...)
	return len(data), nil
}

// save stores what fetch writes, even if it then fails.
func (v *visit) save(ctx context.Context, fetch func(context.Context, io.Writer) error, names ...string) {
	if v.lost {
		return
	}
	partCtx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	var content limited
	err := fetch(partCtx, &content)
	if len(content.data) > 0 {
		v.archive.add([]byte(inspect.Text(content.data)), append([]string{"nodes", v.Name}, names...)...)
		v.Files++
	}
	file := ""
	for _, name := range names {
		file = path.Join(file, element(name))
	}
	switch code := status.Code(err); {
	case err == nil, code == codes.NotFound:
	// A node that refuses even the first file does not know the key.
	case v.Files > 0 && slices.Contains(declined, code):
		v.LeftOut = addGap(v.LeftOut, file, err)
	case reach.Lost(err), reach.Refused(err):
		v.lost, v.Failed = true, append(v.Failed, Gap{Reason: fmt.Sprintf("stopped at %s: %s", file, client.Message(err))})
	default:
		v.Failed = addGap(v.Failed, file, err)
	}
}

func addGap(gaps []Gap, file string, err error) []Gap {
	for i, gap := range gaps {
		if gap.Reason == client.Message(err) {
			gaps[i].Files = append(gap.Files, file)
			return gaps
		}
	}
	return append(gaps, Gap{Files: []string{file}, Reason: client.Message(err)})
}
