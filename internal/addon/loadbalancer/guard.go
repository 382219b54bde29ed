package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	guardName = "keelson-node-ports"
	// guardDelay covers the second after which an apiserver reads its policies again.
	guardDelay = 2 * time.Second
)

// guard is the admission policy that keeps a Service on the nodes' addresses from
// being edited to one of their own ports. kube-proxy follows such an edit before
// the status can be withdrawn, and could cut the very connections needed for that.
//
// It is made for the first such Service, so a cluster without one pays nothing.
type guard struct {
	client kubernetes.Interface
	// raised says that it is known to be in force.
	raised bool
}

// guardRule has no port from a Node's status, or one worker could have any port refused.
func guardRule() (rule, message string) {
	var names []string
	for _, p := range slices.Sorted(maps.Keys(ownPorts)) {
		names = append(names, string(p))
	}
	rule = fmt.Sprintf(`!object.spec.ports.exists(p, string(p.port) + "/" + p.protocol in ["%s"])`, strings.Join(names, `", "`))
	return rule, "this Service answers at the nodes' addresses, where these ports are the nodes' own: " + strings.Join(names, ", ") +
		"; use another port, or give Services addresses of their own with addons.loadBalancer.pool"
}

// raise returns once the policy is in force.
func (g *guard) raise(ctx context.Context) error {
	if g.raised {
		return nil
	}
	rule, message := guardRule()
	concerned := fmt.Sprintf(`object.spec.type == "LoadBalancer" && has(oldObject.status.conditions) && `+
		`oldObject.status.conditions.exists(c, c.type == %q && c.reason == %q)`, conditionType, onNodes)
	policy := apply.ValidatingAdmissionPolicy(guardName).WithSpec(apply.ValidatingAdmissionPolicySpec().
		WithMatchConstraints(apply.MatchResources().WithResourceRules(apply.NamedRuleWithOperations().
			WithOperations(admissionv1.Update).WithAPIGroups("").WithAPIVersions("v1").WithResources("services"))).
		WithMatchConditions(apply.MatchCondition().WithName("on-the-nodes").WithExpression(concerned)).
		WithValidations(apply.Validation().WithExpression(rule).WithMessage(message)))
	binding := apply.ValidatingAdmissionPolicyBinding(guardName).WithSpec(apply.ValidatingAdmissionPolicyBindingSpec().
		WithPolicyName(guardName).WithValidationActions(admissionv1.Deny))

	api, options := g.client.AdmissionregistrationV1(), metav1.ApplyOptions{FieldManager: "keelson", Force: true}
	_, err := api.ValidatingAdmissionPolicies().Apply(ctx, policy, options)
	if err == nil {
		_, err = api.ValidatingAdmissionPolicyBindings().Apply(ctx, binding, options)
	}
	if err != nil {
		return fmt.Errorf("guarding the nodes' own ports with the ValidatingAdmissionPolicy %s: %w", guardName, err)
	}
	if err = pause(ctx, guardDelay); err == nil {
		g.raised = true
	}
	return err
}

func (g *guard) lower(ctx context.Context) error {
	api := g.client.AdmissionregistrationV1()
	return errors.Join(slices.DeleteFunc([]error{
		api.ValidatingAdmissionPolicyBindings().Delete(ctx, guardName, metav1.DeleteOptions{}),
		api.ValidatingAdmissionPolicies().Delete(ctx, guardName, metav1.DeleteOptions{}),
	}, apierrors.IsNotFound)...)
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
