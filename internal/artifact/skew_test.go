package artifact

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSkew(t *testing.T) {
	from := Release{Version: "v2.0.0", Kubernetes: "v1.37.2", Etcd: "v3.7.4"}
	for _, c := range []struct{ kubernetes, etcd, oneWay, refusal string }{
		{"v1.37.2", "v3.7.4", "", ""},
		{"v1.37.10", "3.7.9", "", ""},
		{"v1.37.0", "v3.7.0", "", ""},
		{"v1.38.0-rc.1", "v3.7.4", "Kubernetes moves from 1.37 to 1.38, which cannot be undone", ""},
		{"v1.37.2", "v3.8.0", "etcd moves from 3.7 to 3.8, which cannot be undone", ""},
		{"v1.38.0", "v3.8.0", "Kubernetes moves from 1.37 to 1.38 and etcd moves from 3.7 to 3.8, which cannot be undone", ""},
		{"v1.39.0", "v3.7.4", "", "Kubernetes cannot skip a minor version, from 1.37 to 1.39; upgrade to an image with Kubernetes 1.38 first"},
		{"v1.38.0", "v3.10.0", "", "etcd cannot skip"},
		{"v2.37.0", "v3.7.4", "", "Kubernetes cannot skip"},
		{"v1.36.9", "v3.7.4", "", "Kubernetes cannot go back from 1.37 to 1.36"},
		{"v1.37.2", "v3.6.4", "", "etcd cannot go back"},
		{"v1.37.2", "v2.8.0", "", "etcd cannot go back"},
		{"", "v3.7.4", "", "not a version"},
		{"v1.99999999999999999999.0", "v3.7.4", "", "not a version"},
	} {
		oneWay, err := Skew(from, Release{Version: "v1.0.0", Kubernetes: c.kubernetes, Etcd: c.etcd})
		if oneWay != c.oneWay || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %q, %v", c, oneWay, err)
		}
	}
}

func TestStepIsOneWayExactlyWhenTheWayBackIsRefused(t *testing.T) {
	version := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("v1.%d.%d", rapid.IntRange(8, 10).Draw(t, "minor"), rapid.IntRange(0, 11).Draw(t, "patch"))
	})
	rapid.Check(t, func(t *rapid.T) {
		a := Release{Kubernetes: version.Draw(t, "a"), Etcd: version.Draw(t, "a")}
		b := Release{Kubernetes: version.Draw(t, "b"), Etcd: version.Draw(t, "b")}
		oneWay, err := Skew(a, b)
		if _, back := Skew(b, a); err == nil && (oneWay != "") != (back != nil) {
			t.Fatalf("there: %q; back: %v", oneWay, back)
		}
	})
}
