package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/media"
	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/namespace"
	"github.com/keelson-os/keelson/internal/provision/qemu"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func createCommand() *cobra.Command {
	o := newCreateOptions()
	cmd := &cobra.Command{
		Use:   "create DIR",
		Short: "Boot a new cluster, and wait until every node is ready",
		Long: "Boot a new cluster, and wait until every node is ready.\n\n" +
			"DIR gets cluster.yaml, secrets.age, kubeconfig, and the machines' disks.",
		Args: cli.Args("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	f := cmd.Flags()
	f.Var(o.provider, "provider", "what runs the nodes; namespace needs root")
	f.IntVar(&o.controlPlanes, "control-planes", o.controlPlanes, "how many nodes with all three roles: cp1, cp2, ...")
	f.IntVar(&o.workers, "workers", 0, "how many workers: w1, w2, ...")
	f.IntVar(&o.etcd, "etcd", 0, "how many nodes with only etcd: etcd1, etcd2, ...")
	o.hardware.addFlags(f)
	f.StringVar(&o.image, "image", "", "the disk image or ISO `FILE`, or for namespace an unpacked root (default: the one installed with osctl)")
	f.StringVar(&o.memory, "memory", o.memory, "the memory `SIZE` of each QEMU machine")
	f.IntVar(&o.nics, "nics", o.nics, "how many network cards each QEMU machine has; only the first gets a lease")
	f.Var(o.accel, "accel", "how QEMU runs the machines; also $OSCTL_ACCEL")
	f.StringArrayVar(&o.publish, "publish", nil, "forward a loopback port to a node, as `HOSTPORT:NODE:PORT`; NODE may be a load balancer's IPv4 address; may be repeated")
	f.BoolVar(&o.isolated, "isolated", false, "let no packet leave the cluster's own network")
	f.StringVar(&o.rtc, "rtc", "", "start the QEMU machines' clocks at this `DATE`, at every power on")
	f.BoolVar(&o.noNTP, "no-ntp", false, "have the QEMU gateway keep silent on NTP")
	f.BoolVar(&o.dhcp, "dhcp", false, "have nodes in namespaces set up their own card, by DHCP or the cluster file's links")
	f.BoolVar(&o.blank, "blank", false, "boot and write the files, but leave apply-config to you")
	f.Var(o.cni, "cni", "the pod network")
	f.Var(o.tunnel, "tunnel", "what the apiserver reaches through the tunnel")
	f.Var(o.family, "ip-family", "the IP versions of nodes, pods and Services")
	cli.AddTimeout(cmd, 20*time.Minute)
	return cmd
}

func (o *createOptions) run(cmd *cobra.Command, path string) error {
	dir, err := provision.NewDir(path)
	if err != nil {
		return err
	}
	state, file, err := o.plan(dir)
	if err != nil {
		return err
	}
	if err := checkVacant(dir, path); err != nil {
		return err
	}
	if err := o.checkHost(cmd, state); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	// Links on the way can be resolved only now that the folder exists.
	if dir, err = provision.NewDir(path); err != nil {
		return err
	}
	if _, err := project.Create(path, file); err != nil {
		removeIfEmpty(dir)
		return err
	}

	ctx, cancel := cli.WithTimeout(cmd)
	defer cancel()
	c := &cluster{dir: dir, file: filepath.Join(path, clusterFile), state: state}
	progress := cli.NewProgress(cmd.ErrOrStderr())
	p, err := c.build(ctx, progress)
	if err != nil {
		if cleanErr := destroy(context.WithoutCancel(ctx), dir); cleanErr != nil {
			return fmt.Errorf("%w\nCleaning up failed too (%w). Try again: osctl cluster destroy %s", err, cleanErr, path)
		}
		return fmt.Errorf("%w\nNothing was left behind", err)
	}
	if err := o.bringUp(ctx, c, p, progress); err != nil {
		return fmt.Errorf("%w\nThe cluster is left as it is.\n  Look:   osctl -f %[2]s status; osctl -f %[2]s cluster console NODE\n"+
			"  Go on:  osctl -f %[2]s apply-config\n  Remove: osctl cluster destroy %[2]s", err, path)
	}
	return o.printNextSteps(cmd, dir, file)
}

func checkVacant(dir provision.Dir, path string) error {
	if _, err := provision.Load(dir); err == nil {
		return fmt.Errorf("%s already holds a local cluster; choose another folder, or remove it: osctl cluster destroy %[1]s", path)
	}
	// Destroy removes these, so none may be someone else's.
	for _, name := range []string{clusterFile, secretsFile, kubeconfigFile, filepath.Base(dir.Machines())} {
		if _, err := os.Lstat(filepath.Join(path, name)); err == nil {
			return fmt.Errorf("%s already exists, and is never overwritten; choose another folder", filepath.Join(path, name))
		}
	}
	return nil
}

// checkHost finds the image and the accelerator, before anything is written.
func (o *createOptions) checkHost(cmd *cobra.Command, state *provision.State) (err error) {
	if err := provision.CheckSystem(); err != nil {
		return err
	}
	if state.Image, err = media.Find(o.image, defaultImage(state)); err != nil {
		return err
	}
	if state.Provider == provision.Namespace {
		return namespace.Check(state.Image)
	}
	if env := os.Getenv("OSCTL_ACCEL"); env != "" && !cmd.Flags().Changed("accel") {
		if err := o.accel.Set(env); err != nil {
			return cli.Usagef("$OSCTL_ACCEL is %q; %w", env, err)
		}
	}
	if err := checkQEMU(state); err != nil {
		return err
	}
	var warning string
	if state.Accel, warning, err = qemu.ChooseAccel(o.accel.String()); warning != "" {
		cmd.PrintErrln("warning:", warning)
	}
	return err
}

// build writes the machines and the kubeconfig, and powers every machine on.
func (c *cluster) build(ctx context.Context, progress *cli.Progress) (*project.Project, error) {
	if err := c.writeMachines(); err != nil {
		return nil, err
	}
	if err := supervisor.Launch(ctx, c.dir); err != nil {
		return nil, err
	}
	// Only from now on does a project see that its cluster is local, and on which port.
	p, err := project.Open(c.file)
	if err != nil {
		return nil, err
	}
	if err := p.WriteLocalKubeconfig(); err != nil {
		return nil, err
	}
	for _, m := range c.state.Machines {
		seed, err := seedOptions{}.seed(p, m)
		if err != nil {
			return nil, err
		}
		progress.Step(m.Name, "booting at "+m.Addresses[0].String())
		if err := c.do(ctx, supervisor.Request{Op: supervisor.OpWipe, Name: m.Name, Seed: seed}); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (c *cluster) writeMachines() error {
	if err := os.Mkdir(c.dir.Machines(), 0o700); err != nil {
		return err
	}
	// The files beside this folder are meant for git. Disks and seeds are not.
	err := errors.Join(c.state.Save(c.dir), os.WriteFile(c.dir.Machines(".gitignore"), []byte("*\n"), 0o600))
	if err == nil && c.state.Provider == provision.QEMU {
		err = c.importImage()
	}
	return err
}

func (o *createOptions) bringUp(ctx context.Context, c *cluster, p *project.Project, progress *cli.Progress) error {
	return c.whileRunning(ctx, c.state.Machines, func(ctx context.Context) error {
		if err := c.awaitBoot(ctx, progress, c.state.Machines); err != nil || o.blank {
			return err
		}
		return apply.Run(ctx, p, apply.Options{Progress: progress})
	})
}

func (o *createOptions) printNextSteps(cmd *cobra.Command, dir provision.Dir, file config.Cluster) error {
	text := fmt.Sprintf("Cluster %s is ready. To use it:\n", file.Name)
	if o.blank {
		text = fmt.Sprintf("The nodes of cluster %s are blank. To set them up:\n", file.Name)
	}
	text += fmt.Sprintf("  export OSCTL_CLUSTER=%q KUBECONFIG=%q\n", filepath.Join(string(dir), clusterFile), filepath.Join(string(dir), kubeconfigFile))
	if o.blank {
		text += "  osctl apply-config\n"
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}
