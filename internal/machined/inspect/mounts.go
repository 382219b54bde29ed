package inspect

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// plainSource leaves out "user:password@host" and "key=value", which storage drivers put there.
var plainSource = regexp.MustCompile(`^[-\w./:\[\]]+$`)

var ownMounts = []string{"/", "/run", "/tmp", "/dev/shm", layout.MetaDir, layout.StateDir, layout.EtcdDir, layout.DataDir}

// Mounts implements inspectv1.InspectServiceServer.
func (s *Server) Mounts(context.Context, *inspectv1.MountsRequest) (*inspectv1.MountsResponse, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, cannot("list the mounts", err)
	}
	reply := &inspectv1.MountsResponse{}
	for _, m := range mounts {
		reply.Mounts = append(reply.Mounts, describeMount(m))
	}
	return reply, nil
}

func describeMount(m *mountinfo.Info) *inspectv1.Mount {
	mount := &inspectv1.Mount{Path: text(m.Mountpoint), Type: text(m.FSType), Options: strings.Split(m.Options, ",")}
	if plainSource.MatchString(m.Source) {
		mount.Source = m.Source
	}
	// A file system that met an error turns read-only beneath a mount that still says "rw".
	if first, _, _ := strings.Cut(m.VFSOptions, ","); first == "ro" {
		mount.Options[0] = first
	}
	for field := range strings.FieldsSeq(m.Optional) {
		propagation, _, _ := strings.Cut(field, ":")
		mount.Options = append(mount.Options, propagation)
	}
	return mount
}

// fileSystems measures the node's own, and each further disk once. One on the
// network would hang the call for as long as its server is away.
func fileSystems() ([]*inspectv1.FileSystem, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, cannot("list the mounts", err)
	}
	var found []*inspectv1.FileSystem
	seen := map[[2]int]bool{}
	for _, m := range mounts {
		device := [2]int{m.Major, m.Minor}
		wanted := slices.Contains(ownMounts, m.Mountpoint) || (strings.HasPrefix(m.Source, "/dev/") && !seen[device])
		var stat unix.Statfs_t
		if !wanted || unix.Statfs(m.Mountpoint, &stat) != nil {
			continue
		}
		seen[device] = true
		block := uint64(stat.Bsize)
		found = append(found, &inspectv1.FileSystem{
			Mount: describeMount(m), Bytes: stat.Blocks * block, UsedBytes: (stat.Blocks - stat.Bfree) * block,
			AvailableBytes: stat.Bavail * block, Inodes: stat.Files, UsedInodes: stat.Files - stat.Ffree,
		})
	}
	return found, nil
}
