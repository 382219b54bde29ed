package config_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestRegistryFaults(t *testing.T) {
	for entries, want := range map[string]string{
		`"https://a.test": {}`:                        "5:14 is a URL",
		`a.test/team: {}`:                             "5:14 has a path",
		`"*.test": {}`:                                "5:14 is a pattern",
		`"a.test:0": {}`:                              "5:14 is no host",
		`A.test: {}`:                                  "5:14 must be written a.test",
		`index.docker.io: {}`:                         "5:14 must be written docker.io",
		`"2001:db8::1": {}`:                           "5:14 write it as [2001:db8::1]",
		`"*": {username: ada}`:                        "5:14 takes only mirrors",
		`a: {password: x}`:                            "5:18 osctl registry-password",
		`a: {username: "ada:x"}`:                      "5:28 cannot hold a colon",
		`a: {ca: ca.pem}`:                             "5:22 not its path",
		`a: {fallback: false}`:                        "5:28 nothing could be pulled",
		`a: {mirrors: b, fallback: false}`:            "5:27 a list such as",
		`a: {mirrors: ["ftp://b"]}`:                   "5:28 is no URL",
		`a: {mirrors: [""]}`:                          "5:28 is no URL",
		`a: {mirrors: [b/Hub]}`:                       "5:28 cannot begin a repository",
		`a: {mirrors: [b/c/../d]}`:                    "5:28 cannot begin a repository",
		`a: {mirrors: [b/hub, b/v2/hub/]}`:            "5:35 repeated",
		`a: {mirrors: [http://b]}, b: {username: me}`: "5:28 unencrypted",

		fmt.Sprintf("a: {plainHTTP: true, ca: %q}", someCA()): "5:29 leave one out",
	} {
		t.Run(want, func(t *testing.T) { wantFaults(t, oneNode+"registries: {"+entries+"}\n", want) })
	}
	wantFaults(t, oneNode+`    containerd: {config: {plugins: {io.containerd.cri.v1.images: {registry: {config_path: /opt}}}}}
registries: {a: {}}
`, "5:18 cannot be set together")
}

func TestRegistriesReadBack(t *testing.T) {
	c := parse(t, oneNode+fmt.Sprintf(`registries:
  "*": {mirrors: ["https://Mirror.test/", "http://[2001:db8::1]:5000/a/b"], fallback: false}
  docker.io: {username: robot$team+ci, fallback: no}
  "[2001:db8::2]": {mirrors: [], ca: %q}
  localhost:5000: {plainHTTP: true}
`, someCA()))
	for _, again := range []*config.Cluster{parse(t, string(must(config.Marshal(c)))), parse(t, asJSON(c))} {
		same(t, asJSON(c), asJSON(again))
		if again.Registries["[2001:db8::2]"].Mirrors == nil {
			t.Error("the empty list of mirrors is lost")
		}
	}
}

func TestARegistryPasswordIsRefusedAndNotShown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		noise := rapid.StringMatching(`[0-9a@:/?#% ]{0,4}`)
		login := rapid.SampledFrom([]string{"", "https://"}).Draw(t, "scheme") + "ada:" + noise.Draw(t, "before") + "hunter2" + noise.Draw(t, "after") + "@a.test"
		place := rapid.SampledFrom([]string{"%q: {}", "a: {mirrors: [%q]}", "a: {username: %q}", "a: {password: %q}"}).Draw(t, "place")
		_, err := config.Parse("cluster.yaml", fmt.Appendf(nil, oneNode+"registries: {"+place+"}\n", login))
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("%s gives %v", login, err)
		}
	})
}
