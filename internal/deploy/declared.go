package deploy

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/internal/deploy/object"
	"github.com/keelson-os/keelson/internal/deploy/variable"
)

// declared is a job, unpacked.
type declared struct {
	job   handover.Job
	claim claim
	// objects are those of each manifest, in the order of applying. One that two declare is the first's.
	objects map[string][]*unstructured.Unstructured
	// once has every object and release, and says whether it is to be created once.
	once      map[object.Ref]bool
	variables map[string]string
}

func declare(job handover.Job) (*declared, error) {
	d := &declared{
		job: job, claim: claim{Revision: job.Deploy.Revision, Digest: job.Deploy.Digest()},
		objects: map[string][]*unstructured.Unstructured{}, once: map[object.Ref]bool{}, variables: map[string]string{},
	}
	maps.Copy(d.variables, job.Variables)
	for name, value := range job.Secrets.Values {
		d.variables[variable.SecretPrefix+name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(job.Deploy.Manifests)) {
		m := job.Deploy.Manifests[name]
		var objects []*unstructured.Unstructured
		data, err := m.Objects.Unpack()
		if err == nil {
			objects, err = object.Decode(data)
		}
		if err != nil {
			return nil, fmt.Errorf("manifest %s: %w", name, err)
		}
		d.noteSecrets(data)
		slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int {
			return rank(object.RefOf(a, "")) - rank(object.RefOf(b, ""))
		})
		for _, o := range objects {
			ref := object.RefOf(o, m.Namespace)
			if _, again := d.once[ref]; !again {
				d.once[ref], d.objects[name] = m.Once, append(d.objects[name], o)
			}
		}
	}
	for name, chart := range job.Deploy.Charts {
		d.once[releaseRef(name, chart.Namespace)] = chart.Once
		d.noteSecrets(chart.Values)
	}
	return d, nil
}

func (d *declared) noteSecrets(text []byte) {
	if slices.ContainsFunc(variable.Names(text), func(name string) bool { return strings.HasPrefix(name, variable.SecretPrefix) }) {
		d.claim.Serial = d.job.Secrets.Serial
	}
}

// custom is the rank of the kinds that Kubernetes does not come with, among others.
var custom = len(releaseutil.InstallOrder)

// rank is the place of a kind in the order of applying.
func rank(ref object.Ref) int {
	if ref.Foundation() {
		return -1
	}
	if i := slices.Index(releaseutil.InstallOrder, ref.Kind); i >= 0 {
		return i
	}
	return custom
}

// declares reports whether an object is in a manifest. One without a namespace may have been declared with any.
func (d *declared) declares(ref object.Ref, namespaced bool) bool {
	if _, ok := d.once[ref]; ok || namespaced {
		return ok
	}
	for other := range d.once {
		if other.Is(ref.Group, ref.Kind) && other.Name == ref.Name {
			return true
		}
	}
	return false
}

func (d *declared) expand(text []byte) ([]byte, error) {
	text, missing := variable.Expand(text, d.variables)
	if missing != "" {
		return nil, fmt.Errorf("the node has no value for ${keelson.%s}; have an admin run osctl secret set, and osctl apply-config", missing)
	}
	return text, nil
}

// redact takes secrets out of a message, since the apiserver and templates quote what they refuse.
func (d *declared) redact(message string) string {
	values := slices.SortedFunc(maps.Values(d.job.Secrets.Values), func(a, b string) int { return len(b) - len(a) })
	for _, value := range values {
		quoted := fmt.Sprintf("%q", value)
		for _, form := range []string{base64.StdEncoding.EncodeToString([]byte(value)), quoted[1 : len(quoted)-1], value} {
			if form != "" {
				message = strings.ReplaceAll(message, form, "(hidden)")
			}
		}
	}
	return message
}
