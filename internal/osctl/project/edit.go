package project

import (
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// CheckRemoval returns the error that RemoveNode would, and changes nothing.
func (p *Project) CheckRemoval(name string) error {
	_, err := p.without(name)
	return err
}

// RemoveNode takes a node out of the cluster file, and keeps its comments.
// p.Cluster stays as it was read.
func (p *Project) RemoveNode(name string) error {
	text, err := p.without(name)
	if err != nil {
		return err
	}
	return p.save(text)
}

func (p *Project) save(text []byte) error { return Replace(p.File, text) }

// Replace gives one of a cluster's files new content, and keeps its mode.
func Replace(file string, text []byte) error {
	// Replacing a link would leave the file that it points to as it was.
	path, err := filepath.EvalSymlinks(file)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, info.Mode().Perm())
}

// without reads the file anew, since it may have been edited during a long drain.
func (p *Project) without(name string) ([]byte, error) {
	text, err := os.ReadFile(p.File)
	if err != nil {
		return nil, err
	}
	if text, err = config.RemoveNode(text, name); err != nil {
		return nil, err
	}
	_, err = config.Parse(p.File, text)
	return text, err
}
