package inspect

import (
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

// place is a mount, and the files on it that never hold a key.
type place struct {
	mount string
	// kernel is the magic number of one of the kernel's own file systems. On those,
	// only what any user may read is read: the kernel keeps its keys for root.
	kernel int64
	// names is a regular expression for the whole path below the mount.
	names string
}

// readable lists what may be read, and so all else may not: a new file, or a new
// attribute of the kernel, is safe until someone has looked at it and added it.
var readable = []place{
	// The image is public.
	{mount: "/", names: `.+`},
	{mount: "/run", names: `keelson/etc/(hostname|hosts|machine-id|resolv\.conf)|keelson/(boot-disk|boot-slot|trial-waits|links\.json|sysctls\.json)|` +
		`keelson/logs/[-\w]+\.log(\.\d+)?|keelson/pki/[-\w]+/[-\w]+-ca\.pem|keelson/services/(containerd/config\.toml|kubelet/config\.json)|` +
		`cni/networks/[-\w]+/[0-9a-f.:]+`},
	{mount: layout.DataDir, names: `log/keelson/(trial/|boots-v1/\d+/)?[-\w]+\.log(\.\d+)?|lib/keelson/etc-cni/net\.d/10-keelson\.conflist|` +
		`lib/kubelet/(cpu|memory)_manager_state|lib/kubelet/pods/[-\w]+/etc-hosts`},
	{mount: layout.StateDir, names: `(clock|cluster|servers)\.json`},
	{mount: layout.MetaDir, names: `upgrade\.json`},
	{mount: "/proc", kernel: unix.PROC_SUPER_MAGIC, names: `buddyinfo|cgroups|cmdline|cpuinfo|crypto|devices|diskstats|filesystems|interrupts|loadavg|locks|` +
		`mdstat|meminfo|misc|modules|partitions|softirqs|stat|swaps|uptime|version|vmstat|zoneinfo|pressure/\w+|sys/.+|` +
		`\d+/(task/\d+/)?(cgroup|comm|limits|oom_score|oom_score_adj|sched|schedstat|smaps_rollup|stat|statm|status|wchan|net/.+)`},
	// A node in namespaces has these two as mounts of their own.
	{mount: "/proc/sys", kernel: unix.PROC_SUPER_MAGIC, names: `(fs|kernel|user|vm)/.+`},
	{mount: "/proc/sys/net", kernel: unix.PROC_SUPER_MAGIC, names: `(bridge|core|ipv4|ipv6|netfilter|unix)/.+`},
	// Not all of /sys: firmware holds the seed, and iSCSI and NVMe show their passwords there.
	{mount: "/sys", kernel: unix.SYSFS_MAGIC, names: `devices/system/.+|kernel/mm/.+|devices/virtual/(dmi/id|thermal)/.+|` +
		`devices/.+/(net|block|hwmon)/.+|devices/.+/(class|device|model|modalias|numa_node|size|uevent|vendor)`},
	{mount: "/sys/fs/cgroup", kernel: unix.CGROUP2_SUPER_MAGIC, names: `.+`},
}

// openReadable opens the file at a path without links, or returns nil if no place has it.
func openReadable(path string) *os.File {
	for _, p := range readable {
		if name := p.nameOf(path); name != "" {
			if file := p.open(name); file != nil {
				return file
			}
		}
	}
	return nil
}

// nameOf returns the path below the mount, or "" if the place does not list it.
func (p place) nameOf(path string) string {
	name, below := strings.CutPrefix(path, strings.TrimSuffix(p.mount, "/")+"/")
	// Compiled here, the expressions take no memory on a node that nobody asks.
	if !below || !regexp.MustCompile(`^(?:`+p.names+`)$`).MatchString(name) {
		return ""
	}
	return name
}

// open leaves it to the kernel to see that the name is the file's own, on this very
// mount. So no link or bind mount passes, whenever it was made.
func (p place) open(name string) *os.File {
	mount, err := open(unix.AT_FDCWD, p.mount, unix.O_PATH|unix.O_DIRECTORY, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return nil
	}
	defer func() { _ = mount.Close() }()
	handle, err := openBeneath(mount, name, unix.O_PATH)
	if err != nil {
		return nil
	}
	defer func() { _ = handle.Close() }()
	if !p.fits(int(handle.Fd())) {
		return nil
	}
	file, _ := os.Open(descriptorPath(handle))
	return file
}

func (p place) fits(fd int) bool {
	var file unix.Stat_t
	var system unix.Statfs_t
	if unix.Fstat(fd, &file) != nil || unix.Fstatfs(fd, &system) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	if p.kernel != 0 {
		return system.Type == p.kernel && file.Mode&unix.S_IROTH != 0
	}
	// Where files can be made, a second name may be that of a key.
	return file.Nlink == 1 || (p.mount == "/" && system.Flags&unix.ST_RDONLY != 0)
}
