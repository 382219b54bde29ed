package config_test

import (
	"strings"
	"testing"
)

func TestFaultsOfManifestsAndCharts(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for text, want := range map[string]string{
		`manifests: {A: {path: a}}`:                                             "5:13 not a valid name",
		`manifests: {a: {}}`:                                                    "5:13 neither path nor content",
		`manifests: {a: {path: a, content: b}}`:                                 "5:13 both path and content",
		`manifests: {a: {path: "https://a.test/a.yaml"}}`:                       "5:23 is a URL",
		`manifests: {a: {path: a, namespace: A}}`:                               "5:37 not a valid name for a namespace",
		`charts: {a: {path: a, version: 1.0.0}}`:                                "5:10 takes no repository and no version",
		`charts: {a: {chart: ./a}}`:                                             "5:21 a file or folder goes in path",
		`charts: {a: {chart: a, version: 1.0.0}}`:                               "5:10 but no repository",
		`charts: {a: {chart: "oci://r.test/a"}}`:                                "5:10 exact version",
		`charts: {a: {chart: "oci://r.test/a", version: ^1.2}}`:                 "5:48 exact version",
		`charts: {a: {chart: "oci://r.test/a:1.0.0", version: 1.0.0}}`:          "5:21 the tag goes in version",
		`charts: {a: {version: 1.0.0, chart: "oci://r.test/a` + digest + `"}}`:  "5:23 ends in a digest",
		`charts: {a: {chart: a, version: 1.0.0, repository: "oci://r.test"}}`:   "5:52 is a registry",
		`charts: {a: {chart: a, version: 1.0.0, repository: "https://a:b@c"}}`:  "5:52 holds a login",
		`charts: {` + strings.Repeat("a", 54) + `: {path: a}}`:                  "5:10 up to 53",
		`charts: {a: {chart: a, version: 1.0.0, repository: "charts.example"}}`: "5:52 must be a URL",
	} {
		t.Run(text, func(t *testing.T) { wantFaults(t, oneNode+text+"\n", want) })
	}
	parse(t, oneNode+`charts: {a: {chart: "oci://[::1]:5000/x/a`+digest+`"}, b: {chart: b, repository: "http://r.test/x", version: v1.0.0-rc.1+b}}`)
}
