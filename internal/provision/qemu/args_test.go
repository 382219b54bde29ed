package qemu

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/provision"
)

func TestEmulatedMachine(t *testing.T) {
	p := &provider{dir: provision.Dir(t.TempDir()), accel: TCG, memoryMiB: 2048, nics: 2, firmware: firmware{code: "/a,b.fd"}}
	if err := p.dir.Blank(provision.QEMU, "cp1", provision.Seed{ClaimCode: "SECRET"}); err != nil {
		t.Fatal(err)
	}
	args, err := p.args(provision.Machine{Name: "cp1", ID: 1})
	if err != nil {
		t.Fatal(err)
	}
	line := strings.Join(args, " ")
	for _, want := range []string{"-accel tcg ", "-smp 1 ", "-nodefaults", "id=net2,fd=5 ", "mac=02:6b:00:00:01:01,addr=0x10", "/a,,b.fd", "name=opt/keelson/claim-code,file=seed/claim-code"} {
		if !strings.Contains(line, want) {
			t.Errorf("no %q in: %s", want, line)
		}
	}
	if strings.Contains(line, "SECRET") || strings.Contains(line, "bundle") {
		t.Errorf("the seed is wrong in: %s", line)
	}
}

func TestImageFormat(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	if _, err := imageFormat(path); err == nil || !strings.Contains(err.Error(), "make build") {
		t.Errorf("a missing image gives %v", err)
	}
	for content, want := range map[string]string{
		"QFI\xfb": "qcow2", strings.Repeat("\x00", 512) + "EFI PART": "raw", "": "", strings.Repeat("x", 4096): "",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := imageFormat(path); got != want || (err != nil) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
