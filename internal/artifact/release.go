package artifact

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
)

// Format is the version of Statement and of ReleaseFile. Readers ignore fields
// that they do not know, so it changes only when that would be unsafe.
const Format = 1

// ReleaseFile is where a root says what it is.
const ReleaseFile = "/usr/share/keelson/release.json"

// A version goes into file names, and unquoted into os-release.
var versionFormat = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9a-z.-]+)?$`)

// Release describes one build.
type Release struct {
	// Version is Keelson's, such as v1.2.3.
	Version string `json:"version"`
	// Architecture is named as Go names it.
	Architecture string `json:"architecture"`
	// RootHash is the top of the root's dm-verity tree, in hex. It tells apart
	// two builds of one version.
	RootHash string `json:"rootHash,omitempty"`
	// Kubernetes and Etcd are upstream's versions, such as v1.37.2.
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
}

// CheckVersion refuses what cannot be the version of a release.
func CheckVersion(version string) error {
	const maxLength = 64
	if len(version) > maxLength || !versionFormat.MatchString(version) {
		return fmt.Errorf("version %.80q is not of the form v1.2.3 or v1.2.3-rc.1, in at most %d characters", version, maxLength)
	}
	return nil
}

// Installed is the content of ReleaseFile. RootHash is empty, since a root
// cannot hold its own hash.
type Installed struct {
	Release
	// Keys are the builder's public keys. A node takes images that they signed.
	Keys       []string   `json:"keys"`
	Extensions Extensions `json:"extensions,omitempty"`
}

type installedFile struct {
	Format int `json:"format"`
	Installed
}

// Marshal returns what ReadInstalled reads.
func (i Installed) Marshal() ([]byte, error) {
	data, err := json.MarshalIndent(installedFile{Format, i}, "", "  ")
	return append(data, '\n'), err
}

// ReadInstalled reads a ReleaseFile.
func ReadInstalled(path string) (Installed, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Installed{}, fmt.Errorf("read the installed release: %w", err)
	}
	var file installedFile
	if json.Unmarshal(data, &file) != nil || file.Format != Format || CheckVersion(file.Version) != nil {
		return Installed{}, fmt.Errorf("%s does not describe a release in format %d; build the image again", path, Format)
	}
	return file.Installed, nil
}
