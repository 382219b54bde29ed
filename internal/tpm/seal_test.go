package tpm

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/google/go-tpm/tpm2/transport"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is one boot, with swtpm.
type machine struct {
	transport.TPM
	approval Approval
}

func boot(t *testing.T, state string, builder *rsa.PrivateKey, kernel, secureBoot string) machine {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "host"), os.NewFile(uintptr(fds[1]), "tpm")
	cmd := exec.CommandContext(t.Context(), "swtpm", "chardev", "--tpm2", "--fd", "3", "--tpmstate", "dir="+state, "--flags", "not-need-init,startup-clear")
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirs}, os.Stderr
	must(t, cmd.Start())
	conn, err := net.FileConn(ours)
	must(t, errors.Join(err, ours.Close(), theirs.Close()))
	t.Cleanup(func() { _, _ = conn.Close(), cmd.Wait() })

	sections := []Section{{".osrel", []byte("os")}, {".linux", []byte(kernel)}}
	added, err := Approve(builder, sections)
	must(t, err)
	m := machine{transport.FromReadWriter(conn), Approval{PublicKey: added[0].Data, Signature: added[1].Data}}
	must(t, extend(m, secureBootPCR, hash([]byte(secureBoot))))
	for _, digest := range measurements(append(sections, added...)) {
		must(t, extend(m, imagePCR, digest))
	}
	return m
}

// measuring is a TPM in which something else changes a PCR before the nth command.
type measuring struct {
	transport.TPM
	n int
}

func (m *measuring) Send(command []byte) ([]byte, error) {
	const modulesPCR = 10
	if m.n--; m.n == 0 {
		if err := extend(m.TPM, modulesPCR, hash(command)); err != nil {
			return nil, err
		}
	}
	return m.TPM.Send(command)
}

func TestWhatOpensASealedSecret(t *testing.T) {
	builder, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	stranger, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	state := t.TempDir()
	var sealed Sealed
	t.Run("sealing needs no unspent boot", func(t *testing.T) {
		m := boot(t, state, builder, "v1", "on")
		must(t, Spend(m))
		sealed, err = Seal(m, m.approval, []byte("secret"))
		must(t, err)
	})
	t.Run("while the kernel measures", func(t *testing.T) {
		m := boot(t, state, builder, "v1", "on")
		for n, reached := 1, true; reached; n++ {
			busy := &measuring{m, n}
			_, err := Unseal(busy, m.approval, sealed)
			must(t, err)
			reached = busy.n <= 0
		}
	})
	for _, tc := range []struct {
		name, state, kernel, secureBoot string
		builder                         *rsa.PrivateKey
		want                            error
	}{
		{"same image", state, "v1", "on", builder, nil},
		{"next image", state, "v2", "on", builder, nil},
		{"another builder", state, "v1", "on", stranger, ErrChanged},
		{"Secure Boot off", state, "v1", "off", builder, ErrChanged},
		{"another TPM", t.TempDir(), "v1", "on", builder, ErrOtherTPM},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := boot(t, tc.state, tc.builder, tc.kernel, tc.secureBoot)
			if secret, err := Unseal(m, m.approval, sealed); !errors.Is(err, tc.want) || (string(secret) == "secret") != (tc.want == nil) {
				t.Fatalf("got %q, %v; want %v", secret, err, tc.want)
			}
			must(t, Spend(m))
			if _, err := Unseal(m, m.approval, sealed); err == nil || tc.want == nil && !errors.Is(err, ErrMeasured) {
				t.Errorf("a spent boot gives %v", err)
			}
		})
	}
}
