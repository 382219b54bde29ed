package containerd

import (
	"fmt"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Socket is where containerd serves its own API and the CRI.
const Socket = "/run/containerd/containerd.sock"

const (
	configFile  = "config.toml"
	snapshotter = "overlayfs"
)

const configTemplate = `version = 4
root = "/var/lib/containerd"
state = "/run/containerd"

# Without this, containerd would run on after its CRI had failed to start.
required_plugins = ["io.containerd.grpc.v1.cri"]
disabled_plugins = [
  "io.containerd.differ.v1.erofs",
  "io.containerd.internal.v1.opt",
  "io.containerd.monitor.container.v1.restart",
  "io.containerd.mount-handler.v1.erofs",
  "io.containerd.snapshotter.v1.blockfile",
  "io.containerd.snapshotter.v1.erofs",
  "io.containerd.snapshotter.v1.native",
]

[plugins."io.containerd.nri.v1.nri"]
disable = true

# A layer is on disk before it is recorded as unpacked. Otherwise a power cut
# leaves an image of empty files, which is never pulled again.
[plugins."io.containerd.service.v1.diff-service"]
default = ["walking"]
sync_fs = true

[plugins."io.containerd.cri.v1.images"]
snapshotter = %[1]q
image_pull_with_sync_fs = true
use_local_image_pull = true
pinned_images = { sandbox = %[2]q }

[plugins."io.containerd.cri.v1.runtime"]
disable_apparmor = true
enable_criu = false
restrict_oom_score_adj = %[3]t
# The kubelet reads them no more often.
stats_collect_period = "10s"

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = [%[4]q, "/opt/cni/bin"]
conf_dir = "/etc/cni/net.d"
use_internal_loopback = true

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
sandboxer = "podsandbox"
options = { SystemdCgroup = false }
`

func spec(p platform.Platform) resources.Spec {
	// A node in namespaces may lack the right to lower an OOM score.
	restrictOOMScore := !p.Hardware
	return resources.Spec{
		Args:  []string{"--config=" + resources.ServiceFile(resources.Containerd, configFile)},
		Files: map[string]string{configFile: fmt.Sprintf(configTemplate, snapshotter, layout.SystemImage, restrictOOMScore, layout.CNIPluginDir)},
		Ready: "unix:" + Socket,
	}
}
