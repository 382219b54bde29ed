// Command status shows how to use the Go client. It prints how one node is.
//
//	go run ./examples/status CLUSTER_FILE KEY_FILE NODE [ADDRESS]
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func main() {
	args := append(os.Args[1:], "")
	if len(args) != 4 && len(args) != 5 {
		fmt.Fprintln(os.Stderr, "usage: status CLUSTER_FILE KEY_FILE NODE [ADDRESS]")
		os.Exit(2)
	}
	if err := run(args[0], args[1], args[2], args[3]); err != nil {
		// Message puts gRPC's errors in plain words.
		fmt.Fprintln(os.Stderr, client.Message(err))
		os.Exit(1)
	}
}

func run(clusterFile, keyFile, node, address string) error {
	cluster, err := config.Load(clusterFile)
	if err != nil {
		return err
	}
	if address == "" {
		address = cluster.Nodes[node].Address
	}
	if address == "" {
		return fmt.Errorf("%s has no address for %q; give one after its name", clusterFile, node)
	}
	text, err := os.ReadFile(keyFile)
	if err != nil {
		return err
	}
	key, err := identity.ParsePrivateKey(text)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// Dial returns once the machine has proved to be this node of this cluster.
	c, err := client.Dial(ctx, address, client.AsPerson(key, cluster.Trust.ID, cluster.Trust.MachineCAs, node))
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()

	// The node's other services take c.Conn(), as in statsv1.NewStatsServiceClient(c.Conn()).
	status, err := c.Status(ctx, &machinev1.StatusRequest{})
	if err != nil {
		return err
	}
	fmt.Printf("%q runs %q at generation %d; ready: %t\n", status.GetName(), status.GetVersion(), status.GetGeneration(), status.GetReady())
	for _, wait := range status.GetWaitingFor() {
		fmt.Printf("waiting for %q\n", wait.GetReason())
	}
	return nil
}
