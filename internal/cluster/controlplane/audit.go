package controlplane

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// AuditLog is the name of the log that the apiserver's audit events go to.
	AuditLog  = "kube-audit"
	auditFile = "audit-policy.json"
)

// secretBodies are the resources whose requests or responses hold credentials.
var secretBodies = []struct{ group, resource string }{
	{"", "secrets"}, {"", "serviceaccounts/token"}, {"authentication.k8s.io", "tokenreviews"},
}

func addAudit(spec *resources.Spec, flags map[string]string, policy config.AuditPolicy) error {
	policy.APIVersion, policy.Kind, policy.Rules = "audit.k8s.io/v1", "Policy", withoutSecrets(policy.Rules)
	text, err := json.Marshal(policy)
	spec.Files[auditFile], spec.SideLog = string(text), AuditLog
	flags["audit-policy-file"], flags["audit-log-path"] = resources.ServiceFile(resources.APIServer, auditFile), resources.SideLogPath
	// machined bounds the log. The apiserver would try to rename the pipe.
	flags["audit-log-maxsize"] = "0"
	return err
}

// withoutSecrets records the same requests as rules, but no credentials: whoever may read a node may read its logs.
func withoutSecrets(rules []config.AuditRule) (safe []config.AuditRule) {
	for _, rule := range rules {
		capped := rule
		capped.Level, capped.Resources = config.AuditMetadata, secretsIn(rule)
		if (rule.Level == config.AuditRequest || rule.Level == config.AuditRequestResponse) && len(capped.Resources) > 0 {
			safe = append(safe, capped)
		}
		safe = append(safe, rule)
	}
	return safe
}

func secretsIn(rule config.AuditRule) (found []config.AuditResources) {
	listed := rule.Resources
	if len(listed)+len(rule.NonResourceURLs) == 0 {
		listed = []config.AuditResources{{Group: "*"}}
	}
	for _, secret := range secretBodies {
		resource, subresource, _ := strings.Cut(secret.resource, "/")
		matches := func(pattern string) bool {
			return pattern == "*" || pattern == secret.resource || pattern == resource+"/*" || (subresource != "" && pattern == "*/"+subresource)
		}
		for _, l := range listed {
			if (l.Group == secret.group || l.Group == "*") && (len(l.Resources) == 0 || slices.ContainsFunc(l.Resources, matches)) {
				found = append(found, config.AuditResources{Group: secret.group, Resources: []string{secret.resource}, ResourceNames: l.ResourceNames})
			}
		}
	}
	return found
}
