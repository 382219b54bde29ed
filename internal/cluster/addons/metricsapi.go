package addons

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/pki"
)

const (
	apiServices    = "/apis/apiregistration.k8s.io/v1/apiservices"
	metricsAPIName = "v1beta1.metrics.k8s.io"
	metricsAPIPath = apiServices + "/" + metricsAPIName
)

// apiService is the part of that type which is needed here. Upstream's would bring a module into machined.
type apiService struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		Group                string      `json:"group"`
		Version              string      `json:"version"`
		GroupPriorityMinimum int         `json:"groupPriorityMinimum"`
		VersionPriority      int         `json:"versionPriority"`
		Service              serviceName `json:"service"`
		CABundle             []byte      `json:"caBundle"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status,omitzero"`
}

type serviceName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

var (
	metricsService = serviceName{metav1.NamespaceSystem, pki.MetricsService}
	metricsAPIs    = kubeapi.Collection[apiService]{
		Path: apiServices, Selector: "metadata.name=" + metricsAPIName,
		Meta: func(a *apiService) *metav1.ObjectMeta { return &a.Metadata },
	}
)

// metricsAPI is who serves metrics.k8s.io. The zero value is nobody.
type metricsAPI struct {
	uid           types.UID
	ours, foreign bool
	ca            []byte
	// unavailable is the apiservers' word for why they cannot use it.
	unavailable string
}

func keepMetricsAPI(a *apiService) metricsAPI {
	ours := a.Spec.Service == metricsService
	kept := metricsAPI{uid: a.Metadata.UID, ours: ours, foreign: !ours, ca: a.Spec.CABundle}
	for _, condition := range a.Status.Conditions {
		if condition.Type == "Available" && condition.Status == metav1.ConditionFalse {
			kept.unavailable = condition.Reason
		}
	}
	return kept
}

// register has the apiservers send the API's requests to our pods, which they verify by ca.
func (m metricsAPI) register(ctx context.Context, client *kubeapi.Client, ca []byte) error {
	wanted := apiService{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiregistration.k8s.io/v1", Kind: "APIService"},
		Metadata: metav1.ObjectMeta{Name: metricsAPIName},
	}
	wanted.Spec.Group, wanted.Spec.Version = "metrics.k8s.io", "v1beta1"
	wanted.Spec.GroupPriorityMinimum, wanted.Spec.VersionPriority = 100, 100
	wanted.Spec.Service, wanted.Spec.CABundle = metricsService, ca
	if !m.ours {
		// Unlike applying, this takes nothing from someone who was faster.
		if err := client.Create(ctx, apiServices, wanted); kubeapi.Code(err) != http.StatusConflict {
			return err
		}
		return nil
	}
	if bytes.Equal(m.ca, ca) {
		return nil
	}
	manifest, err := json.Marshal(wanted)
	if err != nil {
		return err
	}
	return client.Apply(ctx, metricsAPIPath, manifest)
}

// withdraw deletes the APIService if it is ours.
func (m metricsAPI) withdraw(ctx context.Context, client *kubeapi.Client) error {
	if !m.ours {
		return nil
	}
	return client.DeleteUID(ctx, metricsAPIPath, m.uid)
}
