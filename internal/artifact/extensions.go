package artifact

import (
	"regexp"
	"strings"
)

var extensionsFormat = regexp.MustCompile(`^([!-~]{1,255}@sha256:[0-9a-f]{64}( |$))*$`)

// Extension is an OCI image that was laid into a root.
type Extension struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// Extensions are NAME@DIGEST with spaces between: a string, so that statements can be compared.
type Extensions string

// JoinExtensions replaces whatever in a name is not printable ASCII.
func JoinExtensions(list []Extension) Extensions {
	const maxName = 255
	words := make([]string, len(list))
	for i, e := range list {
		name := strings.Map(func(r rune) rune {
			if r < '!' || r > '~' {
				return '_'
			}
			return r
		}, e.Name)
		words[i] = name[:min(len(name), maxName)] + "@" + e.Digest
	}
	return Extensions(strings.Join(words, " "))
}

// List undoes JoinExtensions.
func (e Extensions) List() (list []Extension) {
	for word := range strings.FieldsSeq(string(e)) {
		if at := strings.LastIndexByte(word, '@'); at >= 0 {
			list = append(list, Extension{Name: word[:at], Digest: word[at+1:]})
		}
	}
	return list
}
