package apply

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/deploy/object"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// deployChanges tells of whole objects, and never of their content. It leaves out the revision.
func deployChanges(was, want *document.Deploy) (changes []Change) {
	if was.Digest() == want.Digest() {
		return nil
	}
	was, want = cmp.Or(was, &document.Deploy{}), cmp.Or(want, &document.Deploy{})
	for _, name := range keysOf(was.Manifests, want.Manifests) {
		changes = append(changes, manifestChanges("manifests."+name, was.Manifests[name], want.Manifests[name])...)
	}
	for _, name := range keysOf(was.Charts, want.Charts) {
		changes = append(changes, chartChanges("charts."+name, was.Charts[name], want.Charts[name])...)
	}
	return changes
}

func keysOf[T any](a, b map[string]T) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// manifestChanges takes the zero value for a manifest that is not there.
func manifestChanges(field string, was, want document.Manifest) (changes []Change) {
	if was.Objects.SHA256 != "" && want.Objects.SHA256 != "" {
		for _, c := range differences(field, was.Manifest, want.Manifest) {
			if c.Field == field+".namespace" {
				c.Effect = "moves the objects that name none"
			}
			changes = append(changes, c)
		}
	}
	if was.Objects.SHA256 == want.Objects.SHA256 {
		return changes
	}
	before, after := fingerprints(was), fingerprints(want)
	return append(changes, Change{
		Field: field, From: count(was, len(before)), To: count(want, len(after)), was: was.Objects.SHA256, want: want.Objects.SHA256,
		Effect: objectEffects(before, after, was.Once, want.Once),
	})
}

func count(m document.Manifest, objects int) string {
	switch objects {
	case 0:
		return "(none)"
	case 1:
		return fmt.Sprintf("(1 object, %.8s)", m.Objects.SHA256)
	}
	return fmt.Sprintf("(%d objects, %.8s)", objects, m.Objects.SHA256)
}

func fingerprints(m document.Manifest) map[object.Ref][sha256.Size]byte {
	objects, _ := object.Unpack(m) // A manifest that is not there has none.
	sums := map[object.Ref][sha256.Size]byte{}
	for _, o := range objects {
		ref := object.RefOf(o, m.Namespace)
		// Whether the kind has namespaces at all is not known here.
		if o.GetNamespace() == "" {
			ref.Namespace = ""
		}
		sums[ref] = sha256.Sum256(encode(o))
	}
	return sums
}

func objectEffects(before, after map[object.Ref][sha256.Size]byte, wasOnce, isOnce bool) string {
	groups := map[string][]object.Ref{}
	changed, gone := map[bool]string{false: "changes", true: "leaves alone"}[isOnce], map[bool]string{false: "removes", true: "leaves alone"}[wasOnce]
	for ref, sum := range after {
		if old, had := before[ref]; !had {
			groups["adds"] = append(groups["adds"], ref)
		} else if old != sum {
			groups[changed] = append(groups[changed], ref)
		}
	}
	for ref := range before {
		if _, stays := after[ref]; !stays {
			groups[gone] = append(groups[gone], ref)
		}
	}
	var words []string
	for _, verb := range slices.Sorted(maps.Keys(groups)) {
		slices.SortFunc(groups[verb], func(a, b object.Ref) int { return cmp.Compare(a.String(), b.String()) })
		words = append(words, verb+" "+object.Some(groups[verb]))
	}
	return strings.Join(words, "; ")
}

// chartView has a digest in place of the files.
type chartView struct {
	config.Chart
	Files string `json:"files,omitempty"`
}

func viewOf(c document.Chart) chartView {
	return chartView{c.Chart, fmt.Sprintf("%.8s", c.Archive.SHA256)}
}

// String names the chart's source.
func (v chartView) String() string {
	switch {
	case v.Files != "":
		return "(files, " + v.Files + ")"
	case v.Chart.Chart == "":
		return "(none)"
	}
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSuffix(v.Repository, "/")+"/", "/") + v.Chart.Chart + " " + v.Version)
}

// chartChanges gives a chart that comes or goes one line, however many values it has.
func chartChanges(field string, was, want document.Chart) []Change {
	before, after := viewOf(was), viewOf(want)
	whole := Change{Field: field, From: before.String(), To: after.String(), was: string(encode(before)), want: string(encode(after))}
	switch {
	case whole.From == "(none)":
		whole.Effect = "installs the release"
	case whole.To == "(none)" && was.Once:
		whole.Effect = "leaves the release alone"
	case whole.To == "(none)":
		whole.Effect = "uninstalls the release"
	default:
		changes := differences(field, before, after)
		for i, c := range changes {
			switch setting := strings.TrimPrefix(c.Field, field+"."); {
			case setting == "namespace":
				changes[i].Effect = "replaces the release"
			case !want.Once && setting != "once" && setting != "hookTimeout":
				changes[i].Effect = "upgrades the release"
			}
		}
		return changes
	}
	return []Change{whole}
}
