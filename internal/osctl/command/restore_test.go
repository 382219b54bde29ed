package command_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/backup/s3/s3test"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func (l *lab) read(name string) string {
	l.t.Helper()
	data, err := os.ReadFile(filepath.Join(l.project.Dir(), name))
	l.must(err)
	return string(data)
}

func (l *lab) lose(names ...string) {
	for _, name := range names {
		l.must(os.Remove(filepath.Join(l.project.Dir(), name)))
	}
}

func (l *lab) backUp() string {
	return strings.TrimSpace(l.ok("backup", "create", "--to", l.t.TempDir()))
}

func (l *lab) config(name string) (cfg *document.Config) {
	l.do(func() { cfg = l.machines[name].config })
	return cfg
}

// destroy leaves every machine blank.
func (l *lab) destroy() {
	for _, m := range l.machines {
		m.cycle(m.wipe)
	}
	l.do(func() { l.founded, l.data = false, clusterData{key: "lost"} })
}

func (l *lab) wantEvent(event string, times int) {
	l.t.Helper()
	if got := l.events(); strings.Count(strings.Join(got, "\n"), event) != times {
		l.t.Fatalf("the machines saw %q, want %q %d times", got, event, times)
	}
}

// cutAfter interrupts a command once the machines have changed so often, and returns its exit code.
// A request that was in flight at the last cut may be among the changes, so the cut can come at any point.
func (l *lab) cutAfter(changes int, args ...string) int {
	unlock := l.machines["cp1"].lock()
	i := l.start(args...)
	l.onChange = func() {
		if changes--; changes == 0 {
			i.interrupt()
		}
	}
	unlock()
	code := <-i.exit
	l.do(func() { l.onChange = nil })
	if l.t.Logf("\n%s%s", &i.stderr, &i.stdout); code != cli.ExitOK {
		contains(l.t, i.stderr.String(), errInterrupted.Error())
	}
	return code
}

func TestBackupsAreMadeListedAndVerified(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "w1")
	contains(t, l.fails("backup", "verify"), "there is no backup yet")
	contains(t, l.ok("backup", "list", "-o", "json"), `"backups": []`)
	contains(t, l.ok("backup", "create"), "cp1:c1/20300101T010000Z-cp1.backup")
	contains(t, l.ok("backup", "create", "-n", "cp2", "-o", "json"), `"cp2:c1/20300101T020000Z-cp2.backup"`)
	contains(t, l.ok("backup", "list"), "LOCATION 2030-01-01T02:00:00Z cp2", "2030-01-01T01:00:00Z cp1")
	contains(t, l.ok("backup", "verify"), "cp2:c1/20300101T020000Z-cp2.backup is whole: cluster lab", "3 nodes")
	contains(t, l.fails("backup", "verify", "cp1:c1/20300101T020000Z-cp2.backup"), "cp1: the node has no such backup")

	dir := t.TempDir()
	file := filepath.Join(dir, "lab.backup")
	l.ok("backup", "create", "--to", file)
	contains(t, l.fails("backup", "create", "--to", file), "never overwritten")
	contains(t, l.fails("backup", "create", "--to", dir+"/no/such"), "cannot write to the folder")
	contains(t, l.ok("backup", "verify", file, "-o", "json"), `"time": "2030-01-01T03:00:00Z"`)
	if entries, err := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}

func TestOnlyEtcdNodesGetTheBucketAndItsCredentials(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	place := s3test.Start(t).Place
	l.edit("\nnodes:", fmt.Sprintf("\nbackup: {s3: {endpoint: %q, bucket: %s, prefix: lab, ca: %q}}\nnodes:", place.Endpoint, place.Bucket, place.CA))
	contains(t, l.fails("apply-config"), "run: osctl backup credentials")
	l.ok("backup", "credentials")
	l.ok("apply-config")
	l.wantEvents("apply cp1")
	if server, worker := l.config("cp1").Secrets, l.config("w1").Secrets; server.S3.AccessKey != s3test.AccessKey || worker.S3.AccessKey != "" || worker.Sealed != nil {
		t.Errorf("the server has %+v, and the worker %+v", server.S3, worker.S3)
	}
	contains(t, l.ok("backup", "list"), "LOCATION")
	location := strings.TrimSpace(l.ok("backup", "create", "--to", "s3://backups/lab"))
	contains(t, l.ok("backup", "verify"), location+" is whole")

	l.edit("\nbackup:", "\nx-backup:")
	contains(t, l.fails("apply-config", "--mode", "staged"), "the bucket's credentials are taken from the node")
}

func TestALostClusterComesBackFromItsBucketAtOtherAddresses(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "w1")
	l.setDefaults("{labels: {zone: a}}")
	l.ok("apply-config")
	store := s3test.Start(t)
	bucket := []string{"--s3-endpoint", store.Place.Endpoint, "--s3-ca", l.write("ca.pem", store.Place.CA)}
	for range 2 {
		l.ok(append([]string{"backup", "create", "--to", "s3://backups/lab"}, bucket...)...)
	}
	sealed, before := l.read("secrets.age"), l.config("cp1")
	l.destroy()
	l.lose("cluster.yaml", "secrets.age")
	l.do(func() { l.machines["cp1"].address, l.machines["cp2"].address = "10.5.0.12", "10.5.0.32" })

	store.Set("lab/c2/20310101T000000Z-cp1.backup", []byte("another cluster's"))
	contains(t, l.fails(append([]string{"restore", "--from", "s3://backups/lab"}, bucket...)...), "holds backups of 2 clusters")
	contains(t, l.ok(append([]string{"restore", "--from", "s3://backups/lab/c1", "--at", "cp1=10.5.0.12,cp2=10.5.0.32"}, bucket...)...),
		"Wrote "+l.project.File, "restored from s3://backups/lab/c1/20300101T020000Z-cp1.backup")
	l.wantEvent("seed cp1", 1)
	contains(t, l.file(), "cp2: address: 10.5.0.32", "zone: a")
	after := l.config("cp1")
	if l.read("secrets.age") != sealed || after.Trust.KubernetesCA != before.Trust.KubernetesCA || after.Trust.ClusterID != "c1" ||
		after.Settings.Generation != before.Settings.Generation+1 || after.Settings.Founder != "" {
		t.Errorf("cp1 has %+v and %+v", after.Trust, after.Settings)
	}
	l.ok("apply-config")
	l.wantEvents()
}

func TestARestoreOntoOtherNodesBeginsWithTheFiles(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	file := l.backUp()
	l.destroy()
	l.lose("cluster.yaml", "secrets.age")
	contains(t, l.ok("restore", "--from", file, "--files-only"), "No node was changed")
	l.wantEvents()
	text, err := config.RemoveNode([]byte(l.file()), "cp1")
	l.must(err)
	l.write("cluster.yaml", string(text))
	l.ok("restore", "--from", file)
	l.wantEvents("apply cp2", "seed cp2")
}

func TestABadBackupChangesNothing(t *testing.T) {
	l := readyLab(t, "cp1")
	file := l.backUp()
	whole, err := os.ReadFile(file)
	l.must(err)
	altered := slices.Clone(whole)
	altered[len(altered)/2]++
	for content, want := range map[string]string{string(whole[:len(whole)-1]): "cut short", string(altered): "altered", l.file(): "not a backup"} {
		contains(t, l.fails("restore", "--yes", "--from", l.write("bad", content)), want)
	}
	contains(t, l.fails("restore", "--yes", "--from", "nowhere"), "there is no file nowhere")
	contains(t, l.fails("restore", "--from", file), "goes back to the backup of 2030-01-01T01:00:00Z", "not confirmed")

	l.edit("10.43.0.0/16", "10.99.0.0/16")
	contains(t, l.fails("restore", "--yes", "--from", file), "network.serviceCIDR")

	other, err := project.Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: l.project.Cluster.Nodes})
	l.must(errors.Join(err, os.Rename(other.File, l.project.File)))
	contains(t, l.fails("restore", "--yes", "--from", file), "of another cluster")
	l.lose("secrets.age")
	contains(t, l.fails("restore", "--yes", "--from", file), "of another cluster")
	l.wantEvents()
}

func TestABackupWithCopiedSecretsIsAForgery(t *testing.T) {
	l := readyLab(t, "cp1")
	// The forger has made a cluster of their own, with our trust ID, our public key and our secrets.age.
	theirs, err := project.Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: l.project.Cluster.Nodes})
	l.must(err)
	s, err := theirs.Secrets()
	l.must(err)
	s.TrustID, theirs.Cluster.Trust.ID = l.project.Cluster.Trust.ID, l.project.Cluster.Trust.ID
	data, err := theirs.Bundle("cp1")
	l.must(err)
	bundle, err := document.ParseBundle(data)
	l.must(err)
	forger, err := document.Open(bundle)
	l.must(err)
	forger.Secrets.Sealed = l.config("cp1").Secrets.Sealed
	l.do(func() { _, data, err = recoverer{m: &machine{lab: l, name: "cp1", config: forger}}.write() })
	l.must(err)
	contains(t, l.fails("restore", "--yes", "--from", l.write("forged", string(data))), "altered")
	l.wantEvents()
}

func TestARestoreThatIsCutAnywhereGoesOnToTheEnd(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	file := l.backUp()
	// There are two configs and a seed.
	for changes := 1; changes <= 3; changes++ {
		l.destroy()
		l.lose("cluster.yaml", "secrets.age")
		if code := l.cutAfter(changes, "restore", "--from", file); code != cli.ExitFailure {
			t.Fatalf("exit code %d after %d changes", code, changes)
		}
		contains(t, l.ok("restore", "--from", file, "--yes"), "is restored")
		l.do(func() {
			if epoch := l.machines["w1"].config.Trust.Epoch; l.data.key != "key1" || l.data.epoch != epoch {
				t.Errorf("after %d changes: %+v, and w1 is at epoch %d", changes, l.data, epoch)
			}
		})
	}
}

func TestASeedThatIsRefusedEndsTheRestoreInTheNodesWords(t *testing.T) {
	l := readyLab(t, "cp1")
	file := l.backUp()
	l.do(func() { l.refusal = "the ETCD partition is too small" })
	contains(t, l.fails("restore", "--from", file, "--yes"), "cp1: the ETCD partition is too small")
}

func TestTheSurvivorThatIsFurthestAheadIsSeeded(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	contains(t, l.ok("restore", "--from", "survivor"), "etcd has a quorum")
	l.wantEvents()

	l.machines["cp3"].stop()
	l.do(func() { l.data.noQuorum, l.machines["cp1"].revision, l.machines["cp2"].revision = true, 7, 9 })
	i := l.start("restore", "--from", "survivor", "--yes").exits(cli.ExitOK)
	contains(t, i.stderr.String(), "cp2 is furthest ahead: revision 9", "even if their data is newer: cp3")
	contains(t, i.stdout.String(), "from the data of cp2", "osctl remove cp3")
	l.wantEvent("seed cp2", 1)

	l.machines["cp3"].start()
	l.ok("apply-config")
	if got, want := l.config("cp3").Trust, l.config("cp2").Trust; got.Epoch != want.Epoch || got.ClusterID != "c1" {
		t.Errorf("the member that came back has %+v", got)
	}
}

func TestAnOlderBackupBringsNoDroppedKeyBack(t *testing.T) {
	l := readyLab(t, "cp1")
	old, oldCluster, oldSecrets := l.backUp(), l.file(), l.read("secrets.age")
	l.ok("rotate", "all")
	rotated, fresh, cluster := l.config("cp1"), l.backUp(), l.file()
	l.events()

	for _, lost := range [][]string{nil, {"cluster.yaml"}} {
		l.lose(lost...)
		l.ok("restore", "--from", old, "--yes")
		l.wantEvent("forget CAs", 1)
		now := l.config("cp1")
		keys := now.Secrets.ControlPlane.EncryptionKeys
		l.do(func() {
			if len(keys) != 1 || l.data.key != keys[0].Name || l.data.key == "key1" {
				t.Errorf("the Secrets are under %s, and the node has %d keys", l.data.key, len(keys))
			}
		})
		if now.Trust.KubernetesCA != rotated.Trust.KubernetesCA || fmt.Sprint(now.Trust.People, now.Trust.MachineCAs) != fmt.Sprint(rotated.Trust.People, rotated.Trust.MachineCAs) {
			t.Errorf("without %v the node trusts %+v", lost, now.Trust)
		}
	}

	l.write("cluster.yaml", cluster)
	l.lose("secrets.age")
	contains(t, l.fails("restore", "--from", old, "--yes"), "it was rotated in between")
	l.write("cluster.yaml", oldCluster)
	l.write("secrets.age", oldSecrets)
	contains(t, l.fails("restore", "--from", fresh, "--yes"), "older than the backup")
	contains(t, l.fails("restore", "--from", old, "--yes"), "no key in trust.machineCAs vouches for it")
	l.wantEvents()
}
