package long

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// gatherSite makes two more folders. One has a driver that the root lacks, which
// needs another and asks for firmware as it loads. The other has an NFS server.
const gatherSite = `
kernel=$(basename "$DEBIAN"/linux-image-*/lib/modules/*)
mkdir -p driver/lib/modules/$kernel/extra driver/lib/firmware nfsd/usr/sbin
cp "$DEBIAN"/linux-image-*/lib/modules/*/kernel/net/wireless/cfg80211.ko.xz driver/lib/modules/$kernel/extra
echo from the site >driver/lib/firmware/regulatory.db
rm *.deb
apt-get download nfs-kernel-server rpcbind libwrap0 libnsl2
for deb in *.deb; do dpkg-deb --extract "$deb" server; done
cp server/sbin/rpcbind server/usr/sbin/exportfs server/usr/sbin/rpc.mountd server/usr/sbin/rpc.nfsd nfsd/usr/sbin
cp -a server/usr/lib nfsd/usr
for folder in iscsi driver nfsd; do tar -C $folder -cf $folder.layer .; done
`

// enterHost names the host's programs by their paths, or BusyBox would run its own.
const enterHost = `
set -e
root=/proc/1/root
host() {
	if test -e $root/usr/bin/$1; then folder=/usr/bin; else folder=/usr/sbin; fi
	nsenter -t 1 -m -- $folder/"$@"
}
`

const serveNFS = `
mkdir -p $root/var/export $root/var/lib/nfs $root/run/rpcbind
echo served >$root/var/export/file
touch $root/var/lib/nfs/etab
{ cat $root/etc/passwd; echo _rpc:x:99:99::/:/; } >$root/run/passwd
host mount --bind /run/passwd /etc/passwd
host modprobe nfsd
host mount -t nfsd nfsd /proc/fs/nfsd
host rpcbind
host exportfs -i -o rw,fsid=0,no_root_squash '*:/var/export'
host rpc.mountd
host rpc.nfsd --grace-time 10 1
`

// serveISCSI has the kernel offer a disk on loopback, to anyone.
const serveISCSI = `
host modprobe -a target_core_file iscsi_target_mod iscsi_tcp
mount -t configfs configfs /tmp
disk=/tmp/target/core/fileio_0/disk portal=/tmp/target/iscsi/iqn.2000-01.invalid:disk/tpgt_1
mkdir -p $disk $portal/lun/lun_0 $portal/np/127.0.0.1:3260
echo fd_dev_name=$root/var/tmp/disk,fd_dev_size=1048576 >$disk/control
echo 1 >$disk/enable
echo 1234 >$disk/wwn/vpd_unit_serial
ln -s $disk $portal/lun/lun_0/disk
echo 0 >$portal/attrib/authentication
echo 1 >$portal/attrib/generate_node_acls
echo 1 >$portal/enable
`

// buildExtendedImage returns the path of the release's files, without their endings.
func buildExtendedImage(t *testing.T) string {
	const version = "v0.0.1-extended"
	dir, checkout := t.TempDir(), harness.Checkout(t)
	run := func(program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "DEBIAN="+filepath.Join(checkout, "_out/build/debian"))
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
		return string(out)
	}
	run("sh", "-ec", harness.DocCommands(t, "ecosystem.md", "open-iscsi")+gatherSite)
	var archives []string
	for _, folder := range []string{"iscsi", "driver", "nfsd"} {
		archives = append(archives, archiveLayer(t, filepath.Join(dir, folder)))
	}
	makeImage := func() string {
		return run("make", "-C", checkout, "image", "VERSION="+version, "EXTENSIONS="+strings.Join(archives, " "), "KERNEL_MODULES=nfsd target_core_file iscsi_target_mod")
	}
	if out := makeImage(); strings.Contains(out, "Warning: extension") || !strings.Contains(out, "Building release") {
		t.Errorf("a library is missing, or nothing was built:\n%s", out)
	}
	// The build packs a root again if a byte of it differs.
	slices.Reverse(archives)
	if out := makeImage(); strings.Contains(out, "Building release") {
		t.Errorf("the same extensions in another order gave another root:\n%s", out)
	}
	images := filepath.Join(checkout, "_out", "images", "keelson-"+version+"-amd64")
	t.Cleanup(func() {
		for _, ending := range []string{".oci.tar", ".qcow2", ".iso", ".erofs"} {
			_ = os.Remove(images + ending) // One that is left does no harm.
		}
	})
	return images
}

func archiveLayer(t *testing.T, folder string) string {
	layer, err := tarball.LayerFromFile(folder + ".layer")
	if err != nil {
		t.Fatal(err)
	}
	image, err := mutate.AppendLayers(empty.Image, layer)
	if err != nil {
		t.Fatal(err)
	}
	tag, err := name.NewTag("site.invalid/" + filepath.Base(folder) + ":v1")
	if err := errors.Join(err, tarball.WriteToFile(folder+".tar", tag, image)); err != nil {
		t.Fatal(err)
	}
	return folder + ".tar"
}

// TestExtensions boots under Secure Boot, where the kernel is at its strictest. Its steps can be selected alone.
func TestExtensions(t *testing.T) {
	const node = "etcd1"
	images := buildExtendedImage(t)
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Flags: []string{"--boot", "iso", "--secure-boot", "--image", images + ".iso"}})
	c.Patience = 5 * time.Minute
	onHost := func(c *harness.Cluster, script string) string {
		return debugger{node, harness.Artifact(t, "demo-image.tar")}.sh(c, enterHost+script)
	}

	c.Run(t, "AreListed", func(t *testing.T, c *harness.Cluster) {
		var names []string
		signed := c.Osctl("image", "inspect", images+".oci.tar")
		for _, e := range harness.Get[artifact.Extension](c, node, "extensions") {
			names = append(names, e.Name)
			c.Must(harness.Match("extension: +"+e.Name+" "+e.Digest, signed))
		}
		if slices.Sort(names); strings.Join(names, " ") != "site.invalid/driver:v1 site.invalid/iscsi:v1 site.invalid/nfsd:v1" {
			t.Errorf("the node has %q", names)
		}
	})
	c.Run(t, "ModuleAndFirmware", func(_ *testing.T, c *harness.Cluster) {
		for _, boot := range harness.Get[disk.Boot](c, node, "boots") {
			c.Must(harness.Match("^integrity$", boot.Lockdown))
		}
		c.Must(harness.Match("^from the site\n$", c.Osctl("cat", "/lib/firmware/regulatory.db", "-n", node)))
		c.EditNode(node, func(n *config.Node) { n.KernelModules = map[string]config.KernelModule{"cfg80211": {}} })
		c.Apply()
		c.Must(harness.Match(`(?m)^rfkill \d+ \d+ cfg80211,`, c.Osctl("cat", "/proc/modules", "-n", node)))
		// It can tell only once the kernel has found the file.
		c.Eventually("the driver to read its firmware", func() error {
			return harness.Match("loaded regulatory.db is malformed", c.Osctl("logs", "kernel", "-n", node))
		})
	})
	c.Run(t, "DevicesAndMounts", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`^../../vda2\n/dev/loop0\n(shared\n){4}$`, onHost(c, `
			readlink $root/dev/disk/by-id/virtio-*-part2
			host losetup --find
			: <$root/dev/net/tun
			for path in /var/lib /run /sys/fs/bpf /dev; do host findmnt -no PROPAGATION --target $path; done`)))
	})
	c.Run(t, "Daemon", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`(?s)successful.*sda\n.*sda\ngone\n$`, onHost(c, serveISCSI+`
			mkdir -p $root/var/lib/iscsi
			echo InitiatorName=iqn.2000-01.invalid:node >$root/var/lib/iscsi/initiatorname.iscsi
			host iscsid
			host iscsiadm -m discovery -t sendtargets -p 127.0.0.1
			host iscsiadm -m node --login
			link=$root/dev/disk/by-path/ip-127.0.0.1:3260-iscsi-iqn.2000-01.invalid:disk-lun-0
			until readlink $link && readlink $root/dev/disk/by-id/wwn-0x6001405*; do sleep 1; done
			host iscsiadm -m node --logout >&2
			while test -L $link; do sleep 1; done
			echo gone`)))
	})
	// The first mount is what the kubelet runs for a pod's volume.
	c.Run(t, "NFS", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`(?s)vers=4.2.*served\nwritten\n.*use '-o nolock'.*vers=3.*served\nwritten\n$`, onHost(c, serveNFS+`
			mkdir $root/var/nfs
			show() { host findmnt -no OPTIONS /var/nfs; cat $root/var/nfs/file $root/var/export/new; host umount /var/nfs; }
			host mount -t nfs localhost:/ /var/nfs
			echo written >$root/var/nfs/new
			show
			host mount -t nfs -o vers=3 127.0.0.1:/var/export /var/nfs 2>&1 || true
			host mount -t nfs -o nolock 127.0.0.1:/var/export /var/nfs
			show`)))
	})
}
