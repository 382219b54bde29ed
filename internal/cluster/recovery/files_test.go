package recovery

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheFolderKeepsTheNewestAndNoDraft(t *testing.T) {
	f := folder(filepath.Join(t.TempDir(), "backups"))
	var names []string
	for i, cluster := range []string{"other", "ours", "ours", "ours"} {
		draft, err := f.draft()
		must(t, err)
		made := backup.Stored{ClusterID: cluster, Time: noon.Add(time.Duration(i) * time.Hour), Node: "cp1"}
		_, err = draft.WriteString(made.Name())
		must(t, errors.Join(err, f.keep(draft, made, config.Backup{Keep: new(2)}), draft.Close()))
		names = append(names, made.Name())
	}
	draft, err := f.draft()
	must(t, errors.Join(err, draft.Close()))
	if got := f.list(); len(got) != 3 {
		t.Errorf("it lists %v", got)
	}
	for i, name := range append(names, "incomplete", "../backups/"+names[3]) {
		var got strings.Builder
		if err := f.copy(name, &got); (err == nil && got.String() == name) != slices.Contains([]int{0, 2, 3}, i) {
			t.Errorf("%s: got %q, %v", name, &got, err)
		}
	}
}

func TestASnapshotHasToBeTheOneThatWasVerified(t *testing.T) {
	path, sum := filepath.Join(t.TempDir(), "new", "db"), sha256.Sum256([]byte("whole"))
	if err := receive(path, sum[:], strings.NewReader("another, and longer")); err == nil {
		t.Error("another snapshot is taken")
	}
	must(t, receive(path, sum[:], strings.NewReader("whole")))
	if got, err := os.ReadFile(path); string(got) != "whole" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestHoldouts(t *testing.T) {
	dir, encode := t.TempDir(), func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	for pod, has := range map[string][2]string{"current": {"new", "old CA, new CA"}, "token": {"old", "new CA"}, "ca": {"new", "old CA"}} {
		token := encode(fmt.Sprintf(`{"kid":%q}`, has[0])) + "." + encode(fmt.Sprintf(`{"kubernetes.io":{"namespace":"ns","pod":{"name":%q}}}`, pod)) + ".c2ln"
		volume := filepath.Join(dir, pod)
		must(t, errors.Join(os.Mkdir(volume, 0o700), os.WriteFile(volume+"/token", []byte(token), 0o600), os.WriteFile(volume+"/ca.crt", []byte(has[1]), 0o600)))
	}
	must(t, os.Mkdir(dir+"/starting", 0o700))
	for request, want := range map[[2]string]string{{"new CA", ""}: "ns/ca", {"", "new"}: "ns/token", {"new CA", "new"}: "ns/ca ns/token"} {
		if got, err := holdouts(dir+"/*", request[0], request[1]); strings.Join(got, " ") != want || err != nil {
			t.Errorf("%q: got %q, %v", request, got, err)
		}
	}
}
