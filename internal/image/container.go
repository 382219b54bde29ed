package image

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/layout"
)

const demoImageName = "keelson.invalid/demo:local"

// systemImage holds only the sandbox's program. Built-in pods mount what they
// run from the node's root.
func systemImage(pause string) ([]byte, error) {
	files := tree{}
	files.program("/pause", pause)
	return containerImage(layout.SystemImage, files, oci.ImageConfig{Entrypoint: []string{"/pause"}, User: "65535:65535"})
}

// demoImage is BusyBox with a web server, for first steps and for tests.
func demoImage(packages debian) ([]byte, error) {
	busybox, err := packages.find("/usr/bin/busybox")
	if err != nil {
		return nil, err
	}
	applets, err := command(nil, busybox, "--list")
	if err != nil {
		return nil, err
	}
	files := tree{}
	for applet := range strings.FieldsSeq(string(applets)) {
		files.link("/bin/"+applet, "busybox")
	}
	files.program("/bin/busybox", busybox)
	files.add("/tmp", entry{mode: fs.ModeDir | fs.ModeSticky | 0o777})
	files.file("/etc/passwd", []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"))
	files.file("/etc/group", []byte("root:x:0:\nnobody:x:65534:\n"))
	files.file("/www/index.html", []byte("hello from keelson\n"))
	return containerImage(demoImageName, files, oci.ImageConfig{
		Env: []string{"PATH=/bin"},
		// As PID 1, httpd would ignore SIGTERM and use up the pod's grace period.
		Cmd:          []string{"/bin/sh", "-c", "trap exit TERM; httpd -f -p 8080 -h /www & wait $!"},
		ExposedPorts: map[string]struct{}{"8080/tcp": {}},
	})
}

// dockerManifest makes an OCI archive readable as a Docker archive too.
type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// containerImage returns an OCI archive of one image with one layer.
func containerImage(name string, files tree, config oci.ImageConfig) ([]byte, error) {
	layerData, err := files.tar()
	archive := tree{}
	encode := func(v any) []byte {
		data, encodeErr := json.Marshal(v)
		err = errors.Join(err, encodeErr)
		return data
	}
	blobPath := func(d oci.Descriptor) string { return path.Join(oci.ImageBlobsDir, "sha256", d.Digest.Encoded()) }
	blob := func(mediaType string, data []byte) oci.Descriptor {
		d := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
		archive.file(blobPath(d), data)
		return d
	}
	version := specs.Versioned{SchemaVersion: 2}
	platform := oci.Platform{OS: "linux", Architecture: "amd64"}

	layer := blob(oci.MediaTypeImageLayer, layerData)
	image := blob(oci.MediaTypeImageConfig, encode(oci.Image{
		Platform: platform, Config: config, RootFS: oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
	}))
	manifest := blob(oci.MediaTypeImageManifest, encode(oci.Manifest{
		Versioned: version, MediaType: oci.MediaTypeImageManifest, Config: image, Layers: []oci.Descriptor{layer},
	}))
	manifest.Platform = &platform
	manifest.Annotations = map[string]string{"io.containerd.image.name": name, oci.AnnotationRefName: name}

	archive.file(oci.ImageIndexFile, encode(oci.Index{Versioned: version, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{manifest}}))
	archive.file(oci.ImageLayoutFile, encode(oci.ImageLayout{Version: oci.ImageLayoutVersion}))
	archive.file("manifest.json", encode([]dockerManifest{{blobPath(image), []string{name}, []string{blobPath(layer)}}}))
	if err != nil {
		return nil, err
	}
	return archive.tar()
}
