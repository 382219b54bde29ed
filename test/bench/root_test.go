package bench

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

// stockRoot is a root for the baseline's machines: Keelson's, with upstream's programs in place of ours.
type stockRoot struct {
	dir      string
	versions versions
}

type versions struct{ Kubernetes, Etcd, CoreDNS string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// copyFiles writes in small pieces, as containerd does when it unpacks an image. A kernel may cache a file
// in pieces as large as the writes were, and maps those whole, which would count against whoever has them.
func copyFiles(t *testing.T, from, to string, names ...string) {
	const script = `from=$1 to=$2; shift 2; tar -c -C "$from" "$@" | tar -x -b 64 -C "$to"; sync --file-system "$to"`
	harness.Tool(t, "bash", append([]string{"-e", "-o", "pipefail", "-c", script, "copy", from, to}, names...)...)
}

func copyRoot(t *testing.T) string {
	dir := t.TempDir()
	copyFiles(t, harness.Artifact(t, ""), dir, "root")
	return filepath.Join(dir, "root")
}

func makeStockRoot(t *testing.T) stockRoot {
	programs := filepath.Join(harness.Checkout(t), "_out", "bench")
	r := stockRoot{dir: copyRoot(t), versions: readVersions(t, harness.Artifact(t, "root"+layout.Kube))}
	in := func(name string) string { return filepath.Join(r.dir, name) }
	must(t, errors.Join(os.Remove(in(layout.Init)), os.Remove(in(layout.Machined)), os.Remove(in(layout.Kube))))
	copyFiles(t, programs, in("/usr/bin"), "init", "containerd", "ctr", "kubeadm", "kubelet", "etcd", "kube-apiserver")
	for _, dir := range []string{"/etc/containerd", "/usr/share/images", "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"} {
		must(t, os.MkdirAll(in(dir), 0o755))
	}
	harness.Tool(t, "cp", "testdata/containerd.toml", in("/etc/containerd/config.toml"))
	must(t, errors.Join(os.Symlink("init", in("/usr/bin/systemctl")), os.Symlink("/var/etc/kubernetes", in("/etc/kubernetes"))))

	nft := []byte(harness.Tool(t, "tar", "-c", "-C", r.dir, "usr/sbin/nft", "usr/lib/x86_64-linux-gnu", "usr/lib64", "lib", "lib64", "etc/protocols"))
	for _, image := range []struct {
		program, tag string
		base         []byte
	}{
		{"kube-apiserver", r.versions.Kubernetes, nil},
		{"kube-controller-manager", r.versions.Kubernetes, nil},
		{"kube-scheduler", r.versions.Kubernetes, nil},
		{"kube-proxy", r.versions.Kubernetes, nft},
		{"etcd", r.versions.Etcd, nil},
		{"coredns", r.versions.CoreDNS, nil},
		{"flanneld", "local", nft},
	} {
		tag, err := name.NewTag("keelson.invalid/" + image.program + ":" + image.tag)
		must(t, err)
		must(t, tarball.WriteToFile(in("/usr/share/images/"+image.program+".tar"), tag, imageOf(t, filepath.Join(programs, image.program), image.base)))
	}
	harness.Tool(t, "sync", "--file-system", r.dir)
	return r
}

func readVersions(t *testing.T, kube string) (v versions) {
	info, err := buildinfo.ReadFile(kube)
	must(t, err)
	for _, module := range info.Deps {
		switch module.Path {
		case "k8s.io/kubernetes":
			v.Kubernetes = module.Version
		case "go.etcd.io/etcd/server/v3":
			v.Etcd = module.Version
		case "github.com/coredns/coredns":
			v.CoreDNS = module.Version
		}
	}
	return v
}

// imageOf puts a program on top of a layer, which may be nil. Nothing is compressed, so that machines boot sooner.
func imageOf(t *testing.T, program string, base []byte) v1.Image {
	target, content := path.Join("usr/local/bin", filepath.Base(program)), harness.ReadFile(t, program)
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	must(t, files.WriteHeader(&tar.Header{Name: target, Mode: 0o755, Size: int64(len(content))}))
	_, err := io.Copy(files, bytes.NewReader(content))
	must(t, errors.Join(err, files.Close()))

	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + target}, Env: []string{"PATH=/usr/local/bin:/usr/sbin"}},
	})
	must(t, err)
	for _, data := range [][]byte{base, layer.Bytes()} {
		if data != nil {
			image, err = mutate.AppendLayers(image, static.NewLayer(data, types.DockerUncompressedLayer))
			must(t, err)
		}
	}
	return image
}
