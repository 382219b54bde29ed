// Package statefile keeps a small JSON value on disk, with a format version.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/internal/atomicfile"
)

// File is a path, and the newest format that this release knows for it.
type File[T any] struct {
	Path    string
	Version int
}

type stored[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// Load returns the zero value if there is no file.
func (f File[T]) Load() (T, error) {
	var content, zero stored[T]
	data, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return zero.Value, nil
	} else if err != nil {
		return zero.Value, err
	}
	err = json.Unmarshal(data, &content)
	switch {
	case content.Version > f.Version:
		return zero.Value, fmt.Errorf("%s has format %d, and this release reads up to %d", f.Path, content.Version, f.Version)
	case err != nil || content.Version < 1:
		return zero.Value, fmt.Errorf("%s is damaged", f.Path)
	}
	return content.Value, nil
}

// Save returns once value is on disk. Only its owner can read the file.
func (f File[T]) Save(value T) error {
	data, err := json.Marshal(stored[T]{Version: f.Version, Value: value})
	if err != nil {
		return err
	}
	return atomicfile.Write(f.Path, data, 0o600)
}
