package deploy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/deploy/object"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	releaseGroup, releaseKind = "helm.sh", "release"
	// hooksLabel keeps skipHooks for when the chart is no longer declared.
	hooksLabel         = "keelson/hooks"
	defaultHookTimeout = 5 * time.Minute
	// maxHistory is how many revisions of a release stay in etcd, each with the whole chart.
	maxHistory = 5
)

// releaseRef lets the ledger list a release among the objects.
func releaseRef(name, namespace string) object.Ref {
	return object.Ref{Group: releaseGroup, Kind: releaseKind, Namespace: cmp.Or(namespace, metav1.NamespaceDefault), Name: name}
}

func isRelease(ref object.Ref) bool { return ref.Is(releaseGroup, releaseKind) }

// releaseOf returns a Ref without a name for an object that is of no release.
func releaseOf(o metav1.Object) object.Ref {
	return releaseRef(o.GetAnnotations()["meta.helm.sh/release-name"], o.GetAnnotations()["meta.helm.sh/release-namespace"])
}

// release is one release, as Helm has stored it.
type release struct {
	object.Ref
	helm *action.Configuration
	// last is nil if there is no such release.
	last *releasev1.Release
	// installed is set if any revision ever succeeded.
	installed bool
}

func (p *pass) openRelease(ctx context.Context, ref object.Ref) (*release, error) {
	// Helm resets what it knows of kinds as it goes, so each release has its own.
	own, err := connect(ctx, p.deployer.config)
	if err != nil {
		return nil, err
	}
	r := &release{Ref: ref, helm: action.NewConfiguration()}
	if err := r.helm.Init(inNamespace{own, ref.Namespace}, ref.Namespace, "secret"); err != nil {
		return nil, err
	}
	if client, ok := r.helm.KubeClient.(*kube.Client); ok {
		r.helm.KubeClient = sparing{client, p, ref}
	}
	r.helm.Releases.MaxHistory = maxHistory
	history, err := r.helm.Releases.History(ref.Name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, err
	}
	for _, stored := range history {
		if revision, ok := stored.(*releasev1.Release); ok {
			r.installed = r.installed || revision.Info.Status == common.StatusDeployed || revision.Info.Status == common.StatusSuperseded
			if r.last == nil || revision.Version > r.last.Version {
				r.last = revision
			}
		}
	}
	r.installed = r.installed && r.last.Info.Status != common.StatusUninstalled
	return r, nil
}

func (p *pass) applyChart(ctx context.Context, name string) error {
	declared := p.job.Deploy.Charts[name]
	ref := releaseRef(name, declared.Namespace)
	if p.isDone(ref) {
		return nil
	}
	r, err := p.openRelease(ctx, ref)
	if err == nil && (!declared.Once || !r.installed) {
		err = p.bringUp(ctx, r, declared)
	}
	p.locked(func() {
		if delete(p.uninstalled, name); err == nil {
			p.done[ref] = true
		} else if r == nil || !r.installed {
			p.uninstalled[name] = true
		}
	})
	if err != nil && p.job.NoCNI && strings.Contains(err.Error(), "pre-install") {
		return worded{text: "a hook's pod cannot start before there is a pod network, so a chart that brings one may need skipHooks: " + err.Error()}
	}
	return err
}

// bringUp fetches nothing for a release that is as declared. Its description says what it
// was made from, and so changes when someone upgrades it or rolls it back by hand.
func (p *pass) bringUp(ctx context.Context, r *release, declared document.Chart) error {
	text, err := p.expand(declared.Values)
	if err != nil {
		return err
	}
	origin := fmt.Appendf(nil, "%q %q %q %q %t %s", declared.Archive.SHA256, declared.Repository, declared.Chart.Chart, declared.Version, declared.SkipHooks, text)
	description := fmt.Sprintf("From the cluster file (%.8x)", sha256.Sum256(origin))
	if r.last != nil && r.last.Info.Status == common.StatusDeployed && r.last.Info.Description == description {
		return nil
	}
	values := map[string]any{}
	if len(text) > 0 {
		if err := json.Unmarshal(text, &values); err != nil {
			return err
		}
	}
	chart, err := p.loadChart(ctx, declared)
	if err != nil {
		return err
	}
	if err := cmp.Or(p.ensureNamespace(ctx, r.Namespace), r.unlock()); err != nil {
		return err
	}
	slog.Info("installing", "release", r.Name, "namespace", r.Namespace, "chart", chart.Name(), "version", chart.Metadata.Version)
	timeout := cmp.Or(time.Duration(declared.HookTimeout), defaultHookTimeout)
	labels := map[string]string{hooksLabel: strconv.FormatBool(!declared.SkipHooks)}
	// Neither waits for pods: there may be no node that can run one until the chart is in.
	if r.installed {
		u := action.NewUpgrade(r.helm)
		u.Namespace, u.Description, u.Timeout, u.DisableHooks, u.WaitStrategy = r.Namespace, description, timeout, declared.SkipHooks, kube.HookOnlyStrategy
		u.ServerSideApply, u.ForceConflicts, u.TakeOwnership, u.DisableOpenAPIValidation = "true", true, true, true
		u.ResetValues, u.MaxHistory, u.Labels = true, maxHistory, labels
		_, err = u.RunWithContext(ctx, r.Name, chart, values)
		return err
	}
	i := action.NewInstall(r.helm)
	i.Namespace, i.Description, i.Timeout, i.DisableHooks, i.WaitStrategy = r.Namespace, description, timeout, declared.SkipHooks, kube.HookOnlyStrategy
	i.ForceConflicts, i.TakeOwnership, i.DisableOpenAPIValidation = true, true, true
	i.ReleaseName, i.Replace, i.Labels = r.Name, true, labels
	_, err = i.RunWithContext(ctx, chart, values)
	return err
}

func (p *pass) loadChart(ctx context.Context, declared document.Chart) (chart *chartv2.Chart, err error) {
	archive := declared.Archive.Gzip
	if archive == nil {
		if archive, err = fetch(ctx, p.job.Registries, declared.Chart); err != nil {
			return nil, err
		}
	}
	if chart, err = loader.LoadArchive(bytes.NewReader(archive)); err != nil {
		return nil, worded{text: "Helm cannot read it: " + err.Error()}
	}
	if chart.Metadata.Type == "library" {
		return nil, errors.New("it is a library, which cannot be installed")
	}
	for _, needed := range chart.Metadata.Dependencies {
		if !slices.ContainsFunc(chart.Dependencies(), func(c *chartv2.Chart) bool { return c.Name() == needed.Name }) {
			return nil, fmt.Errorf("its charts folder lacks %s; run helm dependency build, and apply it again", needed.Name)
		}
	}
	return chart, nil
}

// unlock marks a revision that never came to an end as failed. Helm would take it for
// one that is under way for ever, but only the holder of the Lease works on releases.
func (r *release) unlock() error {
	if r.last == nil || !r.last.Info.Status.IsPending() && r.last.Info.Status != common.StatusUninstalling {
		return nil
	}
	slog.Info("taking up a release that was cut short", "release", r.Name, "status", r.last.Info.Status)
	r.last.SetStatus(common.StatusFailed, "Cut short")
	return r.helm.Releases.Update(r.last)
}

func (p *pass) uninstall(ctx context.Context, ref object.Ref) error {
	r, err := p.openRelease(ctx, ref)
	if err != nil || r.last == nil {
		return err
	}
	u := action.NewUninstall(r.helm)
	u.Timeout, u.WaitStrategy, u.DeletionPropagation = defaultHookTimeout, kube.HookOnlyStrategy, "background"
	u.DisableHooks = !r.installed || r.last.Labels[hooksLabel] == "false"
	_, err = u.Run(ref.Name)
	return err
}
