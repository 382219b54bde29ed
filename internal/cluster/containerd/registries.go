package containerd

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// loginsFile is apart from the service's files, which people may read.
const loginsFile = layout.RunDir + "/registries.toml"

// useRegistries has containerd start from file, which holds the passwords and imports the usual config.
//
// The kubelet could hold them instead, but containerd would then offer a registry's password to its mirrors.
func useRegistries(s resources.Spec, cfg *document.Config, file string) (resources.Spec, error) {
	r := cfg.Registries()
	if len(r.Hosts) == 0 {
		return s, os.RemoveAll(file)
	}
	// Each version has a folder of its own: an empty one, left by a host that is gone, would hide "_default".
	files := hostFiles(r)
	dir := fmt.Sprintf("hosts-%.8x", sha256.Sum256(fmt.Append(nil, files)))
	s.Files = maps.Clone(s.Files)
	for name, text := range files {
		s.Files[path.Join(dir, name)] = text
	}
	text, err := logins(r, resources.ServiceFile(resources.Containerd, configFile), resources.ServiceFile(resources.Containerd, dir))
	if err != nil {
		return s, err
	}
	s.Args = []string{"--config=" + file}
	return outside.WriteSecret(s, cfg, file, text)
}

// hostFiles returns the content of containerd's folder of hosts.
func hostFiles(r document.Registries) map[string]string {
	hosts, files := slices.Collect(maps.Keys(r.Hosts)), map[string]string{}
	for _, mirror := range r.Hosts[config.AnyRegistry].Mirrors {
		hosts = append(hosts, config.ParseMirror(mirror).Host)
	}
	for _, host := range hosts {
		dir, endpoints := strings.Replace(host, config.AnyRegistry, "_default", 1), r.Endpoints(host)
		// The top of the file is the last endpoint, which is the host itself if it names none.
		top, tables := "# The registry itself comes last.\n", ""
		for i, e := range endpoints {
			url, settings := e.Scheme()+"://"+path.Join(e.Host, "v2", e.Prefix), "override_path = true\n"
			if e.CA != "" {
				name := fmt.Sprint(i, ".pem")
				files[path.Join(dir, name)], settings = e.CA, settings+fmt.Sprintf("ca = %q\n", name)
			}
			if i < len(endpoints)-1 {
				tables += fmt.Sprintf("\n[host.%q]\n%s", url, settings)
			} else if e.Host != config.AnyRegistry {
				top = fmt.Sprintf("server = %q\n%s", url, settings)
			}
		}
		files[path.Join(dir, "hosts.toml")] = top + tables
	}
	return files
}

func logins(r document.Registries, usual, hostsDir string) (string, error) {
	type login struct {
		Username string `toml:"username"`
		Password string `toml:"password"`
	}
	const table = `plugins."io.containerd.cri.v1.images".registry`
	text := fmt.Sprintf("version = 4\nimports = [%q]\n\n[%s]\nconfig_path = %q\n", usual, table, hostsDir)
	for _, host := range slices.Sorted(maps.Keys(r.Hosts)) {
		if e := r.Direct(host); e.Username != "" {
			// TOML has fewer escapes than Go.
			fields, err := toml.Marshal(login{e.Username, e.Password})
			if err != nil {
				return "", err
			}
			text += fmt.Sprintf("\n[%s.configs.%q.auth]\n%s", table, e.Host, fields)
		}
	}
	return text, nil
}
