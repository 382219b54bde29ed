package command_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	execv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func someonesKey(name string) secrets.Key {
	seed := sha256.Sum256([]byte(name))
	return secrets.Key{Private: ed25519.NewKeyFromSeed(seed[:])}
}

func (l *lab) admit(name, role string) secrets.Key {
	l.t.Helper()
	key := someonesKey(name)
	contains(l.t, l.ok("access", "add", name, "--role", role, "--key", key.Public()), name+" has the role "+role+" on all nodes")
	return key
}

func (l *lab) wantRole(node, name string, want config.Access) {
	l.t.Helper()
	if got := l.config(node).Trust.People[name].Role; got != want {
		l.t.Fatalf("%s gives %s the role %q, want %q", node, name, got, want)
	}
}

// signAs has a node hold its next settings, and from an admin its next secrets, under someone's signature.
func (l *lab) signAs(node string, key secrets.Key, admin bool) {
	l.t.Helper()
	held := *l.config(node)
	held.Settings.Generation++
	held.Secrets.Generation++
	var update document.Bundle
	var err error
	update.Settings, err = document.Sign(held.Settings, key.Private)
	if l.must(err); admin {
		update.Secrets, err = document.Sign(held.Secrets, key.Private)
		l.must(err)
	}
	next, _, err := document.Accept(l.config(node), update)
	l.must(err)
	l.do(func() { l.machines[node].config = next })
}

func TestAccessChangesOnePersonAndNothingElse(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.do(func() { l.firewalled = []string{"w1"} })
	old := l.file()
	l.admit("bob", "reader")
	// An old checkout with an unfinished edit knows nothing of bob.
	l.write("cluster.yaml", old)
	l.setDefaults("{labels: {draft: 'yes'}}")
	l.admit("ada", "operator")
	for _, node := range []string{"cp1", "w1"} {
		l.wantRole(node, "ada", config.AccessOperator)
		l.wantRole(node, "bob", config.AccessReader)
		if held := l.config(node); held.Settings.Generation != 1 || held.Secrets.Generation != 1 {
			t.Errorf("%s has settings %d and secrets %d", node, held.Settings.Generation, held.Secrets.Generation)
		}
	}
	l.edit("  people:\n", "  people:\n    eve: {role: reader, key: "+someonesKey("eve").Public()+"}\n")
	rows := strings.Split(l.ok("access", "list"), "\n")
	for i, want := range []string{"NODES", "all", "all", "all (not in the file)", "none (not applied)"} {
		if !strings.HasSuffix(rows[i], "  "+want) {
			t.Errorf("%q does not end in %q", rows[i], want)
		}
	}
}

func TestARevocationNamesTheNodesThatMissIt(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.signAs("cp1", l.admit("ci", "signer"), false)
	l.machines["w1"].stop()
	contains(t, l.fails("access", "revoke", "ci"), "it keeps the settings that ci had signed", "The access of ci has NOT changed on w1.")
	l.wantRole("cp1", "ci", "")
	l.wantRole("w1", "ci", config.AccessSigner)

	l.machines["w1"].start()
	contains(t, l.ok("access", "list"), "w1 (not in the file)")
	if out := l.ok("access", "revoke", "ci"); out != "ci is revoked on all nodes.\n" {
		t.Errorf("got %q", out)
	}
	l.wantRole("w1", "ci", "")
	contains(t, l.fails("access", "revoke", "ci"), `nobody named "ci" has access`)
	l.events()
	l.ok("apply-config")
	l.wantEvents()
}

func TestAnAdminComesAndGoes(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	ada := l.admit("ada", "admin")
	wantOpens := func(want error) {
		t.Helper()
		file, err := os.ReadFile(filepath.Join(l.project.Dir(), project.SecretsFileName))
		l.must(err)
		for what, sealed := range map[string][]byte{"the file": file, "the copy for backups": l.config("cp1").Secrets.Sealed} {
			if _, err := secrets.Open(sealed, ada.Private); !errors.Is(err, want) {
				t.Fatalf("ada opens %s: %v, want %v", what, err, want)
			}
		}
	}
	wantOpens(nil)
	l.signAs("cp1", ada, true)
	// The node's secrets have to go with the roles that it has, and not with these.
	l.edit("roles: [worker]", "roles: [etcd]")
	contains(t, l.ok("access", "add", "ada", "--role", "reader"), "ada was an admin", "Next: osctl rotate all")
	l.wantRole("w1", "ada", config.AccessReader)
	wantOpens(secrets.ErrNotRecipient)
	l.edit("roles: [etcd]", "roles: [worker]")
	l.events()
	l.ok("apply-config")
	l.wantEvents()

	l.ok("access", "add", "ada", "--role", "admin")
	before := l.config("cp1").Trust
	contains(t, l.ok("access", "revoke", "ada", "--rotate"), "ada is revoked on all nodes", "Rotated all")
	if after := l.config("cp1").Trust; after.KubernetesCA == before.KubernetesCA || slices.Equal(after.MachineCAs, before.MachineCAs) {
		t.Error("the CAs are the same")
	}
	wantOpens(secrets.ErrNotRecipient)
}

func TestRevokingEndsTheRotationOfThatPersonsKey(t *testing.T) {
	l := readyLab(t, "cp1")
	ada := l.admit("ada", "admin")
	p, err := project.Open(l.project.File)
	l.must(err)
	s, err := p.Secrets()
	l.must(err)
	s, err = s.Begin(secrets.Rotation{What: []secrets.Subject{secrets.SigningKey}, Person: "ada", OldKey: ada.Public(), NewKey: someonesKey("next").Public()})
	l.must(err)
	_, err = p.EnterPhase(s)
	l.must(err)
	l.ok("apply-config")
	l.wantRole("cp1", "ada+", config.AccessAdmin)

	l.ok("access", "revoke", "ada")
	l.ok("rotate", "signing-key")
	if people := l.config("cp1").Trust.People; len(people) != 1 {
		t.Errorf("the node trusts %v", people)
	}
}

// These machines have no access service, as the releases before it.
func TestAnAdminsPluginWorksWithOlderNodesWhileOneAnswers(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	l.machines["cp1"].stop()
	first := l.ok("kubeconfig", "credential")
	var credential execv1.ExecCredential
	l.must(json.Unmarshal([]byte(first), &credential))
	if left := time.Until(credential.Status.ExpirationTimestamp.Time); left > 8*time.Minute || left < 0 || credential.Status.ClientKeyData == "" {
		t.Errorf("the credential has %s left: %s", left, first)
	}
	l.machines["cp2"].stop()
	if l.ok("kubeconfig", "credential") != first {
		t.Error("the credential was not kept")
	}
	if kubeconfig := l.ok("kubeconfig"); strings.Contains(kubeconfig, "OSCTL_IDENTITY") {
		t.Errorf("the kubeconfig holds the person's key:\n%s", kubeconfig)
	}
	contains(t, l.fails("kubeconfig", "credential"), "no control plane gave a certificate", "cp1: no answer", "cp2: no answer")
}

func TestFetchCopiesTheNewestBackup(t *testing.T) {
	l := readyLab(t, "cp1")
	_, name, _ := strings.Cut(strings.TrimSpace(l.ok("backup", "create")), ":")
	dir := t.TempDir()
	copied, err := os.ReadFile(strings.TrimSpace(l.ok("backup", "fetch", "--to", dir)))
	l.must(err)
	l.do(func() {
		if !bytes.Equal(copied, l.machines["cp1"].backups[name]) {
			t.Errorf("the copy differs from %s", name)
		}
	})
	contains(t, l.start("backup", "fetch", "--to", dir).exits(cli.ExitFailure).stderr.String(), "never overwritten")
}

func TestARevocationNamesANodeThatTheFileLacks(t *testing.T) {
	l := readyLab(t, "cp1")
	l.admit("ada", "reader")
	l.do(func() { l.joined["w9"] = l.joined["cp1"] })
	contains(t, l.fails("access", "revoke", "ada"), "w9: in the cluster, but not in", "has NOT changed on w9")
	l.wantRole("cp1", "ada", "")
}

func TestAFileFromBeforeARevocationRotatesNothing(t *testing.T) {
	l := readyLab(t, "cp1")
	l.admit("ada", "admin")
	old := l.file()
	l.ok("access", "revoke", "ada")
	l.write("cluster.yaml", old)
	contains(t, l.fails("rotate", "all"), "gives ada access that a node does not")
	l.wantRole("cp1", "ada", "")
}

func TestAnAdminComesWithoutTheFilesNewBucket(t *testing.T) {
	l := readyLab(t, "cp1")
	l.edit("\nnodes:", "\nbackup: {s3: {endpoint: 'https://s3.invalid', bucket: backups}}\nnodes:")
	l.admit("ada", "admin")
	if held := l.config("cp1"); held.Secrets.Generation != 2 || held.Settings.Backup.S3.Bucket != "" {
		t.Errorf("cp1 has secrets %d, and the bucket %q", held.Secrets.Generation, held.Settings.Backup.S3.Bucket)
	}

	next := l.config("cp1").Settings
	next.Generation, next.Backup.S3 = next.Generation+1, config.S3{Endpoint: "https://s3.invalid", Bucket: "backups"}
	signed, err := document.Sign(next, someonesKey("ada").Private)
	l.must(err)
	if _, _, err := document.Accept(l.config("cp1"), document.Bundle{Settings: signed}); !errors.Is(err, document.ErrSecrets) {
		t.Errorf("a bucket without credentials: %v", err)
	}
}
