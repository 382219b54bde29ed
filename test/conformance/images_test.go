package conformance

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/keelson-os/keelson/test/harness"
)

const searchPath = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// osRelease has the words that the test of image volumes looks for in the volume.
const osRelease = "NAME=\"Debian, in place of Alpine Linux\"\n"

// eitherShell is BusyBox's, whose words a test compares. Debian's build of it drops variables
// with names such as "data-1", which other tests pass through it, so those get bash.
const eitherShell = `#!/bin/bash
if /bin/env | /bin/grep -qE '^[^=]*[^=[:alnum:]_][^=]*='; then
	exec -a /bin/sh /bin/bash "$@"
fi
exec -a /bin/sh /bin/busybox "$@"
`

const nginxConfig = `user root;
error_log stderr;
pid /tmp/nginx.pid;
events {}
http {
    access_log /dev/stdout;
    server {
        listen 80;
        listen [::]:80;
        root /usr/share/nginx/html;
    }
}
`

// recipe says how to build what upstream's image of the same name does for the tests.
type recipe struct {
	layers []v1.Layer
	config v1.Config
}

// recipes are by the last part of the image's name. Every tag that the suite knows gets the same files.
func recipes(t *testing.T) map[string]recipe {
	t.Helper()
	program := func(path, name string) entry { return copied(t, path, 0o755, suiteFile(t, name)) }
	source := func(path, name string) entry { return copied(t, path, 0o644, suiteFile(t, "images/"+name)) }
	common := layerOf(t,
		entry{path: "tmp/", mode: 0o1777}, entry{path: "root/", mode: 0o700}, entry{path: "home/", mode: 0o755},
		text("etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
		text("etc/group", "root:x:0:\nnobody:x:65534:\n"),
		text("etc/nsswitch.conf", "hosts: files dns\n"),
	)
	debian := []v1.Layer{rawLayer(harness.ReadFile(t, suiteFile(t, "debian.tar"))), common}
	on := func(base []v1.Layer, entries ...entry) []v1.Layer {
		return append(slices.Clip(base), layerOf(t, entries...))
	}
	agnhost := on(debian,
		program("agnhost", "agnhost"), entry{path: "agnhost-2", link: "agnhost"}, entry{path: "uploads/", mode: 0o755},
		source("localhost.crt", "agnhost/porter/localhost.crt"), source("localhost.key", "agnhost/porter/localhost.key"),
		text("etc/passwd", "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
		text("etc/group", "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnobody:x:65534:\n"),
	)
	picture := func(name string) recipe {
		return recipe{
			on(agnhost, source(name+".jpg", name+"/html/"+name+".jpg"), source("data.json", name+"/html/data.json"), text("etc/os-release", osRelease)),
			v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}},
		}
	}
	bare := []v1.Layer{common}
	busybox := on(bare, busyboxFiles(t)...)
	return map[string]recipe{
		"agnhost":           {agnhost, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}},
		"kitten":            picture("kitten"),
		"nautilus":          picture("nautilus"),
		"busybox":           {busybox, v1.Config{Cmd: []string{"sh"}}},
		"glibc-dns-testing": {debian, v1.Config{Cmd: []string{"bash"}}},
		"nonroot":           {busybox, v1.Config{Cmd: []string{"sh"}, User: "1234"}},
		"nonewprivs": {
			on(busybox, copied(t, "usr/local/bin/nnp", 0o6755, suiteFile(t, "nonewprivs"))),
			v1.Config{Cmd: []string{"nnp"}},
		},
		"nginx": {
			on(debian, text("etc/nginx/nginx.conf", nginxConfig), text("usr/share/nginx/html/index.html", "<h1>Welcome to nginx!</h1>\n")),
			v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}},
		},
		"pause": {
			on(nil, copied(t, "pause", 0o755, filepath.Join(harness.Checkout(t), "_out/build/bin/pause"))),
			v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		},
		"regression-issue-74839": {
			on(bare, program("server", "regression-issue-74839")), v1.Config{Entrypoint: []string{"/server"}},
		},
		"sample-apiserver": {
			on(bare, program("sample-apiserver", "sample-apiserver")), v1.Config{Entrypoint: []string{"/sample-apiserver"}},
		},
		"etcd": {on(bare, program("usr/local/bin/etcd", "server")), v1.Config{Cmd: []string{"etcd"}}},
	}
}

func busyboxFiles(t *testing.T) []entry {
	t.Helper()
	busybox := filepath.Join(harness.Checkout(t), "_out/build/debian/busybox-static/bin/busybox")
	applets, err := exec.CommandContext(t.Context(), busybox, "--list").Output()
	must(t, err)
	entries := []entry{copied(t, "bin/busybox", 0o755, busybox), {path: "usr/sbin/", mode: 0o755}, {path: "var/www/", mode: 0o755}}
	entries = append(entries, copied(t, "bin/bash", 0o755, suiteFile(t, "bash-static")), entry{path: "bin/sh", mode: 0o755, data: []byte(eitherShell)})
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" && applet != "sh" {
			entries = append(entries, entry{path: "bin/" + applet, link: "busybox"})
		}
	}
	return entries
}

// image has its name as a label, since some tests tell two tags apart by their digests.
func (r recipe) image(t *testing.T, name string) v1.Image {
	t.Helper()
	r.config.Env, r.config.Labels = []string{searchPath}, map[string]string{"name": name}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: r.config})
	must(t, err)
	image, err = mutate.AppendLayers(image, r.layers...)
	must(t, err)
	return image
}
