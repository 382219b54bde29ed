package supervisor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/balancer"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/qemu"
)

const (
	apiServerPort = 6443
	dialTimeout   = 10 * time.Second
	// emulatedPause spaces out the checks of an apiserver that is starting under
	// emulation, where each takes a share of its one CPU.
	emulatedPause = time.Second
)

func listenLoopback(port uint16) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
}

// kubernetesPort leads from a loopback port to any apiserver that is ready.
type kubernetesPort struct {
	balancer *balancer.Balancer
	client   http.Client
	pause    time.Duration
}

// serveKubernetes listens on state.APIPort, and sets it if it is zero.
func serveKubernetes(ctx context.Context, state *provision.State, dial localnet.DialFunc) (*kubernetesPort, error) {
	listener, err := listenLoopback(state.APIPort)
	if err != nil {
		return nil, fmt.Errorf("the port in the cluster's kubeconfig is not free (%w); stop what uses it", err)
	}
	state.APIPort = uint16(listener.Addr().(*net.TCPAddr).Port)

	dialText := func(ctx context.Context, text string) (net.Conn, error) {
		addr, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, err
		}
		return dial(ctx, addr)
	}
	k := new(kubernetesPort)
	if state.Accel == qemu.TCG {
		k.pause = emulatedPause
	}
	k.client.Transport = &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return dialText(ctx, addr)
		},
		// The check sends no credentials. Real clients verify the server themselves, end to end.
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout: time.Minute,
		IdleConnTimeout:     time.Minute,
	}
	k.balancer = balancer.New("kubernetes", k.check)
	k.balancer.SetDialer(func(ctx context.Context, s balancer.Server) (net.Conn, error) { return dialText(ctx, s.Addr) })
	go func() {
		if err := k.balancer.Serve(ctx, listener); err != nil {
			slog.Error("the Kubernetes port closed", "error", err)
		}
	}()
	return k, nil
}

// follow offers every machine that might run an apiserver. Roles are in the
// cluster file and may change, so the check tells which do.
func (k *kubernetesPort) follow(running []provision.Machine) {
	var servers []balancer.Server
	for _, m := range running {
		if !m.NAT && !m.Unlisted {
			servers = append(servers, balancer.Server{Name: m.Name, Addr: netip.AddrPortFrom(m.Addresses[0], apiServerPort).String()})
		}
	}
	k.balancer.SetServers(servers)
}

func (k *kubernetesPort) check(ctx context.Context, s balancer.Server) error {
	err := k.ready(ctx, s.Addr)
	if err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(k.pause):
		}
	}
	return err
}

func (k *kubernetesPort) ready(ctx context.Context, addr string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+addr+"/readyz", nil)
	if err != nil {
		return err
	}
	answer, err := k.client.Do(request)
	if err != nil {
		return err
	}
	// A body that is read to its end leaves the connection fit for the next check.
	_, err = io.Copy(io.Discard, io.LimitReader(answer.Body, 1<<20))
	if answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("%w: /readyz answers %s", balancer.ErrUnready, answer.Status)
	}
	return errors.Join(err, answer.Body.Close())
}

func (c *cluster) publish(ctx context.Context, p provision.Publish) error {
	listener, err := listenLoopback(p.HostPort)
	if err != nil {
		return fmt.Errorf("cannot publish port %d (%w); free it, or choose another", p.HostPort, err)
	}
	go accept(ctx, listener, func(client net.Conn) {
		server, err := c.dialTarget(ctx, p)
		if err != nil {
			slog.Info("a published port leads nowhere", "port", p.HostPort, "error", err)
			_ = client.Close()
			return
		}
		localnet.Splice(client, server)
	})
	return nil
}

func (c *cluster) dialTarget(ctx context.Context, p provision.Publish) (net.Conn, error) {
	addr, err := c.target(p)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return c.provider.Dial(ctx, netip.AddrPortFrom(addr, p.Port))
}
