package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// ErrReformatting is no refusal: the node comes back blank, and then takes that config.
var ErrReformatting = errors.New("it reboots to format its disk as the config asks")

// Encryption makes the disk fit a config, before any of that is stored.
type Encryption struct {
	Graph    *graph.Graph
	Platform platform.Platform
	// Reboot returns once the node has begun to.
	Reboot func() error
}

// situation is what decides whether a config can be stored.
type situation struct {
	// want and have are the lock's codes. They are zero for a plain disk.
	want, have identity.ClaimCode
	// empty means that the node has had no config since its last wipe.
	empty, hasTPM bool
}

func (s situation) decide() (reformat bool, err error) {
	switch {
	case s.want == s.have:
		return false, nil
	case !s.empty:
		return false, errors.New("encryption can change only on a blank node; first run: osctl reset")
	case s.want != identity.ClaimCode{} && !s.hasTPM:
		return false, fmt.Errorf("encryption is tpm, and %w; turn it on in the firmware's setup, or remove the setting", errNoTPM)
	}
	return true, nil
}

// Prepare returns nil if next can be stored now. empty is as in situation.
func (e Encryption) Prepare(next *document.Config, empty, dryRun bool) error {
	s := situation{empty: empty, hasTPM: e.Platform.Hardware && exists(tpmDevice)}
	if wantsLock(next.Settings.Spec) {
		s.want = identity.LockCode(next.Secrets.DiskKey)
	}
	if state, _ := resources.Volume.GetID(e.Graph, layout.PartitionState); state.Encrypted {
		key, err := os.ReadFile(keyFile)
		if err != nil {
			return err
		}
		s.have = identity.LockCode(string(key))
	}
	reformat, err := s.decide()
	if !reformat || dryRun {
		return err
	}
	if exists(layout.PowerFile) {
		return ErrReformatting
	}
	if err := e.leaveLock(next); err != nil {
		return err
	}
	if err := atomicfile.Write(layout.ResetFile, []byte(e.Platform.BootID), 0o600); err != nil {
		return err
	}
	if err := e.Reboot(); err != nil {
		return err
	}
	return ErrReformatting
}

// leaveLock writes what the wipe goes by.
func (e Encryption) leaveLock(next *document.Config) (err error) {
	if _, err := resources.Volume.NeedID(e.Graph, layout.PartitionMeta); err != nil {
		return err
	}
	if !wantsLock(next.Settings.Spec) {
		return os.RemoveAll(lockFile.Path)
	}
	l := &lock{LockStatus: resources.LockStatus{Code: identity.LockCode(next.Secrets.DiskKey), Links: e.Platform.Stamp().Links}}
	var published bool
	// A seeded bundle comes before the code is shown to anyone.
	if l.Claim, published = resources.ClaimCode.Get(e.Graph); !published {
		l.Claim = identity.NewClaimCode()
	}
	if l.Sealed, err = seal(next.Secrets.DiskKey); err != nil {
		return fmt.Errorf("the disk's key cannot be sealed: %w", err)
	}
	return lockFile.Save(l)
}

// Seed is Platform.Seed, and has a node that has just formatted its disk keep its claim code.
func (e Encryption) Seed(name string) ([]byte, error) {
	seed, err := e.Platform.Seed(name)
	if name != layout.SeedClaimCode || len(seed) > 0 || err != nil {
		return seed, err
	}
	// A lock that cannot be read costs only a new code.
	if l, _ := lockFile.Load(); l.fresh() {
		return l.Claim.MarshalText()
	}
	return nil, nil
}

// Boot is how the machine has started.
type Boot struct {
	SecureBoot bool `json:"secureBoot"`
	// Lockdown is the kernel's mode: none, integrity or confidentiality.
	Lockdown string `json:"lockdown"`
	TPM      bool   `json:"tpm"`
}

var boots = graph.Kind[Boot]{Name: "boots"}

// lockController keeps the node's links where it can read them while it is locked.
func lockController() graph.Controller {
	return graph.Controller{
		Name:    "lock",
		Inputs:  graph.Kinds{resources.Config, resources.Volume},
		Outputs: graph.Kinds{boots},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			modes, _ := os.ReadFile("/sys/kernel/security/lockdown") // Without it, no mode shows.
			_, mode, _ := strings.Cut(string(modes), "[")
			mode, _, _ = strings.Cut(mode, "]")
			boots.Set(tx, Boot{SecureBoot: efivars.Machine.SecureBoot(), Lockdown: mode, TPM: exists(tpmDevice)})

			cfg, configured := resources.Config.Get(tx)
			if _, mounted := resources.Volume.GetID(tx, layout.PartitionMeta); !configured || !mounted {
				return nil
			}
			// Links on trial must not outlast a power cut.
			links := cfg.Kept().Spec.Links
			l, err := lockFile.Load()
			if l == nil || !l.fresh() && reflect.DeepEqual(l.Links, links) {
				return err
			}
			l.Claim, l.Links = identity.ClaimCode{}, links
			return lockFile.Save(l)
		},
	}
}
