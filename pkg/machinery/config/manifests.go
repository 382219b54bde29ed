package config

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Manifest is a set of Kubernetes objects, from either a path or content.
type Manifest struct {
	// Path is a YAML or JSON file, or a folder of such files. A relative one starts at the cluster file.
	Path string `json:"path,omitempty"`
	// Content is the objects as a text, with "---" lines between them.
	Content string `json:"content,omitempty"`
	// Namespace is for the objects that name none, and is created if need be. The default is default.
	Namespace string `json:"namespace,omitempty"`
	// Once creates each object one time, and then neither changes nor deletes it.
	Once bool `json:"once,omitempty"`
	// PlainSecrets allows Secrets whose values are written out, which all who may read the settings can then see.
	PlainSecrets bool `json:"plainSecrets,omitempty"`
}

// Chart is a Helm release, from either a path or a chart.
type Chart struct {
	// Path is a chart's folder or its .tgz file. A relative one starts at the cluster file.
	Path string `json:"path,omitempty"`
	// Chart is oci://HOST/PATH/NAME, or the name of a chart in the repository.
	Chart string `json:"chart,omitempty"`
	// Repository is the URL of a chart repository, without index.yaml.
	Repository string `json:"repository,omitempty"`
	// Version is the chart's exact version. Only a path, or an oci:// chart that ends in a digest, has none.
	Version string `json:"version,omitempty"`
	// Namespace is the release's, and is created if need be. The default is default.
	Namespace string `json:"namespace,omitempty"`
	// ValuesFiles are files of values, of which later ones win. A relative path starts at the cluster file.
	ValuesFiles []string `json:"valuesFiles,omitempty"`
	// Values are the chart's values. They win over those from files.
	Values json.RawMessage `json:"values,omitempty"`
	// Once installs the release one time, and then neither upgrades nor uninstalls it.
	Once bool `json:"once,omitempty"`
	// SkipHooks runs none of the chart's hooks.
	SkipHooks bool `json:"skipHooks,omitempty"`
	// HookTimeout is how long each hook may take. The default is 5m.
	HookTimeout Duration `json:"hookTimeout,omitzero"`
}

// OCIScheme opens the name of a chart in a registry.
const OCIScheme = "oci://"

// maxReleaseName is Helm's limit.
const maxReleaseName = 53

var (
	chartName    = lazyRegexp(`^[A-Za-z0-9][\w.-]*$`)
	chartVersion = lazyRegexp(`^v?\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)
	ociChart     = lazyRegexp(`^oci://[\w.:\[\]-]+(/[a-z0-9][a-z0-9._-]*)+(@sha256:[0-9a-f]{64})?$`)
)

func (r *report) checkDeployed(c *Cluster) {
	for _, name := range slices.Sorted(maps.Keys(c.Manifests)) {
		p, m := path{"manifests", name}, c.Manifests[name]
		r.checkDeployedNames(p, m.Namespace, 63)
		r.checkOneSource(p, m.Path, "content", m.Content)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Charts)) {
		p, chart := path{"charts", name}, c.Charts[name]
		r.checkDeployedNames(p, chart.Namespace, maxReleaseName)
		r.checkOneSource(p, chart.Path, "chart", chart.Chart)
		r.checkChartSource(p, chart)
	}
}

func (r *report) checkDeployedNames(p path, namespace string, longest int) {
	if name := p[1]; !dnsLabel().MatchString(name) || len(name) > longest {
		r.key(p, `%s is not a valid name in %s; use up to %d lower-case letters, digits and "-"`, quote(name), p[0], longest)
	}
	if namespace != "" && !dnsLabel().MatchString(namespace) {
		r.value(p.to("namespace"), `%s is not a valid name for a namespace; use up to 63 lower-case letters, digits and "-"`, quote(namespace))
	}
}

func (r *report) checkOneSource(p path, file, field, value string) {
	switch {
	case r.isBroken(p.to("path")), r.isBroken(p.to(field)):
	case file == "" && value == "":
		r.key(p, "%s has neither path nor %s; give it one of them", p, field)
	case file != "" && value != "":
		r.key(p, "%s has both path and %s; keep one of them", p, field)
	case strings.Contains(file, "://"):
		r.value(p.to("path"), "%s is a URL; download it, and name the file", p.to("path"))
	}
}

func (r *report) checkChartSource(p path, c Chart) {
	switch at := p.to("chart"); {
	case c.Chart == "":
		if c.Path != "" && c.Repository+c.Version != "" {
			r.key(p, "%s has a path, which takes no repository and no version; leave them out", p)
		}
		return
	case strings.HasPrefix(c.Chart, OCIScheme):
		if !ociChart().MatchString(c.Chart) {
			r.value(at, "%s must look like oci://registry.example.com/charts/app; the tag goes in version, and a login under registries", at)
		} else if c.Repository != "" {
			r.value(p.to("repository"), "%s is in a registry, and needs no repository; leave that out", at)
		}
	case !chartName().MatchString(c.Chart) || strings.HasSuffix(c.Chart, ".tgz"):
		r.value(at, "%s must be oci://HOST/PATH/NAME, or a chart's bare name beside a repository; a file or folder goes in path", at)
		return
	default:
		r.checkChartRepository(p, c.Repository)
	}
	r.checkChartVersion(p.to("version"), c)
}

func (r *report) checkChartRepository(p path, repository string) {
	at := p.to("repository")
	switch u, err := url.Parse(repository); {
	case repository == "":
		r.value(at, "%s names a chart but no repository; add its URL, or name a folder with path", p)
	case strings.HasPrefix(repository, OCIScheme):
		r.value(at, "%s is a registry; leave it out, and write chart: oci://HOST/PATH/NAME", at)
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http":
		r.value(at, "%s must be a URL such as https://charts.example.com", at)
	case u.User != nil:
		r.value(at, "%s holds a login, which all who may read the settings would see; put it under registries", at)
	}
}

// checkChartVersion takes no range: what a cluster runs would then depend on when it was last looked up.
func (r *report) checkChartVersion(at path, c Chart) {
	switch pinned := strings.Contains(c.Chart, "@sha256:"); {
	case pinned && c.Version != "":
		r.value(at, "%s is set, but the chart ends in a digest; keep one of them", at)
	case !pinned && !chartVersion().MatchString(c.Version):
		r.value(at, "%s must be the chart's exact version, such as 1.2.3", at)
	}
}
