package controlplane

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// authenticationConfig lets balancers check health, and nobody else in without credentials.
func authenticationConfig(issuers []config.OIDCIssuer) apiserverv1.AuthenticationConfiguration {
	c := apiserverv1.AuthenticationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiServerConfigV1, Kind: "AuthenticationConfiguration"},
		Anonymous: &apiserverv1.AnonymousAuthConfig{
			Enabled:    true,
			Conditions: []apiserverv1.AnonymousAuthCondition{{Path: "/livez"}, {Path: "/readyz"}, {Path: "/healthz"}},
		},
	}
	for _, issuer := range issuers {
		c.JWT = append(c.JWT, authenticator(issuer))
	}
	return c
}

func authenticator(o config.OIDCIssuer) apiserverv1.JWTAuthenticator {
	prefix := new("oidc:")
	jwt := apiserverv1.JWTAuthenticator{Issuer: apiserverv1.Issuer{
		URL: o.Issuer, CertificateAuthority: o.CA, Audiences: o.Audiences, AudienceMatchPolicy: apiserverv1.AudienceMatchPolicyMatchAny,
	}}
	jwt.ClaimMappings.Username = apiserverv1.PrefixedClaimOrExpression{Claim: cmp.Or(o.UsernameClaim, "sub"), Prefix: cmp.Or(o.UsernamePrefix, prefix)}
	if o.GroupsClaim != "" {
		jwt.ClaimMappings.Groups = apiserverv1.PrefixedClaimOrExpression{Claim: o.GroupsClaim, Prefix: cmp.Or(o.GroupsPrefix, prefix)}
	}
	for _, claim := range slices.Sorted(maps.Keys(o.RequiredClaims)) {
		jwt.ClaimValidationRules = append(jwt.ClaimValidationRules, apiserverv1.ClaimValidationRule{Claim: claim, RequiredValue: o.RequiredClaims[claim]})
	}
	return jwt
}
