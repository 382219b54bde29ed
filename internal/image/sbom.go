package image

import (
	"bytes"
	"debug/buildinfo"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/keelson-os/keelson/internal/layout"
)

const sbomFile = "sbom.cdx.json"

// sbom lists Go, the modules in the programs, and the Debian packages that the images take files from.
func (b Build) sbom(packages debian, programs []string) ([]byte, error) {
	modules, err := b.goModules(programs)
	if err != nil {
		return nil, err
	}
	kube, err := buildinfo.ReadFile(b.program(layout.Kube))
	if err != nil {
		return nil, err
	}
	components := []cdx.Component{component("golang", "stdlib", strings.TrimPrefix(kube.GoVersion, "go"), nil)}
	for _, id := range slices.Sorted(maps.Keys(modules)) {
		components = append(components, component("golang", modules[id].Path, modules[id].Version, nil))
	}
	for _, p := range packages {
		// Debian files its advisories under the source package, which scanners read as NAME or NAME@VERSION.
		source := strings.NewReplacer(" (", "@", ")", "").Replace(p.source)
		components = append(components, component("deb/debian", p.name, p.version, url.Values{"arch": {p.architecture}, "distro": {"debian-12"}, "upstream": {source}}))
	}
	bom := cdx.NewBOM()
	bom.Components, bom.Metadata = &components, &cdx.Metadata{
		Timestamp: time.Unix(b.Time, 0).UTC().Format(time.RFC3339),
		Component: &cdx.Component{Type: cdx.ComponentTypeOS, Name: "keelson", Version: b.Version},
	}
	var out bytes.Buffer
	err = cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false).EncodeVersion(bom, cdx.SpecVersion1_5)
	return out.Bytes(), err
}

func component(kind, name, version string, qualifiers url.Values) cdx.Component {
	id := "pkg:" + kind + "/" + name + "@" + url.QueryEscape(version)
	if len(qualifiers) > 0 {
		id += "?" + qualifiers.Encode()
	}
	return cdx.Component{BOMRef: id, Type: cdx.ComponentTypeLibrary, Name: name, Version: version, PackageURL: id}
}
