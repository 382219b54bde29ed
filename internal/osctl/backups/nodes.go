package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/chunks"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

func (s Shelf) listNodes(ctx context.Context) ([]Entry, error) {
	router, err := s.router()
	if err != nil {
		return nil, err
	}
	defer router.Close()
	nodes := s.etcdNodes()
	if s.Reporting {
		router.Hurry()
	}
	lists := make([][]Entry, len(nodes))
	err = reach.Each(nodes, func(i int, node string) error {
		err := router.Call(ctx, node, func(c *client.Client) error {
			reply, err := recoveryv1.NewRecoveryServiceClient(c.Conn()).ListBackups(ctx, &recoveryv1.ListBackupsRequest{})
			var stored []backup.Stored
			for _, b := range reply.GetBackups() {
				if one, ok := backup.ParseName(b.GetName(), b.GetSize()); ok {
					stored = append(stored, one)
				}
			}
			lists[i] = entries(stored, func(name string) string { return node + ":" + name })
			return err
		})
		if missing := s.Reporting && errors.Is(err, client.ErrUnreachable); err != nil && ctx.Err() == nil && !missing {
			s.Progress.Step(node, "warning: its backups are not listed: "+client.Message(err))
			return nil
		}
		return err
	})
	return slices.Concat(lists...), err
}

// download streams a backup from a node's disk, or for "" a new one.
func (s Shelf) download(ctx context.Context, node, name string) (io.ReadCloser, error) {
	router, err := s.router()
	if err != nil {
		return nil, err
	}
	c, err := router.Connect(ctx, node)
	done := func() { reach.Close(c); router.Close() }
	var parts recoveryv1.RecoveryService_DownloadClient
	if err == nil {
		parts, err = recoveryv1.NewRecoveryServiceClient(c.Conn()).Download(ctx, &recoveryv1.DownloadRequest{Name: name})
	}
	if err != nil {
		done()
		return nil, reach.Named(node, err)
	}
	return stream{chunks.NewReader(nil, func() ([]byte, error) {
		part, err := parts.Recv()
		if errors.Is(err, io.EOF) {
			return nil, io.EOF
		}
		return part.GetData(), reach.Named(node, err)
	}), done}, nil
}

// maker picks the node to make a backup. One that is not ready may be behind the others, and comes last.
func (s Shelf) maker(ctx context.Context, router *reach.Router) (string, error) {
	var voter string
	var faults []error
	for _, node := range s.etcdNodes() {
		probe := router.Probe(node)
		status, err := probe.Status(ctx)
		probe.Close()
		switch {
		case status.GetReady():
			return node, nil
		case status.GetEtcd() == machinev1.EtcdRole_ETCD_ROLE_VOTER && voter == "":
			voter = node
		}
		faults = append(faults, fmt.Errorf("%s: waiting for %s", node, reach.WaitingFor(status, err)))
	}
	if voter == "" {
		return "", errors.Join(append([]error{errors.New("no etcd member answers, so no backup can be made; see: osctl status")}, faults...)...)
	}
	s.Progress.Step(voter, "warning: no etcd node is ready, so this one may lack the latest writes")
	return voter, nil
}
