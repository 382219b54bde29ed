package long

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

// longestAPIPause allows for an election and a balancer's check on a busy host. All
// three apiservers restarting at once would take longer.
const longestAPIPause = 15 * time.Second

func rotateArgs(c *harness.Cluster, what string, flags ...string) []string {
	return append([]string{"rotate", what, "--timeout", c.Patience.String()}, flags...)
}

// rotateAll has steps that each go on from the one before.
func rotateAll(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes), Workers: 1})
	c.Patience = 15 * time.Minute
	c.LoadDemo()
	c.ServeOn("w1")
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "key="+keptValue)
	old, backup, oldKey := c.Credentials(), c.Backup("old-keys"), encryptedWith(c)
	c.CheckAccepted(old, harness.AllKeys, controlPlanes...)
	checkRotated := func(t *testing.T, c *harness.Cluster) {
		c.WaitVoters(controlPlanes...)
		c.WaitSecret("kept", keptValue)
		if key := encryptedWith(c); key == oldKey {
			t.Errorf("the Secret is still encrypted with %s", key)
		}
		c.CheckRefused(old, harness.AllKeys, controlPlanes...)
		c.CheckRefused(old, []string{harness.SigningKey, harness.MachineCA}, "w1")
	}

	c.Run(t, "Trust", func(t *testing.T, c *harness.Cluster) {
		rotateWhileWriting(t, c, "all", "--until", "trust")
		c.CheckAccepted(old, harness.AllKeys[1:], controlPlanes...)
	})
	// The client now takes the new kubeconfig, as its user has to.
	c.Run(t, "SwitchAndDrop", func(t *testing.T, c *harness.Cluster) {
		rotateWhileWriting(t, c, "all")
		checkRotated(t, c)
		// The name of a new Service resolves only if CoreDNS, a pod, is still let in.
		c.CheckWorkload()
		if restarts := c.WaitPod(harness.WebPod("w1")).Status.ContainerStatuses[0].RestartCount; restarts != 0 {
			t.Errorf("a pod was restarted %d times", restarts)
		}
	})
	c.Run(t, "OlderBackup", func(t *testing.T, c *harness.Cluster) {
		c.Osctl(c.RestoreArgs(backup)...)
		checkRotated(t, c)
		c.ServeOn("cp1")
		c.CheckCrossNode("cp1", "w1")
	})
}

// rotateOneByOne has steps that can each be selected alone.
func rotateOneByOne(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes)})
	c.Patience = 15 * time.Minute
	for _, kind := range harness.AllKeys {
		c.Run(t, kind, func(t *testing.T, c *harness.Cluster) {
			old := c.Credentials()
			if kind == harness.KubernetesCA {
				// The client takes the new kubeconfig in between, as its user has to.
				c.Run(t, "FirstPhase", func(t *testing.T, c *harness.Cluster) { rotateWhileWriting(t, c, kind, "--until", "trust") })
			}
			rotateWhileWriting(t, c, kind)
			checkOnlyRefused(c, old, kind, harness.AllKeys, controlPlanes...)
		})
	}
}

func rotateWhileWriting(t *testing.T, c *harness.Cluster, what string, flags ...string) {
	writer := c.StartWriter(strings.ToLower(path.Base(t.Name())))
	writer.WaitProgress()
	c.Osctl(rotateArgs(c, what, flags...)...)
	writer.WaitProgress()
	if gap := writer.Verify(); gap > longestAPIPause {
		t.Errorf("the client could not write for %v", gap)
	}
}

// encryptedWith returns the head of the Secret "kept" as etcd holds it, which names its key.
func encryptedWith(c *harness.Cluster) string {
	got, err := c.EtcdClient("cp1").Get(c.Deadline(), "/registry/secrets/default/kept")
	c.Must(err)
	var stored []byte
	for _, pair := range got.Kvs {
		stored = pair.Value
	}
	c.Must(harness.Match(encryptedHead.String(), string(stored)))
	return string(encryptedHead.Find(stored))
}

var encryptedHead = regexp.MustCompile(`^k8s:enc:secretbox:v1:[^:]+:`)

// rotateEach replaces Kubernetes' keys one kind at a time, and can have one selected alone.
func rotateEach(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	c.LoadDemo()
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "key="+keptValue)
	for _, kind := range []string{harness.KubernetesCA, harness.ServiceAccountKey, harness.EncryptionKey} {
		c.Run(t, kind, func(_ *testing.T, c *harness.Cluster) {
			old := c.Credentials()
			c.KillAtEachStep(`Rotated`, rotateArgs(c, kind)...)
			c.WaitSecret("kept", keptValue)
			checkOnlyRefused(c, old, kind, harness.AllKeys, "cp1")
		})
	}
	c.CheckWorkload()
}

// checkOnlyRefused checks that of all the kinds, a rotation has replaced one and left the others.
func checkOnlyRefused(c *harness.Cluster, old harness.Credentials, kind string, all []string, nodes ...string) {
	c.CheckRefused(old, []string{kind}, nodes...)
	c.CheckAccepted(old, slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == kind }), nodes...)
}

// rotateMembers has steps that can each be selected alone.
func rotateMembers(t *testing.T) {
	c := blankMembers(t, len(members))
	c.Apply()
	c.EtcdPut("etcd1", stateKey, "kept")
	for _, kind := range harness.EtcdKeys {
		c.Run(t, kind, func(_ *testing.T, c *harness.Cluster) {
			old := c.Credentials()
			c.KillAtEachStep(`Rotated`, rotateArgs(c, kind)...)
			checkState(c, "kept", members...)
			checkOnlyRefused(c, old, kind, harness.EtcdKeys, members...)
		})
	}
	c.Run(t, "NoDropWhileANodeIsOff", noDropWhileANodeIsOff)
	c.Run(t, "OldFilesAreRefused", oldFilesAreRefused)
}

func noDropWhileANodeIsOff(_ *testing.T, c *harness.Cluster) {
	old, kinds := c.Credentials(), []string{harness.MachineCA}
	c.Osctl(rotateArgs(c, harness.MachineCA, "--until", "renew")...)
	c.Refuses(`finish it first`, rotateArgs(c, harness.EtcdCA)...)
	c.Cut("etcd3")
	c.WaitReady("etcd1", "etcd2")
	c.Refuses(`etcd3 does not answer`, rotateArgs(c, harness.MachineCA)...)
	c.CheckAccepted(old, kinds, "etcd1", "etcd2")

	c.Osctl(rotateArgs(c, harness.MachineCA, "--force")...)
	c.CheckRefused(old, kinds, "etcd1", "etcd2")
	c.PowerOn("etcd3")
	c.Apply()
	checkState(c, "kept", members...)
	c.CheckRefused(old, kinds, "etcd3")
}

// oldFilesAreRefused is a checkout that is behind, or a commit that was reverted.
func oldFilesAreRefused(t *testing.T, c *harness.Cluster) {
	old, oldSecrets := c.Credentials(), harness.ReadFile(t, c.SecretsFile())
	backup := c.Backup("old-files")
	c.Osctl(rotateArgs(c, harness.EtcdCA)...)
	current := harness.ReadFile(t, c.SecretsFile())

	c.Must(os.WriteFile(c.SecretsFile(), oldSecrets, 0o600))
	const stale = `older than the cluster's last key rotation`
	c.Refuses(stale, "apply-config")
	// With no secrets.age at all, a restore would take the backup's.
	c.Must(os.Remove(c.SecretsFile()))
	c.Refuses(stale, c.RestoreArgs(backup)...)
	c.Must(os.WriteFile(c.SecretsFile(), current, 0o600))
	c.CheckRefused(old, []string{harness.EtcdCA}, members...)
}

// TestRotationOutlastsRollback needs QEMU, as only a real disk has an earlier image to go back to.
func TestRotationOutlastsRollback(t *testing.T) {
	first, next := harness.BuiltRelease(t).Version, harness.GoodImage(t, "v0.2.0")
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	// The rotation restarts an emulated control plane in several phases.
	c.Patience = 30 * time.Minute
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "key="+keptValue)
	old, oldKey := c.Credentials(), encryptedWith(c)
	// The harness looks for the encryption key in a node's files, which a disk image hides.
	kinds := slices.DeleteFunc(slices.Clone(harness.AllKeys), func(kind string) bool { return kind == harness.EncryptionKey })
	c.SetTrialTimeout(20 * time.Minute)
	c.Upgrade(next)
	c.CheckAccepted(old, kinds, "cp1")
	c.Osctl(rotateArgs(c, "all")...)
	c.Osctl(c.RollbackArgs()...)
	c.CheckVersion(first)
	c.WaitSecret("kept", keptValue)
	c.CheckRefused(old, kinds, "cp1")
	c.Kubectl("label", "secret", "kept", "written=again")
	if key := encryptedWith(c); key == oldKey {
		t.Errorf("the apiserver encrypts with %s again", key)
	}
}
