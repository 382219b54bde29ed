package access

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const execAPIVersion = "client.authentication.k8s.io/v1"

// Kubeconfig returns one that holds no credential, and has kubectl run osctl for each.
// With a lifetime of zero they last as long as the control planes allow.
func Kubeconfig(ctx context.Context, p *project.Project, lifetime time.Duration) ([]byte, error) {
	cache, err := newCache(p, lifetime)
	if err != nil {
		return nil, err
	}
	ca, err := kubernetesCA(ctx, p)
	if err != nil {
		return nil, err
	}
	program, errProgram := ownPath()
	file, errFile := filepath.Abs(p.File)
	if err := errors.Join(errProgram, errFile); err != nil {
		return nil, err
	}
	plugin := &clientcmdapi.ExecConfig{
		APIVersion: execAPIVersion, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: program, Args: []string{"kubeconfig", "credential", "--file", file},
		InstallHint: "osctl has moved. Make this kubeconfig again, with: osctl kubeconfig",
	}
	if lifetime > 0 {
		plugin.Args = append(plugin.Args, "--lifetime", lifetime.String())
	}
	for name, path := range secrets.KeyVariables() {
		plugin.Env = append(plugin.Env, clientcmdapi.ExecEnvVar{Name: name, Value: path})
	}
	// People come here after a rotation, which may have ended the CA of the certificate that they have.
	cache.drop()
	return p.KubeconfigWith(ca, &clientcmdapi.AuthInfo{Exec: plugin})
}

// ownPath prefers the name in $PATH, which may be a link that outlasts this release of osctl.
func ownPath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if found, err := exec.LookPath("osctl"); err == nil {
		ours, _ := os.Stat(self)
		if theirs, err := os.Stat(found); err == nil && os.SameFile(ours, theirs) {
			return filepath.Abs(found)
		}
	}
	return self, nil
}

// kubernetesCA asks a node only for someone who cannot open the secrets.
func kubernetesCA(ctx context.Context, p *project.Project) (ca string, err error) {
	if s, err := p.Secrets(); err == nil {
		return s.KubernetesCA.Bundle(), nil
	} else if !errors.Is(err, project.ErrNoSecrets) {
		return "", err
	}
	err = askControlPlane(ctx, p, func(c *client.Client) error {
		trust, _, err := heldTrust(ctx, c)
		ca = trust.KubernetesCA
		return err
	})
	return ca, err
}

// askControlPlane calls them in the order in which they answer, until a call succeeds.
func askControlPlane(ctx context.Context, p *project.Project, call func(*client.Client) error) error {
	router, err := reach.New(p, nil)
	if err != nil {
		return err
	}
	defer router.Close()
	nodes := slices.DeleteFunc(p.Names(), func(name string) bool { return !p.Cluster.Nodes[name].Roles.Has(config.RoleControlPlane) })
	if len(nodes) == 0 {
		return fmt.Errorf("%s has no control plane, so the cluster runs no Kubernetes", p.File)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var turn sync.Mutex
	succeeded := false
	err = reach.Each(nodes, func(_ int, node string) error {
		return router.Call(ctx, node, func(c *client.Client) error {
			turn.Lock()
			defer turn.Unlock()
			if succeeded {
				return nil
			}
			err := call(c)
			if succeeded = err == nil; succeeded {
				stop()
			}
			return err
		})
	})
	if succeeded {
		return nil
	}
	return err
}
