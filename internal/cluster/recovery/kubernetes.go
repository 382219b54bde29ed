package recovery

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/resources"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
)

// publishedCAs is written again by the apiservers as soon as it is gone.
const publishedCAs = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"

func (s *Server) kubernetes() (*kubeapi.Client, error) {
	if cfg, _ := resources.Config.Get(s.Graph); cfg.Secrets.ControlPlane == nil {
		return nil, refusal(errors.New("the node is no control plane; ask one that is"))
	}
	admin, issued := resources.Credentials.GetID(s.Graph, resources.Admin)
	if !issued {
		return nil, notYet("the node has yet to issue its certificates")
	}
	kubernetes, err := kubeapi.New(admin.Kubeconfig)
	return kubernetes, refusal(err)
}

// passing reports whether the apiserver was away or busy.
func passing(err error) bool {
	code := kubeapi.Code(err)
	return code == 0 || code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout
}

// ForgetCAs implements recoveryv1.RecoveryServiceServer.
func (s *Server) ForgetCAs(ctx context.Context, _ *recoveryv1.ForgetCAsRequest) (*recoveryv1.ForgetCAsResponse, error) {
	kubernetes, err := s.kubernetes()
	if err != nil {
		return nil, err
	}
	defer kubernetes.Close()
	switch err := kubernetes.Delete(ctx, publishedCAs); {
	case err == nil:
		return &recoveryv1.ForgetCAsResponse{}, nil
	case passing(err):
		return nil, notYet(err.Error())
	default:
		return nil, refusal(fmt.Errorf("the list of CAs for aggregated APIs cannot be renewed: %w; mend that, and run the command again", err))
	}
}
