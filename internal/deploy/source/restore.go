package source

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Restore declares d in c, and returns the files that belong beside the cluster file. Read makes d of them again.
func Restore(d *document.Deploy, c *config.Cluster) (map[string][]byte, error) {
	files := map[string][]byte{}
	c.Manifests, c.Charts = map[string]config.Manifest{}, map[string]config.Chart{}
	for name, m := range d.Manifests {
		text, err := asYAML(m.Objects)
		if err != nil {
			return nil, fmt.Errorf("manifest %q cannot be read: %w", name, err)
		}
		m.Path = "manifests/" + filepath.Base(name) + ".yaml"
		files[m.Path], c.Manifests[name] = text, m.Manifest
	}
	for name, chart := range d.Charts {
		if chart.Archive.Gzip != nil {
			chart.Path = "charts/" + filepath.Base(name) + ".tgz"
			files[chart.Path] = chart.Archive.Gzip
		}
		if len(chart.Values) > 0 {
			chart.ValuesFiles = []string{"charts/" + filepath.Base(name) + ".values.yaml"}
			files[chart.ValuesFiles[0]], chart.Values = spell(chart.Values), nil
		}
		c.Charts[name] = chart.Chart
	}
	return files, nil
}

func asYAML(packed document.Packed) (text []byte, err error) {
	data, err := packed.Unpack()
	if err != nil {
		return nil, err
	}
	var objects []json.RawMessage
	if err := json.Unmarshal(data, &objects); err != nil {
		return nil, err
	}
	for _, o := range objects {
		text = append(append(text, "---\n"...), spell(o)...)
	}
	return text, nil
}

// spell leaves in JSON what would not come back from YAML as it is, such as 1.0.
func spell(value json.RawMessage) []byte {
	written, _ := yaml.JSONToYAML(value)
	if back, _ := yaml.YAMLToJSON(written); string(back) != string(value) {
		return fmt.Appendf(nil, "%s\n", value)
	}
	return written
}
