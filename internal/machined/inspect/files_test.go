package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// withOwnMounts runs the test again with an empty /run and /var of its own, and reports whether this is that run.
func withOwnMounts(t *testing.T) bool {
	const marker = "KEELSON_TEST_MOUNTS"
	if os.Getenv(marker) != "" {
		must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		must(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""), unix.Mount("tmpfs", "/var", "tmpfs", 0, ""))
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	return path
}

func bind(source, target string) error { return unix.Mount(source, target, "", unix.MS_BIND, "") }

func TestNoWayLeadsToAKey(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	const logs = "/var/log/keelson/"
	key := write(t, "/run/keelson/pki/etcd/server.pem", "key")
	token := write(t, "/var/lib/kubelet/pods/1/volumes/kubernetes.io~projected/access/token", "key")
	write(t, "/run/keelson/pki/etcd/hosts", "key")
	held, err := os.Open(key)
	must(t, err,
		os.Symlink(key, filepath.Dir(write(t, logs+"plain.log", "harmless"))+"/symlink.log"),
		os.Symlink("/run/keelson/pki/etcd", "/run/keelson/etc"),
		os.Symlink(logs+"plain.log", "/run/elsewhere"),
		os.Link(token, logs+"hardlink.log"),
		bind(key, write(t, logs+"bound.log", "")),
		bind(filepath.Dir(write(t, "/var/lib/other/etcd.log", "key")), filepath.Dir(write(t, logs+"trial/etcd.log", ""))),
		bind("/dev/zero", write(t, logs+"device.log", "")),
		unix.Mkfifo(logs+"pipe.log", 0o644),
		bind(key, "/proc/uptime"),
		bind("/proc/self/environ", "/proc/loadavg"),
		bind(filepath.Dir(filepath.Dir(write(t, "/run/secret/ipv4/key", "key"))), "/proc/sys/net"))

	for _, path := range []string{
		key, token, logs + "symlink.log", "/run/keelson/etc/hosts", logs + "hardlink.log", logs + "bound.log", logs + "trial/etcd.log",
		logs + "device.log", logs + "pipe.log", logs + "../../.." + key, "/proc/uptime", "/proc/loadavg", "/proc/sys/net/ipv4/key",
		"/proc/self/root" + key, "/proc/self/root" + logs + "plain.log", descriptorPath(held), "/proc/self/exe",
		"/proc/self/environ", "/proc/self/cmdline", "/proc/self/mem", "/proc/self/mountinfo", fmt.Sprintf("/proc/self/task/%d/environ", os.Getpid()), "/dev/zero",
		write(t, "/var/lib/keelson/backups/latest", "key"), write(t, "/var/log/pods/a_b_c/main/0.log", "key"), write(t, logs+"plain.log\nx", "key"),
	} {
		var got bytes.Buffer
		if err := read(path, &got); status.Code(err) != codes.FailedPrecondition || got.Len() > 0 {
			t.Errorf("%s: read %q, with the error %v; want it refused", path, &got, err)
		}
	}
	for path, want := range map[string]string{
		logs + "plain.log": "harmless", "/run/elsewhere": "harmless", "/var/lib/../log/keelson//plain.log": "harmless",
		"/proc/meminfo": "MemTotal", "/proc/self/status": "Pid", "/proc/net/dev": "lo:", "/proc/sys/kernel/ostype": "Linux", "/sys/class/net/lo/type": "772",
	} {
		var got bytes.Buffer
		if err := read(path, &got); err != nil || !strings.Contains(got.String(), want) {
			t.Errorf("%s: read %q, with the error %v; want %q", path, &got, err, want)
		}
	}
	for path, want := range map[string]codes.Code{"/run/none": codes.NotFound, "/run": codes.InvalidArgument, "run": codes.InvalidArgument} {
		if err := read(path, new(bytes.Buffer)); status.Code(err) != want {
			t.Errorf("%s: got %v; want %v", path, err, want)
		}
	}
}

// These exist only on some machines, so only their names can be tried.
func TestNoPlaceNamesTheKernelsSecrets(t *testing.T) {
	listed := func(path string) bool {
		return slices.ContainsFunc(readable[1:], func(p place) bool { return p.nameOf(path) != "" })
	}
	for _, path := range []string{
		"/proc/kcore", "/proc/kmsg", "/proc/keys", "/proc/1/pagemap", "/dev/vda", "/dev/mem", "/system/etcd/1/member/snap/db",
		"/system/state/config.json", "/system/state/identity.json", "/system/state/wireguard.key", "/system/meta/lock.json", "/run/keelson/disk-key",
		"/sys/firmware/qemu_fw_cfg/by_key/40/raw", "/sys/firmware/efi/efivars/Boot0000", "/sys/kernel/tracing/trace",
		"/sys/devices/platform/host2/session1/iscsi_session/session1/password", "/sys/devices/virtual/nvme-fabrics/ctl/nvme0/dhchap_secret",
	} {
		if listed(path) {
			t.Errorf("%s is listed", path)
		}
	}
	if !listed("/system/state/cluster.json") {
		t.Error("not even a harmless file is listed")
	}
}

type listing struct {
	grpc.ServerStream
	files map[string]*inspectv1.File
}

func (l listing) Send(m *inspectv1.ListFilesResponse) error {
	for _, file := range m.GetFiles() {
		l.files[filepath.Base(file.GetPath())] = file
	}
	return nil
}

func TestListFiles(t *testing.T) {
	dir := t.TempDir()
	for i := range entriesAtOnce {
		write(t, fmt.Sprintf("%s/%d", dir, i), "")
	}
	must(t, os.Chmod(write(t, dir+"/odd\xff", "four"), 0o640|os.ModeSetuid), os.Symlink("/nowhere", dir+"/link"), os.Chmod(filepath.Dir(write(t, dir+"/tmp/a", "")), 0o777|os.ModeSticky))
	l := listing{files: map[string]*inspectv1.File{}}
	must(t, NewServer(nil).ListFiles(&inspectv1.ListFilesRequest{Path: dir}, l), NewServer(nil).ListFiles(&inspectv1.ListFilesRequest{Path: dir + "/tmp/a"}, l))
	odd, link := l.files["odd\uFFFD"], l.files["link"]
	got := fmt.Sprintln(len(l.files)-entriesAtOnce, odd.GetMode(), odd.GetBytes(), link.GetMode(), link.GetTarget(), l.files["tmp"].GetMode())
	if want := "4 -rwSr----- 4 lrwxrwxrwx /nowhere drwxrwxrwt\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestDiskUsageAgreesWithDu(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	big := write(t, "/var/a/b/c/big", strings.Repeat("x", 1<<20))
	write(t, "/var/small/file", "x")
	must(t, os.Link(big, "/var/a/b/again"), os.Symlink("/usr", "/var/a/link"), os.Truncate(write(t, "/var/small/sparse", ""), 1<<30),
		bind(filepath.Dir(write(t, "/run/other/file", strings.Repeat("x", 1<<20))), filepath.Dir(write(t, "/var/a/mount/empty", ""))))
	reply, err := NewServer(nil).DiskUsage(t.Context(), &inspectv1.DiskUsageRequest{Path: "/var", Depth: 1})
	must(t, err)
	var got strings.Builder
	for _, folder := range reply.GetFolders() {
		fmt.Fprintf(&got, "%d\t%s\n", folder.GetBytes(), folder.GetPath())
	}
	if want, err := exec.CommandContext(t.Context(), "sh", "-c", "du -xB1 -d1 /var | sort -rn").Output(); err != nil || got.String() != string(want) {
		t.Errorf("got\n%swant\n%s%v", &got, want, err)
	}

	for i := range 2*maxFolders + 1 {
		must(t, os.Mkdir(fmt.Sprint("/var/", i), 0o755))
	}
	reply, err = NewServer(nil).DiskUsage(t.Context(), &inspectv1.DiskUsageRequest{Path: "/var", Depth: 1})
	if folders := reply.GetFolders(); err != nil || len(folders) != maxFolders || folders[1].GetPath() != "/var/a" {
		t.Errorf("got %d folders and %v; want the largest %d", len(folders), err, maxFolders)
	}
}

func TestMountsShowNoPassword(t *testing.T) {
	for source, want := range map[string]string{
		"/dev/vda7": "/dev/vda7", "[fd00::1]:/export": "[fd00::1]:/export", "//host/share": "//host/share",
		"https://user:hunter2@host/dav": "", ":s3,secret_access_key=hunter2:bucket": "",
	} {
		m := describeMount(&mountinfo.Info{Source: source, Options: "rw,noatime", Optional: "shared:4", VFSOptions: "ro,password=hunter2"})
		if m.GetSource() != want || strings.Join(m.GetOptions(), ",") != "ro,noatime,shared" {
			t.Errorf("%s: got %v", source, m)
		}
	}
}

func TestOwners(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/kube-system_dns_12-34/main/0.log", "")
	for cgroup, want := range map[string]string{
		"/system/etcd": "etcd,", "/kubepods/burstable/pod12-34/abc": ",kube-system/dns", "/kubepods/pod56/system/etcd": ",56", "/": ",",
	} {
		if service, pod := cgroupOwner(cgroup, podNames(dir)); service+","+pod != want {
			t.Errorf("%s: got %q and %q; want %s", cgroup, service, pod, want)
		}
	}
}
