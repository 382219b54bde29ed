package config

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// rememberedReleases is more than there are slots, since a failed trial counts too.
const rememberedReleases = 4

// accepted are the last settings that a release ran with.
type accepted struct {
	Release  string            `json:"release"`
	Settings document.Envelope `json:"settings"`
}

// acceptedFile lists the newest first.
func acceptedFile(dir string) statefile.File[[]accepted] {
	return statefile.File[[]accepted]{Path: filepath.Join(dir, "accepted.json"), Version: 1}
}

// remember keeps settings for when this release comes back to newer ones. The
// node can do without, so a failure is only logged.
func remember(dir string, settings document.Envelope) {
	list, _ := acceptedFile(dir).Load() // A list that cannot be read is replaced.
	ours := func(a accepted) bool { return a.Release == version.Version }
	if len(list) > 0 && ours(list[0]) && bytes.Equal(list[0].Settings, settings) {
		return
	}
	list = slices.Insert(slices.DeleteFunc(list, ours), 0, accepted{version.Version, settings})
	if err := acceptedFile(dir).Save(list[:min(len(list), rememberedReleases)]); err != nil {
		slog.Warn("cannot keep the settings for a rollback", "error", err)
	}
}

// openOlder makes a config of a bundle that Open refused as too new, with its
// trust and secrets and the newest settings that this release can read. notice
// says so. The config is nil if the trouble is not with the settings.
func openOlder(dir string, bundle document.Bundle, refused error) (cfg *document.Config, notice string) {
	if !errors.Is(refused, document.ErrVersion) {
		return nil, ""
	}
	const advice = "Upgrade the node again, or change its settings to ones that this version can read."
	list, _ := acceptedFile(dir).Load() // With no list there is still the last resort.
	for _, a := range list {
		older := bundle
		older.Settings = a.Settings
		if cfg, err := document.Open(older); err == nil {
			return cfg, fmt.Sprintf("The node runs older settings, of generation %d, with today's trust, as %v. %s", cfg.Settings.Generation, cause(refused), advice)
		}
	}
	// None is left, or today's trust has dropped their signer. Going blank would put
	// the node out of its cluster, and back under its claim code. Open refuses unknown
	// fields last, so where all three documents can be read it has verified them.
	trust, trustErr := document.Peek[document.Trust](bundle.Trust)
	secrets, secretsErr := document.Peek[document.Secrets](bundle.Secrets)
	settings, settingsErr := trust.OpenSettings(bundle.Settings)
	if errors.Join(trustErr, secretsErr, settingsErr) != nil || settings.Node != secrets.Node {
		return nil, ""
	}
	return &document.Config{Trust: trust, Secrets: secrets, Settings: settings, Bundle: bundle},
		fmt.Sprintf("The node ignores the settings that it does not know, as %v, and it has no older ones that today's trust allows. %s", cause(refused), advice)
}

// cause leaves out a refusal's advice, which is for whoever sends a config.
func cause(refused error) string {
	words, _, _ := strings.Cut(refused.Error(), "; ")
	return words
}

// toStore returns the bundle that stands for next on the disk. While the node runs
// older settings, a change of only its trust or secrets keeps the newer ones, for
// the release that can read them.
func (s *Store) toStore(next *document.Config) (bundle document.Bundle, stillOlder bool) {
	if s.newer == nil || next.Settings.Generation != s.current.Settings.Generation {
		return next.Bundle, false
	}
	bundle = next.Bundle
	bundle.Settings = s.newer
	if _, err := document.Open(bundle); !errors.Is(err, document.ErrVersion) {
		return next.Bundle, false
	}
	return bundle, true
}

// Notices says, in sentences, where the node does not run the config that it was given.
func (s *Store) Notices() []string {
	if notice := s.notice.Load(); notice != nil {
		return []string{*notice}
	}
	return nil
}
