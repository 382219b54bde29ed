package containers

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

// hostRoot is where the container sees the node's files.
const hostRoot = "/host"

// debugSpec gives the container its own files and cgroup, and else all that root has on the node.
func debugSpec(id string, image imagespec.ImageConfig, start *containersv1.DebugStart, hardware bool) ([]oci.SpecOpts, error) {
	args := start.GetCommand()
	if len(args) == 0 {
		args = slices.Concat(image.Entrypoint, image.Cmd)
	}
	if len(args) == 0 {
		return nil, errors.New("the image names no command; give one after --, such as: -- sh")
	}
	opts := []oci.SpecOpts{
		oci.WithProcessArgs(args...), oci.WithProcessCwd(cmp.Or(image.WorkingDir, "/")), oci.WithDefaultPathEnv, oci.WithEnv(image.Env),
		oci.WithPrivileged, oci.WithNewPrivileges, oci.WithAllDevicesAllowed, oci.WithHostDevices, oci.WithCgroup("/" + id),
		oci.WithHostNamespace(specs.NetworkNamespace), oci.WithHostNamespace(specs.PIDNamespace),
		oci.WithHostNamespace(specs.IPCNamespace), oci.WithHostNamespace(specs.UTSNamespace),
		oci.WithHostHostsFile, oci.WithHostResolvconf,
		// The node's later mounts show in the container, and none of the container's on the node.
		oci.WithMounts([]specs.Mount{{Type: "bind", Source: "/", Destination: hostRoot, Options: []string{"rbind", "rslave"}}}),
		func(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
			s.Process.Rlimits = nil
			// It would inherit the services' protection. A node in namespaces may lack the right to set this.
			if hardware {
				s.Process.OOMScoreAdj = new(0)
			}
			return nil
		},
	}
	if size := start.GetTerminal(); size != nil {
		opts = append(opts, oci.WithTTY, oci.WithTTYSize(int(size.GetColumns()), int(size.GetRows())), oci.WithEnv([]string{"TERM=" + cmp.Or(start.GetTerm(), "xterm")}))
	}
	return opts, nil
}
