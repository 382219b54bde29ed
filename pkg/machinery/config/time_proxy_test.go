package config_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func someCA() string {
	key, template := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))}))
}

func TestTimeAndProxyFaults(t *testing.T) {
	ca := someCA()
	for line, want := range map[string]string{
		`time: {sync: requird}`:                     `5:18 did you mean "required"?`,
		`time: {servers: ["ntp://a"]}`:              "5:22 is a URL",
		`time: {servers: ["a:0"]}`:                  "5:22 no valid port",
		`time: {servers: [a b]}`:                    "5:22 neither an IP address nor a host name",
		`time: {servers: [a, a]}`:                   "5:25 repeated",
		`time: {servers: [a,b,c,d,e,f,g,h,i]}`:      "5:21 asks only 8",
		`proxy: {url: "proxy:3128"}`:                "5:18 starts with http://",
		`proxy: {url: "http://u:p@proxy"}`:          "5:18 osctl proxy-password",
		`proxy: {url: "http://proxy/wpad.dat"}`:     "5:18 has more than",
		`proxy: {url: "http://proxy:99999"}`:        "5:18 no valid host and port",
		`proxy: {url: "http://"}`:                   "5:18 no valid host and port",
		`proxy: {noProxy: ["a,b"]}`:                 "5:23 one domain",
		`proxy: {noProxy: ["10.*"]}`:                "5:23 one domain",
		`proxy: {noProxy: [""]}`:                    "5:23 one domain",
		`extraCAs: [ca.pem]`:                        "5:16 not its path",
		`extraCAs: ["-----BEGIN PRIVATE KEY-----"]`: "5:16 holds a private key",

		fmt.Sprintf("extraCAs: [%q]", ca+ca[:100]):                       "5:16 damaged",
		fmt.Sprintf("extraCAs: [%q]", strings.ReplaceAll(ca, "\n", " ")): "5:16 damaged",
	} {
		t.Run(want, func(t *testing.T) { wantFaults(t, oneNode+"    "+line+"\n", want) })
	}
}

func TestTimeAndProxyReadBack(t *testing.T) {
	ca := someCA()
	c := parse(t, oneNode+`    time: {servers: [], sync: off}
    extraCAs: []
defaults:
  time: {servers: [ntp.example.com, "192.0.2.1:1123", "2001:db8::1", "[2001:db8::2]:123"]}
  proxy:
    url: http://ada@[2001:db8::3]/
    noProxy: [example.com, .example.org, "*.example.net", "a:5000", 192.0.2.0/24, "2001:db8::4", "*"]
  extraCAs:
    - |
      `+strings.ReplaceAll("# Ours\n"+ca+ca, "\n", "\n      ")+"\n")
	if n := c.Nodes["cp1"]; len(n.Time.Servers)+len(n.ExtraCAs) > 0 || n.Time.Sync != config.SyncOff || n.Proxy.User() != "ada" {
		t.Errorf("got %+v", n)
	}
	same(t, asJSON(c), asJSON(parse(t, string(must(config.Marshal(c))))))
	same(t, asJSON(c), asJSON(parse(t, asJSON(c))))
}

func TestAProxyPasswordIsRefusedAndNotShown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		noise := rapid.StringMatching(`[0-9a@:/?#% ]{0,4}`)
		url := rapid.SampledFrom([]string{"", "http://", "socks5://"}).Draw(t, "scheme") +
			"ada:" + noise.Draw(t, "before") + "hunter2" + noise.Draw(t, "after") + "@proxy:3128"
		_, err := config.Parse("cluster.yaml", fmt.Appendf(nil, "%s    proxy: {url: %q}\n", oneNode, url))
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("%s gives %v", url, err)
		}
	})
}
