package media

import (
	"fmt"
	"os"
	"path/filepath"
)

// The images that are installed with osctl.
const (
	DefaultISO  = "keelson-amd64.iso"
	DefaultDisk = "keelson-amd64.qcow2"
	DefaultRoot = "root"
)

// Find returns the absolute path of --image, or else of the installed image of that name.
func Find(flag, name string) (string, error) {
	if flag != "" {
		return filepath.Abs(flag)
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell where osctl is installed (%w); name the image with --image", err)
	}
	return filepath.Join(filepath.Dir(self), "../share/keelson", name), nil
}
