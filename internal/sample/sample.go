// Package sample checks, for tests, that a stored sample of a format still opens whole.
//
// A sample lies in its package's testdata, in a folder named for the format's version, and
// has its fields set, if only to made-up values. It stands for what people have on their disks: never change one.
package sample

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/statefile"
)

// Read returns the sample of version 1 with that name.
func Read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	check(t, err)
	return data
}

// Decodes checks a sample of plain JSON against the type that reads it, and returns the value.
func Decodes[T any](t *testing.T, name string) (value T) {
	t.Helper()
	data := Read(t, name)
	check(t, json.Unmarshal(data, &value))
	checkWhole(t, data, value)
	return value
}

// Loads checks the sample that has the file's name.
func Loads[T any](t *testing.T, file statefile.File[T]) {
	t.Helper()
	name := filepath.Base(file.Path)
	file.Path = filepath.Join("testdata", "v1", name)
	value, err := file.Load()
	check(t, err)
	var stored struct{ Value json.RawMessage }
	check(t, json.Unmarshal(Read(t, name), &stored))
	checkWhole(t, stored.Value, value)
}

// checkWhole allows for fields that the type has gained since.
func checkWhole[T any](t *testing.T, stored []byte, value T) {
	t.Helper()
	again, err := json.Marshal(value)
	check(t, err)
	if !holds(again, stored) {
		t.Errorf("the sample has lost or changed a field.\nStored: %s\nOpened: %s", stored, again)
	}
}

func holds(whole, part json.RawMessage) bool {
	var wholeFields, partFields map[string]json.RawMessage
	if json.Unmarshal(whole, &wholeFields) == nil && json.Unmarshal(part, &partFields) == nil {
		for name, field := range partFields {
			if kept, ok := wholeFields[name]; !ok || !holds(kept, field) {
				return false
			}
		}
		return true
	}
	var wholeItems, partItems []json.RawMessage
	if json.Unmarshal(whole, &wholeItems) == nil && json.Unmarshal(part, &partItems) == nil {
		return slices.EqualFunc(wholeItems, partItems, holds)
	}
	return bytes.Equal(whole, part)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
