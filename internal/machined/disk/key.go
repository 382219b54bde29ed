package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/internal/tpm"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	tpmDevice = "/dev/tpmrm0"
	// keyFile holds the key for this boot, as the TPM gives it up only once.
	keyFile = layout.RunDir + "/disk-key"
	// spentFile exists once the TPM was asked, and says why it gave no key.
	spentFile = layout.RunDir + "/tpm-spent"
)

var errNoTPM = errors.New("the machine has no TPM 2.0")

// lock is all that an encrypted node has in the clear. A plain one has none.
type lock struct {
	Sealed tpm.Sealed `json:"sealed"`
	resources.LockStatus
	// Claim is set until the node has its config. It carries the claim code over
	// the wipe that encrypts the disk.
	Claim identity.ClaimCode `json:"claim,omitzero"`
}

var lockFile = statefile.File[*lock]{Path: filepath.Join(layout.MetaDir, "lock.json"), Version: 1}

func (l *lock) fresh() bool { return l != nil && l.Claim != identity.ClaimCode{} }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func withTPM(use func(transport.TPM, tpm.Approval) error) error {
	device, err := linuxtpm.Open(tpmDevice)
	if errors.Is(err, fs.ErrNotExist) {
		return errNoTPM
	} else if err != nil {
		return err
	}
	// What is missing shows when it is needed.
	key, _ := os.ReadFile(filepath.Join(layout.StubDir, layout.StubPCRKey))
	signature, _ := os.ReadFile(filepath.Join(layout.StubDir, layout.StubPCRSignature))
	return errors.Join(use(device, tpm.Approval{PublicKey: key, Signature: signature}), device.Close())
}

func seal(key string) (sealed tpm.Sealed, err error) {
	err = withTPM(func(t transport.TPM, a tpm.Approval) (err error) {
		sealed, err = tpm.Seal(t, a, []byte(key))
		return err
	})
	return sealed, err
}

// askTPM comes before anything is read that could start a pod, on a plain node too.
func askTPM() error {
	if exists(spentFile) {
		return nil
	}
	var reason string
	if err := unseal(); err != nil {
		reason = err.Error()
		slog.Warn("the TPM gives no key", "error", err)
	}
	// A TPM that cannot be spent cannot unseal either, or has nothing of ours.
	if err := withTPM(func(t transport.TPM, _ tpm.Approval) error { return tpm.Spend(t) }); err != nil && !errors.Is(err, errNoTPM) {
		slog.Warn("the TPM does not work", "error", err)
	}
	return atomicfile.Write(spentFile, []byte(reason), 0o600)
}

func unseal() error {
	l, err := lockFile.Load()
	if l == nil {
		return err
	}
	return withTPM(func(t transport.TPM, a tpm.Approval) error {
		key, err := tpm.Unseal(t, a, l.Sealed)
		if err != nil {
			return err
		}
		return atomicfile.Write(keyFile, key, 0o600)
	})
}

// lockedError is the wait of a volume that has no key.
type lockedError struct{ error }

func (e lockedError) Unwrap() error { return e.error }

func needKey() error {
	if exists(keyFile) {
		return nil
	}
	if l, _ := lockFile.Load(); l == nil {
		return wait.For("the META partition's record of the encrypted disk, which is lost. Nothing was erased: open the disk from another system, with the key from osctl unlock --print")
	}
	reason, _ := os.ReadFile(spentFile) // It only adds detail.
	return lockedError{wait.For("osctl unlock: the disk is locked, as %s", reason)}
}

// Unlock takes the recovery key, and seals it anew, so that the next boot needs no help.
// The volumes open under the next machined. warning says why the next boot will need it again.
func Unlock(key string) (warning string, err error) {
	l, err := lockFile.Load()
	if err != nil {
		return "", err
	}
	if l == nil || identity.LockCode(key) != l.Code {
		return "", errors.New("that is not this node's recovery key; check its name, and which cluster file is in use")
	}
	sealed, err := seal(key)
	if err == nil {
		l.Sealed = sealed
		err = lockFile.Save(l)
	}
	if err != nil {
		warning = fmt.Sprintf("it will be locked again at its next boot, as the key could not be sealed: %v", err)
	}
	return warning, atomicfile.Write(keyFile, []byte(key), 0o600)
}

// wantsLock reports whether the settings ask for encryption.
func wantsLock(n config.Node) bool { return n.Encryption == config.EncryptionTPM }
