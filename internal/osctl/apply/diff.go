package apply

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// differences lists the fields in which two documents differ, by their names in the cluster file.
func differences[T any](path string, was, want T) []string {
	return diffJSON(path, encode(was), encode(want))
}

func diffJSON(path string, was, want json.RawMessage) []string {
	if string(was) == string(want) {
		return nil
	}
	wasFields, ok1 := fields(was)
	wantFields, ok2 := fields(want)
	if !ok1 || !ok2 || len(wasFields)+len(wantFields) == 0 {
		return []string{fmt.Sprintf("%s: %s -> %s", strings.TrimPrefix(path, "spec."), show(path, was), show(path, want))}
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(wasFields)), maps.Keys(wantFields))
	slices.Sort(keys)
	var lines []string
	for _, key := range slices.Compact(keys) {
		lines = append(lines, diffJSON(strings.TrimPrefix(path+"."+key, "."), wasFields[key], wantFields[key])...)
	}
	return lines
}

// fields takes an object apart. One that is absent has no fields.
func fields(value json.RawMessage) (map[string]json.RawMessage, bool) {
	var object map[string]json.RawMessage
	ok := len(value) == 0 || json.Unmarshal(value, &object) == nil
	return object, ok
}

func show(path string, value json.RawMessage) string {
	if strings.HasPrefix(string(value), `"-----BEGIN CERTIFICATE`) {
		sum := sha256.Sum256(value)
		return fmt.Sprintf("(%d in PEM, %x)", strings.Count(string(value), "-----BEGIN"), sum[:4])
	}
	var servers []document.Server
	if path == "servers" && json.Unmarshal(value, &servers) == nil {
		words := make([]string, len(servers))
		for i, server := range servers {
			words[i] = fmt.Sprintf("%s (%s)", server.Name, strings.TrimSpace(server.Address+" "+server.Roles.String()))
		}
		return "[" + strings.Join(words, ", ") + "]"
	}
	return cmp.Or(string(value), "(none)")
}
