package source

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/ignore"

	"github.com/keelson-os/keelson/internal/deploy/variable"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const chartFile = "Chart.yaml"

func (r *reader) chart(c config.Chart) (chart document.Chart, err error) {
	if c.Values, err = r.values(c); err != nil {
		return chart, err
	}
	if c.Path != "" {
		var archive []byte
		if path := r.locate(c.Path); isDir(path) {
			archive, err = packFolder(path)
		} else {
			archive, err = readArchive(path)
		}
		chart.Archive = document.Pack(archive)
	}
	c.Path, c.ValuesFiles = "", nil
	chart.Chart = c
	return chart, err
}

func (r *reader) values(c config.Chart) (json.RawMessage, error) {
	all := tree{}
	for _, name := range c.ValuesFiles {
		if err := mergeFile(all, r.locate(name)); err != nil {
			return nil, err
		}
	}
	own, _ := decodeTree(c.Values)
	if merge(all, own); len(all) == 0 {
		return nil, nil
	}
	data, _ := json.Marshal(all) // It was decoded from JSON.
	return data, variable.Check(data)
}

func mergeFile(all tree, path string) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	for _, p := range split(text) {
		values, line, err := p.values()
		if err != nil {
			return config.Faults{{File: path, Line: line, Column: 1, Message: err.Error()}}
		}
		for _, value := range values {
			t, ok := decodeTree(value)
			if !ok {
				return config.Faults{{File: path, Line: p.first, Column: 1, Message: `values must be a map of "key: value" lines`}}
			}
			merge(all, t)
		}
	}
	return nil
}

// merge keeps a null, with which Helm takes out one of the chart's own values.
func merge(under, over tree) {
	for key, value := range over {
		below, both := under[key].(tree)
		if above, ok := value.(tree); both && ok {
			merge(below, above)
		} else {
			under[key] = value
		}
	}
}

// packFolder leaves out times and owners, so that every checkout gives the same bytes.
func packFolder(dir string) ([]byte, error) {
	rules, err := ignore.ParseFile(filepath.Join(dir, ignore.HelmIgnore))
	if errors.Is(err, fs.ErrNotExist) {
		rules = ignore.Empty()
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, ignore.HelmIgnore), err)
	}
	rules.AddDefaults()
	names, err := walk(dir, func(name string, info fs.FileInfo) bool { return info.Name() == ".git" || rules.Ignore(name, info) })
	if err != nil {
		return nil, err
	}
	if !slices.Contains(names, chartFile) {
		return nil, fmt.Errorf("%s has no %s; name the chart's own folder, or put plain objects under manifests", dir, chartFile)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range names {
		data, err := readFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if archive.Len()+len(data) > document.MaxUnpacked {
			return nil, fmt.Errorf("%s holds more than %d MiB; list what the chart does not need in %s", dir, document.MaxUnpacked>>20, ignore.HelmIgnore)
		}
		if err := w.WriteHeader(&tar.Header{Name: "chart/" + name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		_, _ = w.Write(data) // The buffer grows.
	}
	err = w.Close()
	return archive.Bytes(), err
}

func readArchive(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = (document.Packed{Gzip: data}).Unpack(); err != nil {
		return nil, fmt.Errorf("%s is no chart, as %w; name a chart's folder, or a file from helm package", path, err)
	}
	for files := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := files.Next()
		if err != nil {
			return nil, fmt.Errorf("%s has no folder with a %s; make it with helm package", path, chartFile)
		}
		if _, name, _ := strings.Cut(header.Name, "/"); name == chartFile {
			return data, nil
		}
	}
}
