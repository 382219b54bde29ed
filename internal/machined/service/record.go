package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	// servicesDir holds a record for each service, and a folder for its files.
	servicesDir   = layout.RunDir + "/services"
	recordVersion = 1
)

// record is what one machined leaves for the next. It exists from just before a
// service's first start until it is off and gone.
type record struct {
	Version int            `json:"version"`
	Spec    resources.Spec `json:"spec"`
	// PID is zero from just before a start until just after it.
	PID int `json:"pid"`
	// Ticks is the process's start time, which tells it from a later one with its PID.
	Ticks    uint64    `json:"ticks"`
	Started  time.Time `json:"started"`
	Restarts int       `json:"restarts"`
	LastExit string    `json:"lastExit"`
	// Proven means that some process of Spec was healthy.
	Proven bool `json:"proven"`
	// Off keeps the next machined from reviving a service that is on its way out.
	Off bool `json:"off"`
}

func recordPath(dir, name string) string { return filepath.Join(dir, name+".json") }

func readRecord(path string) (record, error) {
	var r record
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.Version != recordVersion {
		err = fmt.Errorf("version %d, where %d is known", r.Version, recordVersion)
	}
	return r, err
}

func (r record) write(path string) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// sameSpec compares specs as they are stored, where an empty list equals none.
func sameSpec(a, b resources.Spec) bool {
	a.Needs, b.Needs = "", ""
	left, errLeft := json.Marshal(a)
	right, errRight := json.Marshal(b)
	return errLeft == nil && errRight == nil && bytes.Equal(left, right)
}
