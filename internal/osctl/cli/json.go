package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// PrintJSON writes v as indented JSON.
func PrintJSON(w io.Writer, v any) error { return printJSON(w, v, "  ") }

// PrintJSONLine writes v as one line of JSON.
func PrintJSONLine(w io.Writer, v any) error { return printJSON(w, v, "") }

// printJSON also escapes what JSON allows in a string but a terminal would obey, such as the one-character CSI.
func printJSON(w io.Writer, v any, indent string) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	// Ranging replaces bytes that are not UTF-8, which a json.RawMessage may hold.
	for _, r := range encoded.String() {
		if r != '\n' && steers(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}
