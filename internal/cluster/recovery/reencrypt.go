package recovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/resources"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
)

const (
	secretsPrefix = "/registry/secrets/"
	// secretsPage bounds the memory, as a Secret may have a megabyte.
	secretsPage = 20
)

// Reencrypt implements recoveryv1.RecoveryServiceServer. It goes by what etcd
// holds, so a call that rewrites nothing proves that no other key is needed.
func (s *Server) Reencrypt(ctx context.Context, request *recoveryv1.ReencryptRequest) (*recoveryv1.ReencryptResponse, error) {
	cfg, _ := resources.Config.Get(s.Graph)
	if keys := cfg.Secrets.ControlPlane; keys == nil || keys.EncryptionKeys[0].Name != request.GetKey() {
		return nil, refusal(errors.New("the node is no control plane that encrypts with that key; run: osctl apply-config"))
	}
	kubernetes, err := s.kubernetes()
	if err != nil {
		return nil, err
	}
	defer kubernetes.Close()
	reply := &recoveryv1.ReencryptResponse{}
	current := []byte("k8s:enc:secretbox:v1:" + request.GetKey() + ":")
	for from := secretsPrefix; ; {
		page, err := s.secretsFrom(ctx, from)
		if err != nil {
			return nil, notYet(etcd.ErrNoQuorum.Error())
		}
		for _, kv := range page.Kvs {
			if from = string(kv.Key) + "\x00"; bytes.HasPrefix(kv.Value, current) {
				continue
			}
			if err := rewrite(ctx, kubernetes, strings.TrimPrefix(string(kv.Key), secretsPrefix)); err != nil {
				return nil, err
			}
			reply.Rewritten++
		}
		if !page.More {
			return reply, nil
		}
	}
}

func (s *Server) secretsFrom(ctx context.Context, from string) (*clientv3.GetResponse, error) {
	client, err := s.Etcd.Cluster()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(secretsPrefix)), clientv3.WithLimit(secretsPage))
}

// rewrite changes nothing. The apiserver stores an object anew all the same if an old key had encrypted it.
func rewrite(ctx context.Context, kubernetes *kubeapi.Client, key string) error {
	namespace, name, _ := strings.Cut(key, "/")
	err := kubernetes.Patch(ctx, "/api/v1/namespaces/"+namespace+"/secrets/"+name, kubeapi.Op{Op: "test", Path: "/metadata/name", Value: name})
	switch {
	case err == nil, kubeapi.IsNotFound(err):
		return nil
	case passing(err):
		return notYet(err.Error())
	}
	return refusal(fmt.Errorf("the Secret %s cannot be rewritten: %w; mend or delete it, and run the command again", key, err))
}
