package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"strconv"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/deploy/handover"
)

const (
	// name is that of the ledger, the Lease and the field manager.
	name = "keelson-deploy"
	poll = time.Second

	leaseDuration = 15 * time.Second
	leaseRenewal  = 10 * time.Second
)

// Main does the job, then waits for SIGTERM, and returns the exit code.
func Main() int {
	if len(os.Args) != 5 {
		fmt.Fprintln(os.Stderr, "Usage: kube deploy JOB REPORT ID RUN\n\nmachined writes the first file and reads the second.")
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	d, err := load(os.Args[1])
	if err != nil {
		slog.Error("cannot start", "error", err)
		return 1
	}
	run, _ := strconv.Atoi(os.Args[4])
	var last handover.Report
	err = d.follow(ctx, func(report handover.Report) error {
		if report.Job, report.Run = os.Args[3], run; reflect.DeepEqual(report, last) {
			return nil
		}
		last = report
		data, _ := json.Marshal(report) // Texts and numbers always encode.
		return atomicfile.Write(os.Args[2], data, 0o600)
	})
	if err != nil {
		slog.Error("cannot report", "error", err)
		return 1
	}
	// An exit would be taken for a crash.
	<-ctx.Done()
	return 0
}

// deployer is one control plane with its job.
type deployer struct {
	*declared
	config *rest.Config
	client kubernetes.Interface
	ledger *ledger
}

func load(file string) (*deployer, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var job handover.Job
	if err := json.Unmarshal(data, &job); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	d := new(deployer)
	if d.declared, err = declare(job); err != nil {
		return nil, err
	}
	if d.config, err = clientcmd.BuildConfigFromFlags("", job.Kubeconfig); err != nil {
		return nil, err
	}
	d.config.QPS, d.config.Burst = 100, 200
	brief := rest.CopyConfig(d.config)
	brief.Timeout = requestTimeout
	if d.client, err = kubernetes.NewForConfig(brief); err != nil {
		return nil, err
	}
	d.ledger = &ledger{maps: d.client.CoreV1().ConfigMaps(metav1.NamespaceSystem)}
	return d, nil
}

// follow reports what the ledger says until there is nothing to do, and stands for election meanwhile.
func (d *deployer) follow(ctx context.Context, tell func(handover.Report) error) error {
	var campaign sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer campaign.Wait()
	defer cancel()
	stand := sync.OnceFunc(func() { campaign.Go(func() { d.campaign(ctx) }) })
	for {
		report := d.look(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := tell(report); err != nil || report.Over {
			return err
		}
		if report.Revision > 0 {
			stand()
		}
		sleep(ctx, poll)
	}
}

func (d *deployer) look(ctx context.Context) handover.Report {
	s, err := d.ledger.update(ctx, func(s *state) error { s.offer(d.claim); return nil })
	switch {
	case err != nil && passing(err):
		return handover.Report{Outcome: handover.Outcome{Pending: []string{"an apiserver that answers"}}}
	case err != nil:
		failure := fmt.Sprintf("The manifests and charts cannot be applied: %v.", err)
		return handover.Report{Over: true, Again: time.Now().Add(longestRetry), Outcome: handover.Outcome{Tried: true, Failures: []string{failure}}}
	case !s.admits(d.claim):
		return handover.Report{Over: true, Revision: s.Revision, Digest: s.Digest, Behind: true}
	}
	return handover.Report{Over: !s.due(time.Now(), d.job.OnTrial), Again: s.Next, Revision: s.Revision, Digest: s.Digest, Outcome: s.Outcome}
}

// campaign makes a pass whenever this node is elected. The Lease names the node and
// not the process, so the only control plane never waits for its own after a power cut.
func (d *deployer) campaign(ctx context.Context) {
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name},
				Client:     d.client.CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: d.job.Node},
			},
			LeaseDuration: leaseDuration, RenewDeadline: leaseRenewal, RetryPeriod: poll, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: d.lead, OnStoppedLeading: func() {}},
		})
	}
}

func (d *deployer) lead(term context.Context) {
	for ; term.Err() == nil; sleep(term, poll) {
		if err := d.pass(term); err != nil && term.Err() == nil {
			slog.Warn("could not finish a pass", "error", err)
		}
	}
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
