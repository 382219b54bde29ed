package config

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// APIServer adjusts the apiserver.
type APIServer struct {
	// Args are flags as "name: value", without the dashes. Each replaces a built-in one of the same name.
	Args map[string]string `json:"args,omitempty"`
	// Files are texts by file name, for flags that take a file. A flag whose value is one of the names gets its path.
	Files map[string]string `json:"files,omitempty"`
	// CertificateNames are host names, wildcards such as *.example.com, and IP addresses
	// for the serving certificate, beside the node's own and the endpoint.
	CertificateNames []string `json:"certificateNames,omitzero"`
	// OIDC lists the OpenID Connect issuers whose ID tokens log people in.
	OIDC []OIDCIssuer `json:"oidc,omitzero"`
	// AuditPolicy is Kubernetes' audit Policy. What it records goes to the log kube-audit.
	AuditPolicy AuditPolicy `json:"auditPolicy,omitzero"`
}

// Audited reports whether the apiserver keeps an audit log.
func (a APIServer) Audited() bool { return len(a.AuditPolicy.Rules) > 0 }

// OIDCIssuer is a provider of ID tokens.
type OIDCIssuer struct {
	// Issuer is the https URL in the tokens' iss claim.
	Issuer string `json:"issuer"`
	// Audiences are client IDs. A token must be meant for one of them.
	Audiences []string `json:"audiences"`
	// CA is the PEM text of the CAs that vouch for the issuer. Without it, the public CAs and extraCAs do.
	CA string `json:"ca,omitempty"`
	// UsernameClaim holds the user's name. The default is sub.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// UsernamePrefix goes before each name, so that none can pass for one of Kubernetes' own.
	// The default is "oidc:", and "" is none.
	UsernamePrefix *string `json:"usernamePrefix,omitempty"`
	// GroupsClaim holds the user's groups. Without it a user is in none.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// GroupsPrefix goes before each group. The default is "oidc:", and "" is none.
	GroupsPrefix *string `json:"groupsPrefix,omitempty"`
	// RequiredClaims are claims that a token must have, with their values.
	RequiredClaims map[string]string `json:"requiredClaims,omitempty"`
}

// AuditPolicy has the fields of Policy in audit.k8s.io/v1, so that one can be pasted in.
type AuditPolicy struct {
	// APIVersion is audit.k8s.io/v1, and may be left out.
	APIVersion string `json:"apiVersion,omitempty"`
	// Kind is Policy, and may be left out.
	Kind string `json:"kind,omitempty"`
	// Rules are tried in order, and the first that matches a request decides. With none, nothing is recorded.
	Rules []AuditRule `json:"rules,omitzero"`
	// OmitStages are the stages of a request that no rule records.
	OmitStages []AuditStage `json:"omitStages,omitzero"`
	// OmitManagedFields leaves managedFields out of the recorded bodies.
	OmitManagedFields *bool `json:"omitManagedFields,omitempty"`
}

// AuditRule gives a level to the requests that match all its lists. An empty list matches all.
type AuditRule struct {
	// Level is how much is recorded. Of Secrets and tokens, never more than Metadata is.
	Level AuditLevel `json:"level"`
	// Users are the names of users.
	Users []string `json:"users,omitempty"`
	// UserGroups are groups, of which the user is in any.
	UserGroups []string `json:"userGroups,omitempty"`
	// Verbs are such as get, list and create.
	Verbs []string `json:"verbs,omitempty"`
	// Resources are kinds of object, by API group.
	Resources []AuditResources `json:"resources,omitempty"`
	// Namespaces are names of namespaces. "" stands for objects that are in none.
	Namespaces []string `json:"namespaces,omitempty"`
	// NonResourceURLs are paths such as /healthz*. A rule with them has no resources or namespaces.
	NonResourceURLs []string `json:"nonResourceURLs,omitempty"`
	// OmitStages are the stages of a request that this rule does not record.
	OmitStages []AuditStage `json:"omitStages,omitempty"`
	// OmitManagedFields overrides the policy's, for this rule.
	OmitManagedFields *bool `json:"omitManagedFields,omitempty"`
}

// AuditResources names objects of one API group.
type AuditResources struct {
	// Group is the API group. The default, "", is the core group.
	Group string `json:"group,omitempty"`
	// Resources are such as pods, pods/log and */scale. The default is all in the group.
	Resources []string `json:"resources,omitempty"`
	// ResourceNames are names of objects. They need resources.
	ResourceNames []string `json:"resourceNames,omitempty"`
}

// AuditLevel says how much of a request is recorded.
type AuditLevel string

// The levels, from least to most.
const (
	AuditNone            AuditLevel = "None"
	AuditMetadata        AuditLevel = "Metadata"
	AuditRequest         AuditLevel = "Request"
	AuditRequestResponse AuditLevel = "RequestResponse"
)

// AuditStage is a point in the handling of a request.
type AuditStage string

// The stages.
const (
	StageRequestReceived  AuditStage = "RequestReceived"
	StageResponseStarted  AuditStage = "ResponseStarted"
	StageResponseComplete AuditStage = "ResponseComplete"
	StagePanic            AuditStage = "Panic"
)

// maxIssuers is the apiserver's own limit.
const maxIssuers = 64

func (r *report) checkAPIServer(p path, a APIServer) {
	for i, name := range a.CertificateNames {
		if problem := certificateNameProblem(name); problem != "" {
			r.value(p.to("certificateNames").item(i), "certificate name %s %s", quote(name), problem)
		}
	}
	r.checkOIDC(p.to("oidc"), a.OIDC)
	r.checkAuditPolicy(p.to("auditPolicy"), a.AuditPolicy)
}

func certificateNameProblem(name string) string {
	domain, wildcard := strings.CutPrefix(name, "*.")
	if _, err := netip.ParseAddr(domain); (err == nil && wildcard) || strings.HasSuffix(name, ".") || strings.Contains(name, "://") {
		return "is neither an IP address nor a host name; write one such as 192.0.2.10, k8s.example.com or *.example.com"
	}
	return strings.Replace(hostProblem(domain), "the ports of a node are fixed", "a certificate holds for every port", 1)
}

func (r *report) checkOIDC(p path, issuers []OIDCIssuer) {
	if len(issuers) > maxIssuers {
		r.value(p, "%s has %d issuers, but the apiserver takes only %d; remove the others", p, len(issuers), maxIssuers)
		return
	}
	for i, issuer := range issuers {
		r.checkIssuer(p.item(i), issuer)
		if issuer.Issuer != "" && slices.ContainsFunc(issuers[:i], func(other OIDCIssuer) bool { return other.Issuer == issuer.Issuer }) {
			r.value(p.item(i).to("issuer"), "issuer %s is repeated in %s; keep one, with the audiences of both", quote(issuer.Issuer), p)
		}
	}
}

func (r *report) checkIssuer(p path, o OIDCIssuer) {
	if !isIssuerURL(o.Issuer) {
		r.value(p.to("issuer"), "%s must be the https URL in the tokens' iss claim, such as https://login.example.com, with no user, query or /.well-known", p.to("issuer"))
	}
	if len(o.Audiences) == 0 {
		r.value(p.to("audiences"), "%s has no audiences; list the client ID that the tokens are made for, as in audiences: [kubernetes]", p)
	}
	seen := map[string]bool{"": true}
	for i, audience := range o.Audiences {
		if seen[audience] {
			r.value(p.to("audiences").item(i), "%s is empty or repeated; remove it", p.to("audiences").item(i))
		}
		seen[audience] = true
	}
	if problem := bundleProblem(o.CA); problem != "" && o.CA != "" {
		r.value(p.to("ca"), "%s %s", p.to("ca"), problem)
	}
	if o.GroupsPrefix != nil && o.GroupsClaim == "" {
		r.key(p.to("groupsPrefix"), "%s has no effect without groupsClaim; name the claim that holds the groups", p.to("groupsPrefix"))
	}
	if _, unnamed := o.RequiredClaims[""]; unnamed {
		r.key(p.to("requiredClaims", ""), "a claim in %s has no name; give it one", p.to("requiredClaims"))
	}
}

func isIssuerURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil &&
		!strings.ContainsAny(text, "?# ") && !strings.Contains(u.Path, "/.well-known/")
}

func (r *report) checkAuditPolicy(p path, policy AuditPolicy) {
	if policy.APIVersion != "" {
		oneOf(r, p.to("apiVersion"), policy.APIVersion, "audit.k8s.io/v1")
	}
	if policy.Kind != "" {
		oneOf(r, p.to("kind"), policy.Kind, "Policy")
	}
	r.checkStages(p.to("omitStages"), policy.OmitStages)
	for i, rule := range policy.Rules {
		r.checkAuditRule(p.to("rules").item(i), rule)
	}
}

func (r *report) checkStages(p path, stages []AuditStage) {
	for i, stage := range stages {
		oneOf(r, p.item(i), stage, StageRequestReceived, StageResponseStarted, StageResponseComplete, StagePanic)
	}
}

func (r *report) checkAuditRule(p path, rule AuditRule) {
	oneOf(r, p.to("level"), rule.Level, AuditNone, AuditMetadata, AuditRequest, AuditRequestResponse)
	r.checkStages(p.to("omitStages"), rule.OmitStages)
	urls := p.to("nonResourceURLs")
	if len(rule.NonResourceURLs) > 0 && len(rule.Resources)+len(rule.Namespaces) > 0 {
		r.key(urls, "%s has nonResourceURLs beside resources or namespaces, and no request has both; make two rules of it", p)
	}
	for i, text := range rule.NonResourceURLs {
		if text != "*" && (!strings.HasPrefix(text, "/") || strings.Contains(text[:len(text)-1], "*")) {
			r.value(urls.item(i), `%s cannot be %s; write a path that starts with "/", with "*" only at its end`, urls.item(i), quote(text))
		}
	}
	for i, group := range rule.Resources {
		item := p.to("resources").item(i)
		if group.Group != "" && group.Group != "*" && !isDNSName(group.Group) {
			r.value(item.to("group"), `%s cannot be %s; write an API group without its version, such as apps, or "" for the core group`, item.to("group"), quote(group.Group))
		}
		if len(group.ResourceNames) > 0 && len(group.Resources) == 0 {
			r.key(item.to("resourceNames"), "%s has resourceNames but no resources; say what they are names of", item)
		}
	}
}
