package controlplane

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func inputsOf(n config.Node) inputs {
	return inputs{
		settings:  document.Settings{Network: config.DefaultNetwork(), Spec: n},
		addresses: resources.AddressSet{Node: []netip.Addr{netip.MustParseAddr("192.0.2.1")}},
		files:     map[string]resources.CredentialFiles{resources.Scheduler: {Kubeconfig: "/kubeconfig"}},
	}
}

func TestTheAPIServerTakesTheIssuers(t *testing.T) {
	spec := must(apiServerSpec(inputsOf(config.Node{APIServer: config.APIServer{OIDC: []config.OIDCIssuer{
		{Issuer: "https://a.example", Audiences: []string{"k"}},
		{
			Issuer: "https://b.example/realm", Audiences: []string{"k", "l"}, UsernameClaim: "email", UsernamePrefix: new(""),
			GroupsClaim: "teams", RequiredClaims: map[string]string{"hd": "b.example"},
		},
	}}})))
	known, c := runtime.NewScheme(), &apiserver.AuthenticationConfiguration{}
	install.Install(known)
	must(0, runtime.DecodeInto(serializer.NewCodecFactory(known, serializer.EnableStrict).UniversalDecoder(), []byte(spec.Files[authenticationFile]), c))
	if faults := validation.ValidateAuthenticationConfiguration(authenticationcel.NewDefaultCompiler(), c, nil); len(faults) > 0 {
		t.Fatal(faults)
	}
	a, b := c.JWT[0].ClaimMappings, c.JWT[1].ClaimMappings
	got := []string{*a.Username.Prefix, a.Username.Claim, a.Groups.Claim, *b.Username.Prefix, b.Username.Claim, *b.Groups.Prefix, b.Groups.Claim, c.JWT[1].ClaimValidationRules[0].RequiredValue}
	if want := []string{"oidc:", "sub", "", "", "email", "oidc:", "teams", "b.example"}; !slices.Equal(got, want) || len(c.Anonymous.Conditions) == 0 || !spec.Customized {
		t.Errorf("got %q in %+v", got, spec)
	}
}

func TestCertificateNamesAndEmptyListsRestartNothing(t *testing.T) {
	own := config.APIServer{CertificateNames: []string{"a.example"}, OIDC: []config.OIDCIssuer{}, AuditPolicy: config.AuditPolicy{Kind: "Policy"}}
	if before, after := must(apiServerSpec(inputsOf(config.Node{}))), must(apiServerSpec(inputsOf(config.Node{APIServer: own}))); !reflect.DeepEqual(before, after) {
		t.Errorf("%+v became %+v", before, after)
	}
}

func TestTheSchedulerTakesItsConfig(t *testing.T) {
	spec := must(schedulerSpec(inputsOf(config.Node{Scheduler: config.Scheduler{
		Config: []byte(`{"profiles": [{"schedulerName": "mine"}], "clientConnection": {"qps": 9}, "leaderElection": {"leaderElect": false}}`),
	}})))
	object, _, err := scheme.Codecs.UniversalDecoder().Decode([]byte(spec.Files[schedulerFile]), nil, nil)
	c := must(object, err).(*schedulerconfig.KubeSchedulerConfiguration)
	if c.Profiles[0].SchedulerName != "mine" || c.ClientConnection.Kubeconfig != "/kubeconfig" || c.ClientConnection.QPS != 9 || c.EnableProfiling ||
		!slices.Contains(spec.Args, "--leader-elect=false") || !spec.Customized {
		t.Errorf("got %+v with %v", c, spec.Args)
	}
}

func drawRule(t *rapid.T) config.AuditRule {
	some := func(words ...string) []string { return rapid.SliceOfN(rapid.SampledFrom(words), 0, 2).Draw(t, "words") }
	rule := config.AuditRule{
		Level: rapid.SampledFrom([]config.AuditLevel{config.AuditRequestResponse, config.AuditRequest, config.AuditMetadata, config.AuditNone}).Draw(t, "level"),
		Verbs: some("get", "create"),
	}
	if rapid.IntRange(0, 5).Draw(t, "urls") == 5 {
		rule.NonResourceURLs = []string{"*"}
		return rule
	}
	for _, group := range some("", "*", "authentication.k8s.io") {
		listed := config.AuditResources{Group: group, Resources: some("*", "secrets", "secrets/*", "*/token", "serviceaccounts", "serviceaccounts/*", "tokenreviews", "pods")}
		if len(listed.Resources) > 0 {
			listed.ResourceNames = some("a", "b")
		}
		rule.Resources = append(rule.Resources, listed)
	}
	return rule
}

// The judge is the apiserver's own evaluator.
func TestTheAuditLogHasEveryRequestAndNoCredential(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		written := config.AuditPolicy{APIVersion: "audit.k8s.io/v1", Kind: "Policy", Rules: rapid.SliceOfN(rapid.Custom(drawRule), 1, 3).Draw(t, "rules")}
		spec := must(apiServerSpec(inputsOf(config.Node{APIServer: config.APIServer{AuditPolicy: written}})))
		asked := policy.NewPolicyRuleEvaluator(must(policy.LoadPolicyFromBytes(must(json.Marshal(written)))))
		inForce := policy.NewPolicyRuleEvaluator(must(policy.LoadPolicyFromBytes([]byte(spec.Files[auditFile]))))
		for request, secret := range map[[3]string]bool{
			{"", "secrets", ""}: true, {"", "serviceaccounts", "token"}: true, {"authentication.k8s.io", "tokenreviews", ""}: true,
			{"", "serviceaccounts", ""}: false, {"", "pods", ""}: false, {"example.com", "secrets", ""}: false, {"", "", ""}: false,
		} {
			for _, name := range []string{"a", "c"} {
				attributes := authorizer.AttributesRecord{
					User: &user.DefaultInfo{}, Verb: "create", Name: name, Path: "/",
					ResourceRequest: request[1] != "", APIGroup: request[0], Resource: request[1], Subresource: request[2],
				}
				want := asked.EvaluatePolicyRule(attributes).Level
				if secret && want.GreaterOrEqual(audit.LevelRequest) {
					want = audit.LevelMetadata
				}
				if got := inForce.EvaluatePolicyRule(attributes).Level; got != want {
					t.Fatalf("%v named %s gets %s, want %s, under %s", request, name, got, want, spec.Files[auditFile])
				}
			}
		}
	})
}
