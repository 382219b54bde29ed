package command

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// nodeStatus is one node in `status -o json`. Scripts rely on its names.
type nodeStatus struct {
	Name       string   `json:"name"`
	Address    string   `json:"address"`
	Roles      []string `json:"roles"`
	Version    string   `json:"version"`
	Generation uint64   `json:"generation"`
	Ready      bool     `json:"ready"`
	Etcd       string   `json:"etcd"`
	WaitingFor string   `json:"waitingFor"`

	ImageDrift     bool     `json:"imageDrift,omitempty"`
	OnTrial        bool     `json:"onTrial,omitempty"`
	UpgradeFailure string   `json:"upgradeFailure,omitempty"`
	Notices        []string `json:"notices,omitempty"`

	ConfigDrift      bool     `json:"configDrift,omitempty"`
	DriftFields      []string `json:"driftFields,omitempty"`
	TriedGeneration  uint64   `json:"triedGeneration,omitempty"`
	StagedGeneration uint64   `json:"stagedGeneration,omitempty"`
	UndoneGeneration uint64   `json:"undoneGeneration,omitempty"`
	UndoneReason     string   `json:"undoneReason,omitempty"`
}

func statusCommand() *cobra.Command {
	var wait bool
	var registry registryFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how each node is, and what it waits for",
		Long: `Show how each node is, and what it waits for. Below the table stands where a node's
config or image differs from the cluster file, and which settings it tries or has staged.

A node that is blank or does not answer is listed with that reason, and one that does
not answer makes the command fail. To fail unless all are ready, use --wait.`,
		Args: cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			s := &survey{target: t, answers: make([]answer, len(t.nodes)), configs: make([]comparison, len(t.nodes))}
			var err error
			if wait {
				err = s.await(ctx, cli.NewProgress(cmd.ErrOrStderr()))
				s.compareAll(ctx)
			} else {
				err = s.once(ctx)
			}
			s.readImage(ctx, registry.source(t.project, nil))
			printErr := s.print(cmd)
			s.warn(ctx, cmd)
			return errors.Join(err, printErr)
		}),
	}
	addNodes(cmd, "all")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the nodes are ready")
	registry.add(cmd)
	cli.AddTimeout(cmd, defaultTimeout)
	cli.AddOutput(cmd)
	return cmd
}

type answer struct {
	status *machinev1.StatusResponse
	err    error
}

// survey holds the latest answer of each node.
type survey struct {
	target
	mu      sync.Mutex
	answers []answer
	configs []comparison
	// image is what the cluster file names, unless imageErr says why that is not known.
	image    artifact.Release
	imageErr error
}

// once fails for nodes that refuse or are silent. One that is blank or locked has answered.
func (s *survey) once(ctx context.Context) error {
	return reach.Each(s.nodes, func(i int, node string) error {
		probe := s.router.Probe(node)
		defer probe.Close()
		status, err := probe.Status(ctx)
		if s.answers[i] = (answer{status, err}); err == nil {
			s.compare(ctx, i, probe.Client())
		} else if !errors.Is(err, client.ErrBlank) && !errors.Is(err, client.ErrLocked) {
			return err
		}
		return nil
	})
}

// await returns at a moment when all nodes are ready together.
func (s *survey) await(ctx context.Context, progress *cli.Progress) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	for i := range s.answers {
		s.answers[i].err = errors.New("no answer yet")
	}
	allReady := false
	return reach.Each(s.nodes, func(i int, node string) error {
		err := s.router.Await(ctx, node, func(status *machinev1.StatusResponse, err error) (bool, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if !allReady {
				progress.Step(node, reach.Step(status, err))
				s.answers[i] = answer{status, err}
				if allReady = s.allReady(); allReady {
					stop(nil)
				}
			}
			return allReady, nil
		})
		s.mu.Lock()
		defer s.mu.Unlock()
		if reach.Refused(err) {
			s.answers[i] = answer{err: err}
			stop(errors.New("stopped"))
		}
		if s.answers[i].status.GetReady() {
			return nil
		}
		return err
	})
}

func (s *survey) allReady() bool {
	for _, a := range s.answers {
		if !a.status.GetReady() {
			return false
		}
	}
	return true
}

func (s *survey) row(i int) nodeStatus {
	entry, status := s.project.Cluster.Nodes[s.nodes[i]], s.answers[i].status
	row := nodeStatus{
		Name: s.nodes[i], Address: entry.Address, Roles: status.GetRoles(), Version: status.GetVersion(),
		Generation: status.GetGeneration(), Ready: status.GetReady(), Etcd: "none",
		WaitingFor: reach.WaitingFor(status, s.answers[i].err),
		ImageDrift: s.drifts(i), OnTrial: status.GetOnTrial(), UpgradeFailure: status.GetUpgradeFailure(), Notices: status.GetNotices(),
	}
	s.describeConfig(i, &row)
	if len(row.Roles) == 0 {
		row.Roles = entry.Roles.Strings()
	}
	if addresses := status.GetAddresses(); len(addresses) > 0 {
		row.Address = cmp.Or(row.Address, addresses[0])
	}
	switch status.GetEtcd() {
	case machinev1.EtcdRole_ETCD_ROLE_VOTER:
		row.Etcd = "voter"
	case machinev1.EtcdRole_ETCD_ROLE_LEARNER:
		row.Etcd = "learner"
	case machinev1.EtcdRole_ETCD_ROLE_UNSPECIFIED:
	}
	return row
}

func (s *survey) print(cmd *cobra.Command) error {
	rows := make([]nodeStatus, len(s.nodes))
	for i := range rows {
		rows[i] = s.row(i)
	}
	if cli.WantsJSON(cmd) {
		return cli.PrintJSON(cmd.OutOrStdout(), struct {
			Nodes []nodeStatus `json:"nodes"`
		}{rows})
	}
	table := cli.NewTable(cmd.OutOrStdout(), "NODE", "ADDRESS", "ROLES", "VERSION", "GENERATION", "READY", "ETCD", "WAITING FOR")
	for _, row := range rows {
		generation := ""
		if row.Generation > 0 {
			generation = strconv.FormatUint(row.Generation, 10)
		}
		table.Row(row.Name, row.Address, strings.Join(row.Roles, ","), row.Version, generation, yesNo(row.Ready), row.Etcd, row.WaitingFor)
	}
	return errors.Join(table.Flush(), s.printNotes(cmd))
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

// warn reports what the table has no place for.
func (s *survey) warn(ctx context.Context, cmd *cobra.Command) {
	if s.imageErr != nil {
		cmd.PrintErrln(cli.Clean("warning: cannot tell whether the nodes run the cluster file's image: " + s.imageErr.Error()))
	}
	server, ids := "", map[string]string{}
	for i, node := range s.nodes {
		status := s.answers[i].status
		ids[node] = status.GetClusterId()
		if err := s.configs[i].err; err != nil {
			cmd.PrintErrln(cli.Clean("warning: cannot tell whether " + node + " has the cluster file's config: " + client.Message(err)))
		}
		if !status.GetReady() {
			continue
		}
		for _, fault := range status.GetConfigErrors() {
			cmd.PrintErrf("warning: %s: %s\n", node, cli.Clean(fault))
		}
		if server == "" && s.project.Cluster.Nodes[node].Roles.Server() {
			server = node
		}
	}
	if err := reach.OneCluster(ids); err != nil {
		cmd.PrintErrln(cli.CleanLines("warning: " + err.Error()))
	}
	if server == "" || cmd.Flag("nodes").Changed {
		return
	}
	c, err := s.router.Dial(ctx, server)
	if err != nil {
		return
	}
	defer reach.Close(c)
	for _, stray := range s.router.Unlisted(reach.Joined(ctx, c)) {
		cmd.PrintErrln(cli.Clean("warning: " + stray.Name + ": " + stray.Warning))
	}
}
