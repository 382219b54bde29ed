package service

import (
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
)

// servicesDir holds a record for each service, and a folder for its files.
const servicesDir = layout.RunDir + "/services"

func recordPath(dir, name string) string { return filepath.Join(dir, name+".json") }
