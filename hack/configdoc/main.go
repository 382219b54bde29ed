// Command configdoc writes what follows from the config types and their comments:
// the JSON Schema, the reference page, and the table of upstream's fields. Run it
// from the top of the checkout. Its test fails when one of the three is out of date.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const configDir = "pkg/machinery/config"

func main() {
	files, err := generate(".")
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(name, []byte(content), 0o644))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "configdoc:", err)
		os.Exit(1)
	}
}

// generate returns the files by their paths in the checkout.
func generate(checkout string) (map[string]string, error) {
	source, err := readSource(filepath.Join(checkout, configDir))
	if err != nil {
		return nil, err
	}
	objects, err := source.describe()
	if err != nil {
		return nil, err
	}
	upstream := upstreamTable()
	schema, err := writeSchema(objects, upstream)
	if err != nil {
		return nil, err
	}
	return map[string]string{
		"schema/cluster.json":             schema,
		"docs/configuration-reference.md": writeReference(objects),
		configDir + "/upstream.txt":       upstream.String(),
	}, nil
}
