package cni

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
)

// serviceDir exists from a service's first start in this boot until its traces
// are removed. It is on disk because machined may restart in between.
func (h host) serviceDir(name string) string { return filepath.Join(h.runDir, name) }

func (h host) ran(name string) bool {
	_, err := os.Stat(h.serviceDir(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (h host) turnOn(tx *graph.Tx, name string, spec resources.Spec) error {
	if err := os.MkdirAll(h.serviceDir(name), 0o755); err != nil {
		return err
	}
	resources.ServiceSpec.SetID(tx, name, spec)
	return nil
}

// turnOff cleans up only once the process is gone, or it would put its rules back.
func (h host) turnOff(tx *graph.Tx, name string, cleanUp func() error) error {
	if err := service.Off(tx, name); err != nil || !h.ran(name) {
		return err
	}
	if err := cleanUp(); err != nil {
		return err
	}
	return os.RemoveAll(h.serviceDir(name))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
