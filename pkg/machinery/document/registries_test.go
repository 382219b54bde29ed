package document_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestEndpoints(t *testing.T) {
	r := document.Registries{
		Hosts: map[string]config.Registry{
			"*":           {Mirrors: []string{"https://all.test/cache", "http://spare.test"}, Fallback: new(false)},
			"all.test":    {Username: "ada"},
			"docker.io":   {Username: "bob", Mirrors: []string{"plain.test/v2/hub", "https://plain.test"}},
			"plain.test":  {PlainHTTP: true, Mirrors: []string{}},
			"open.test":   {Fallback: new(true)},
			"closed.test": {Mirrors: []string{"docker.io/closed"}, Fallback: new(false)},
		},
		Passwords: map[string]string{"all.test": "one", "docker.io": "two", "plain.test": "unused"},
	}
	const hub = "http://@plain.test/hub/app https://@plain.test/app https://two@registry-1.docker.io/app"
	for host, want := range map[string]string{
		"other.test":      "https://one@all.test/cache/app http://@spare.test/app",
		"open.test":       "https://one@all.test/cache/app http://@spare.test/app https://@open.test/app",
		"all.test":        "https://one@all.test/app",
		"spare.test":      "http://@spare.test/app",
		"plain.test":      "http://@plain.test/app",
		"closed.test":     "https://two@registry-1.docker.io/closed/app",
		"docker.io":       hub,
		"index.docker.io": hub,
	} {
		var got []string
		for _, e := range r.Endpoints(host) {
			got = append(got, e.Scheme()+"://"+e.Password+"@"+e.Host+"/"+e.Repository("app"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
}

func TestAPasswordGoesOnlyToItsHost(t *testing.T) {
	hosts := []string{"a.test", "a.test:5000", "b.a.test"}
	rapid.Check(t, func(t *rapid.T) {
		r := document.Registries{Hosts: map[string]config.Registry{}, Passwords: map[string]string{}}
		mirrors := rapid.SliceOfN(rapid.StringMatching(`(https?://)?(a\.test|a\.test:5000|b\.a\.test)(/hub)?`), 0, 2)
		r.Hosts["*"] = config.Registry{Mirrors: mirrors.Draw(t, "for all")}
		for _, host := range hosts {
			entry := config.Registry{Username: "ada", PlainHTTP: rapid.Bool().Draw(t, "plain")}
			if rapid.Bool().Draw(t, "has mirrors") {
				entry.Mirrors, entry.Fallback = mirrors.Draw(t, "mirrors"), new(rapid.Bool().Draw(t, "fallback"))
			}
			r.Hosts[host], r.Passwords[host] = entry, "of "+host
		}
		valid := config.ValidateRegistries(r.Hosts, config.Node{}) == nil
		for _, host := range hosts {
			if len(r.Endpoints(host)) == 0 {
				t.Fatalf("%s has no endpoint", host)
			}
			for _, e := range r.Endpoints(host) {
				if e.Password != "of "+e.Host || valid && e.PlainHTTP && !r.Hosts[e.Host].PlainHTTP {
					t.Fatalf("%s has the endpoint %+v", host, e)
				}
			}
		}
	})
}
