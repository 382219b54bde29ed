package qemu

import (
	"io/fs"
	"strings"
	"testing"
)

func TestChooseAccel(t *testing.T) {
	const (
		intel = "processor\t: 0\nflags\t\t: fpu vmx sse\nvmx flags\t: ept\n"
		amd   = "flags\t\t: fpu svm\n"
		guest = "model name\t: vmx svm\nflags\t\t: fpu svm_lock hypervisor\nvmx flags\t: ept\n"
	)
	for name, c := range map[string]struct {
		platform, cpuinfo, want string
		kvmErr                  error
		accel, words            string
		opens                   bool
	}{
		"Intel":              {platform: "linux/amd64", cpuinfo: intel, want: Auto, accel: KVM, opens: true},
		"AMD":                {platform: "linux/amd64", cpuinfo: amd, want: KVM, accel: KVM, opens: true},
		"no flag":            {platform: "linux/amd64", cpuinfo: guest, want: Auto, accel: TCG, words: "neither vmx nor svm"},
		"no flag, insisted":  {platform: "linux/amd64", cpuinfo: guest, want: KVM, words: "--accel tcg"},
		"no permission":      {platform: "linux/amd64", cpuinfo: amd, want: Auto, kvmErr: fs.ErrPermission, accel: TCG, words: "kvm group", opens: true},
		"emulation, asked":   {platform: "linux/amd64", cpuinfo: intel, want: TCG, accel: TCG},
		"HVF on Linux":       {platform: "linux/amd64", cpuinfo: intel, want: HVF, words: "only macOS"},
		"Intel Mac":          {platform: "darwin/amd64", want: Auto, accel: HVF},
		"Apple silicon":      {platform: "darwin/arm64", want: Auto, accel: TCG, words: "this host is arm64"},
		"an unknown request": {platform: "linux/amd64", want: "xen", words: "unknown accelerator"},
	} {
		t.Run(name, func(t *testing.T) {
			opened := false
			h := host{
				cpuinfo: func() ([]byte, error) { return []byte(c.cpuinfo), nil },
				openKVM: func() error {
					opened = true
					return c.kvmErr
				},
			}
			h.os, h.arch, _ = strings.Cut(c.platform, "/")
			accel, said, err := h.choose(c.want)
			if err != nil {
				said = err.Error()
			}
			if accel != c.accel || (err != nil) != (c.accel == "") || !strings.Contains(said, c.words) || (said == "") != (c.words == "") {
				t.Errorf("chose %q and said %q; want %q and %q", accel, said, c.accel, c.words)
			}
			if opened != c.opens {
				t.Errorf("opened the KVM device: %v", opened)
			}
		})
	}
}
