package apply

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	hidden      = "(hidden)"
	secretWords = `password|passwd|passphrase|secret|token|credential|(?:private|api|access)[-_]?key`
)

// Settings are not meant to hold secrets. But people put them in flags, files and
// pods, and a diff ends up in the logs of CI jobs.
var (
	secretField = regexp.MustCompile(`(?i)(?:` + secretWords + `)[^.]*$|\.(?:auth|authorization|key)$|\.env\[\d+\]\.value$|Headers\[\d+\]\.value$`)
	publicField = regexp.MustCompile(`(?i)^(?:trust|labels|taints|sysctls)\.|(?:file|path|dir|name)$`)
	wholeFile   = regexp.MustCompile(`^\w+\.files\.`)
	// secretWord finds NAME=VALUE in a string, and "--name","VALUE" in a list.
	secretWord = regexp.MustCompile(`(?i)((?:` + secretWords + `)[\w-]*(?:[=:] ?|",")|--[\w-]*(?:` + secretWords + `)[\w-]* |bearer )(?:\\.|[^"\\])+`)
	urlUser    = regexp.MustCompile(`(://[^/:@\s"]*:)[^/\s"]+@`)
)

// show puts a value in a diff.
func show(path string, value json.RawMessage) string {
	var text string
	isText := json.Unmarshal(value, &text) == nil
	switch {
	case len(value) == 0:
		return "(none)"
	case strings.Contains(string(value), "-----BEGIN"):
		sum := sha256.Sum256(value)
		return fmt.Sprintf("(%d in PEM, %x)", strings.Count(string(value), "-----BEGIN"), sum[:4])
	case wholeFile.MatchString(path), isText && strings.Contains(strings.TrimSpace(text), "\n"):
		return fmt.Sprintf("(a text of %d bytes, hidden)", len(text))
	case string(value) == "true", string(value) == "false":
		return string(value)
	case secretField.MatchString(path) && !publicField.MatchString(path):
		return hidden
	case path == "servers":
		return showServers(value)
	}
	return secretWord.ReplaceAllString(urlUser.ReplaceAllString(string(value), "${1}"+hidden+"@"), "${1}"+hidden)
}

func showServers(value json.RawMessage) string {
	var servers []document.Server
	_ = json.Unmarshal(value, &servers) // It was encoded from this type.
	words := make([]string, len(servers))
	for i, server := range servers {
		words[i] = fmt.Sprintf("%s (%s)", server.Name, strings.TrimSpace(server.Address+" "+server.Roles.String()))
	}
	return "[" + strings.Join(words, ", ") + "]"
}
