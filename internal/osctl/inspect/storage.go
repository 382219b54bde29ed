package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

type mount struct {
	Node    string   `json:"node"`
	Path    string   `json:"path"`
	Source  string   `json:"source"`
	Type    string   `json:"type"`
	Options []string `json:"options"`
}

func newMount(node string, m *inspectv1.Mount) mount {
	return mount{node, m.GetPath(), m.GetSource(), m.GetType(), orEmpty(m.GetOptions())}
}

// The path comes last, as those of pods are very long.
func (m mount) cells() []string {
	return []string{m.Node, m.Source, m.Type, strings.Join(m.Options, ","), m.Path}
}

// Mounts lists the mounts.
func Mounts() Listing {
	return Listing{"mounts", []string{"NODE", "SOURCE", "TYPE", "OPTIONS", "PATH"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.Mounts(ctx, &inspectv1.MountsRequest{})
			for _, m := range reply.GetMounts() {
				rows = append(rows, newMount(node, m))
			}
			return rows, err
		}}
}

type fileSystem struct {
	mount
	Bytes          uint64 `json:"bytes"`
	UsedBytes      uint64 `json:"usedBytes"`
	AvailableBytes uint64 `json:"availableBytes"`
	Inodes         uint64 `json:"inodes"`
	UsedInodes     uint64 `json:"usedInodes"`
}

func (f fileSystem) cells() []string {
	return []string{
		f.Node, f.Source, f.Type, size(f.Bytes), size(f.UsedBytes), size(f.AvailableBytes),
		percent(f.UsedBytes, f.AvailableBytes), percent(f.UsedInodes, f.Inodes-f.UsedInodes), f.Path,
	}
}

// FileSystems says how full each is.
func FileSystems() Listing {
	return Listing{"fileSystems", []string{"NODE", "SOURCE", "TYPE", "SIZE", "USED", "FREE", "FULL", "INODES", "PATH"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.DiskUsage(ctx, &inspectv1.DiskUsageRequest{})
			for _, f := range reply.GetFileSystems() {
				rows = append(rows, fileSystem{newMount(node, f.GetMount()), f.GetBytes(), f.GetUsedBytes(), f.GetAvailableBytes(), f.GetInodes(), f.GetUsedInodes()})
			}
			return rows, err
		}}
}

type folder struct {
	Node   string `json:"node"`
	Path   string `json:"path"`
	Bytes  uint64 `json:"bytes"`
	Inodes uint64 `json:"inodes"`
}

func (f folder) cells() []string { return []string{f.Node, size(f.Bytes), number(f.Inodes), f.Path} }

// Folders says what fills a folder, down to depth levels below it.
func Folders(path string, depth uint32) Listing {
	return Listing{"folders", []string{"NODE", "SIZE", "INODES", "PATH"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.DiskUsage(ctx, &inspectv1.DiskUsageRequest{Path: path, Depth: depth})
			for _, f := range reply.GetFolders() {
				rows = append(rows, folder{node, f.GetPath(), f.GetBytes(), f.GetInodes()})
			}
			return rows, err
		}}
}

type file struct {
	Node     string    `json:"node"`
	Path     string    `json:"path"`
	Mode     string    `json:"mode"`
	User     uint32    `json:"user"`
	Group    uint32    `json:"group"`
	Bytes    uint64    `json:"bytes"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"`
}

func (f file) cells() []string {
	if f.Target != "" {
		f.Path += " -> " + f.Target
	}
	return []string{f.Node, f.Mode, number(f.User), number(f.Group), size(f.Bytes), f.Modified.Format(time.RFC3339), f.Path}
}

// Files lists a folder, or one file.
func Files(path string) Listing {
	return Listing{"files", []string{"NODE", "MODE", "USER", "GROUP", "SIZE", "MODIFIED", "PATH"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			var files []*inspectv1.File
			stream, err := api.ListFiles(ctx, &inspectv1.ListFilesRequest{Path: path})
			err = Receive(stream, err, func(m *inspectv1.ListFilesResponse) error {
				files = append(files, m.GetFiles()...)
				return nil
			})
			slices.SortFunc(files, func(a, b *inspectv1.File) int { return cmp.Compare(a.GetPath(), b.GetPath()) })
			for _, f := range files {
				rows = append(rows, file{node, f.GetPath(), f.GetMode(), f.GetUser(), f.GetGroup(), f.GetBytes(), moment(f.GetModified()), f.GetTarget()})
			}
			return rows, err
		}}
}
