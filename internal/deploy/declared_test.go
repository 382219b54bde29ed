package deploy

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestAnySecretArrivesWholeAndIsNeverShown(t *testing.T) {
	objects := document.Pack([]byte(`[{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"},
		"data": {"a": "${keelson.secret.x}", "plain": "YQ=="}, "stringData": {"b": "user:${keelson.secret.x}"}}]`))
	rapid.Check(t, func(t *rapid.T) {
		value := "hunter" + rapid.OneOf(rapid.String(), rapid.Just(`", "kind": "${keelson.secret.x}`)).Draw(t, "value")
		d, err := declare(handover.Job{
			Deploy:  document.Deploy{Manifests: map[string]document.Manifest{"m": {Objects: objects}}},
			Secrets: document.DeploySecrets{Serial: 7, Values: map[string]string{"x": value}},
		})
		if err != nil {
			t.Fatal(err)
		}
		o, err := d.fill(d.objects["m"][0])
		if err != nil {
			t.Fatal(err)
		}
		encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
		data, _, _ := unstructured.NestedStringMap(o.Object, "data")
		if data["a"] != encode(value) || data["b"] != encode("user:"+value) || data["plain"] != "YQ==" || o.Object["stringData"] != nil || d.claim.Serial != 7 {
			t.Fatalf("the Secret is %v, at serial %d", o.Object, d.claim.Serial)
		}
		if shown := d.redact(fmt.Sprintf("%s %q %s", value, value, data["a"])); strings.Contains(shown, "hunter") || strings.Contains(shown, encode("hunter")) {
			t.Fatalf("a message reads %s", shown)
		}
	})
}
