// Package metricsserver is upstream's metrics-server with one more flag, which
// has it reach the kubelets through a control plane's tunnel.
package metricsserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/pflag"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/logs"
	"sigs.k8s.io/metrics-server/cmd/metrics-server/app/options"
)

// connectTimeout outlasts the tunnel's own patience, so that its words come back.
const connectTimeout = time.Minute

// Main runs metrics-server with the flags in os.Args, and returns the exit code.
func Main() int {
	logs.InitLogs()
	defer logs.FlushLogs()
	opts, flags := options.NewOptions(), pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
	for _, set := range opts.Flags().FlagSets {
		flags.AddFlagSet(set)
	}
	tunnel := flags.String("kubelet-tunnel", "", "A Unix socket that takes HTTP CONNECT, through which to reach the kubelets.")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	if err := run(opts, *tunnel); err != nil {
		fmt.Fprintln(os.Stderr, "metrics-server:", err)
		return 1
	}
	return 0
}

func run(opts *options.Options, tunnel string) error {
	if err := errors.Join(opts.Validate()...); err != nil {
		return err
	}
	config, err := opts.ServerConfig()
	if err != nil {
		return err
	}
	if tunnel != "" {
		config.Kubelet.Client.Dial = func(ctx context.Context, _, address string) (net.Conn, error) { return connect(ctx, tunnel, address) }
	}
	server, err := config.Complete()
	if err != nil {
		return err
	}
	return server.RunUntil(genericapiserver.SetupSignalHandler())
}

func connect(ctx context.Context, socket, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(connectTimeout)), ask(conn, address), conn.SetDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// ask loses nothing to its buffer, since in TLS the client speaks first.
func ask(conn net.Conn, address string) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address); err != nil {
		return err
	}
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // The body is the connection.
	if err == nil && answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("the tunnel answered %s", answer.Status)
	}
	return err
}
