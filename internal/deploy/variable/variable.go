// Package variable is the ${keelson.NAME} that manifests and values may hold.
package variable

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// The variables beside secrets. Each is written ${keelson.NAME}.
const (
	APIServerHost = "apiserverHost"
	APIServerPort = "apiserverPort"
	PodCIDR       = "podCIDR"
	ServiceCIDR   = "serviceCIDR"
)

// SecretPrefix goes before the name of a secret.
const SecretPrefix = "secret."

var (
	pattern = regexp.MustCompile(`\$\{keelson\.([^}"]*)\}`)
	// SecretName matches the names that a secret may have.
	SecretName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,62}$`)
)

// Names lists the variables in a text, known or not.
func Names(text []byte) (names []string) {
	for _, match := range pattern.FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	return names
}

// Check refuses the first variable that no control plane would know.
func Check(text []byte) error {
	for _, name := range Names(text) {
		secret, isSecret := strings.CutPrefix(name, SecretPrefix)
		switch name {
		case APIServerHost, APIServerPort, PodCIDR, ServiceCIDR:
		default:
			if !isSecret || !SecretName.MatchString(secret) {
				return fmt.Errorf("${keelson.%.80s} is no variable; after \"keelson.\" write %s, %s, %s, %s or %sNAME",
					name, APIServerHost, APIServerPort, PodCIDR, ServiceCIDR, SecretPrefix)
			}
		}
	}
	return nil
}

// Expand fills in the variables of a JSON text. Each stands in a string, which no value can break out of.
// missing is the name of one that has no value, and was left as it is.
func Expand(text []byte, values map[string]string) (_ []byte, missing string) {
	text = pattern.ReplaceAllFunc(text, func(written []byte) []byte {
		name := Names(written)[0]
		value, known := values[name]
		if !known {
			missing = name
			return written
		}
		quoted, _ := json.Marshal(value) // Any string encodes.
		return quoted[1 : len(quoted)-1]
	})
	return text, missing
}
