package nocloud

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

// sample spans many clusters, and no two of them are alike.
var sample = func() (data []byte) {
	for i := range 3000 {
		data = fmt.Appendf(data, "line %d\n", i)
	}
	return data
}()

func read(device io.ReaderAt) ([]byte, error) {
	v, err := Open(device)
	if err != nil {
		return nil, err
	}
	return v.UserData()
}

// made runs a script that turns the folders nocloud and drive into the file volume.
func made(t *testing.T, script string) *os.File {
	t.Helper()
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"nocloud/meta-data":                      []byte("instance-id: a\n"),
		"nocloud/network-config":                 []byte("version: 2\n"),
		"nocloud/user-data":                      sample,
		"nocloud/user-data.old":                  []byte("stale"),
		"drive/openstack/2012-08-10/user_data":   []byte("stale"),
		"drive/openstack/latest/meta_data.json":  []byte("{}"),
		"drive/openstack/latest/user_data":       sample,
		"drive/openstack/latest/user_data_other": []byte("stale"),
	} {
		path := filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o755))
		must(0, os.WriteFile(path, data, 0o644))
	}
	shell(t, dir, script)
	file := must(os.Open(filepath.Join(dir, "volume")))
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func shell(t *testing.T, dir, script string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\nFor a program that is missing, run: hack/install-packages.sh build test", script, err, &stderr)
	}
	return out
}

const (
	proxmoxISO = "genisoimage -iso-level 3 -R -V cidata -o volume nocloud"
	smallFAT   = "mkfs.vfat -C -n cidata volume 128; mcopy -i volume nocloud/* ::"
	copyDrive  = "; mcopy -s -i volume drive/* ::"
)

func TestReadsWhatOtherProgramsWrite(t *testing.T) {
	for name, script := range map[string]string{
		"cloud-localds":        "genisoimage -volid cidata -joliet -rock -o volume nocloud",
		"cloud-localds, FAT":   smallFAT,
		"Proxmox":              proxmoxISO,
		"Proxmox config drive": "genisoimage -iso-level 3 -R -V config-2 -o volume drive",
		"OpenStack":            "genisoimage -ldots -allow-lowercase -allow-multidot -l -J -r -V config-2 -o volume drive",
		"OpenStack, FAT16":     "mkfs.vfat -C -n config-2 volume 65536" + copyDrive,
		"Rock Ridge alone":     "genisoimage -R -V config-2 -o volume drive",
		"Joliet alone":         "genisoimage -J -V CIDATA -o volume nocloud",
		"plain names":          "rm nocloud/*.old; genisoimage -iso-level 2 -V CIDATA -o volume nocloud",
		"a large folder":       "for i in $(seq 99); do : >nocloud/a$i; done; " + proxmoxISO,
		"gzip":                 "gzip nocloud/user-data; mv nocloud/user-data.gz nocloud/user-data; " + proxmoxISO,
		"4K sectors":           "mkfs.vfat -C -S 4096 -n CONFIG-2 volume 2048" + copyDrive,
		"FAT32, far in":        "mkfs.vfat -C -F 32 -s 1 -n CONFIG-2 volume 40000; truncate -s 33M big; mcopy -i volume big ::" + copyDrive,
		"label in the root":    "mkfs.vfat -C -n CONFIG-2 volume 512; printf 'NO NAME ' | dd of=volume bs=1 seek=43 conv=notrunc" + copyDrive,
		"replaced and in pieces": "mkfs.vfat -C -n CIDATA volume 128; mcopy -i volume nocloud/meta-data ::user-data; mcopy -i volume nocloud/*.old ::; " +
			"mdel -i volume ::user-data; mcopy -i volume nocloud/user-data ::",
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := read(made(t, script)); err != nil || !bytes.Equal(got, sample) {
				t.Errorf("got %d bytes and %v; want the %d that were written", len(got), err, len(sample))
			}
		})
	}
}

func TestSaysWhatIsWrong(t *testing.T) {
	for script, want := range map[string]error{
		": >volume":             ErrOtherContent,
		"truncate -s 1M volume": ErrOtherContent,
		"genisoimage -R -V other -o volume nocloud":                      ErrOtherContent,
		"mkfs.vfat -C -n EFI volume 128; mcopy -i volume nocloud/* ::":   ErrOtherContent,
		"truncate -s 2M volume; mkfs.ext4 -L cidata -d nocloud volume":   ErrOtherContent,
		"genisoimage -R -V config-2 -o volume nocloud":                   ErrNoUserData,
		"mkfs.vfat -C -n CIDATA volume 128":                              ErrNoUserData,
		": >nocloud/user-data; " + proxmoxISO:                            ErrNoUserData,
		"rm nocloud/user-data; mkdir nocloud/user-data; " + smallFAT:     ErrNoUserData,
		"truncate -s 17M nocloud/user-data; " + proxmoxISO:               errTooLarge,
		"head -c 17M /dev/zero | gzip >nocloud/user-data; " + proxmoxISO: errTooLarge,
		proxmoxISO + "; truncate -s 64K volume":                          errDamaged,
		smallFAT + "; truncate -s 32K volume":                            errDamaged,
	} {
		if _, err := read(made(t, script)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", script, err, want)
		}
	}
}

type failingDevice struct{}

func (failingDevice) ReadAt([]byte, int64) (int, error) { return 0, syscall.EIO }

func TestFailedReadIsNotTakenForOtherContent(t *testing.T) {
	if _, err := Open(failingDevice{}); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
}

func TestOtherProgramsReadOurImage(t *testing.T) {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, "volume"), Image("cp1", sample), 0o644))
	for script, want := range map[string]string{
		"isoinfo -J -i volume -x /user-data":            string(sample),
		"isoinfo -i volume -x '/USER_DATA.;1'":          string(sample),
		"isoinfo -J -i volume -x /meta-data":            "\nlocal-hostname: \"cp1\"\n",
		"isovfy -i volume":                              "No errors found\n",
		"blkid -p -o value -s TYPE volume":              "iso9660\n",
		`echo "[$(blkid -p -o value -s LABEL volume)]"`: "[cidata]\n",
	} {
		if got := string(shell(t, dir, script)); !strings.HasSuffix(got, want) {
			t.Errorf("%s printed %.200q, want %.200q", script, got, want)
		}
	}
}

func TestImageHoldsItsUserData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 4).Draw(t, "sectors")*isoSector + rapid.IntRange(-2, 2).Draw(t, "bytes")
		data := sample[:size]
		stored := data
		if rapid.Bool().Draw(t, "gzip") {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			must(w.Write(data))
			must(0, w.Close())
			stored = packed.Bytes()
		}
		image := Image("cp1", stored)
		if got, err := read(bytes.NewReader(image)); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("got %d of %d bytes: %v", len(got), len(data), err)
		}
		if len(image)%isoSector != 0 || !bytes.Equal(image, Image("cp1", stored)) {
			t.Fatalf("the image of %d bytes is not whole sectors, or differs the second time", len(image))
		}
	})
}

func TestDamageEndsInAnAnswer(t *testing.T) {
	for name, image := range map[string][]byte{
		"ours":       Image("cp1", sample),
		"Rock Ridge": must(io.ReadAll(made(t, proxmoxISO))),
		"FAT":        must(io.ReadAll(made(t, "mkfs.vfat -C -n CONFIG-2 volume 128"+copyDrive))),
	} {
		// Damage to empty space or to the file's own bytes would show nothing.
		var structure []int
		for at, b := range image[:bytes.Index(image, sample[:100])] {
			if b != ' ' && slices.Max(image[max(0, at-3):at+1]) != 0 {
				structure = append(structure, at)
			}
		}
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			damaged := bytes.Clone(image)
			for _, at := range rapid.SliceOfN(rapid.SampledFrom(structure), 1, 40).Draw(t, "places") {
				damaged[at] = rapid.Byte().Draw(t, "byte")
				data, err := read(bytes.NewReader(damaged))
				if (err == nil) == (len(data) == 0) || len(data) > maxUserData {
					t.Fatalf("got %d bytes and %v", len(data), err)
				}
			}
		}))
	}
}
