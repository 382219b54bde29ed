package etcd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	// A restore makes the revision jump past any that a watcher may have seen. Epochs
	// follow the clock, so a jump in proportion also passes those of earlier restores.
	leastJump    = 1_000_000_000
	jumpPerEpoch = 1_000_000
)

func token(cluster resources.ClusterIdentity) string {
	return fmt.Sprintf("%s-%d", cluster.ID, cluster.Epoch)
}

// Database returns the file that holds a seat's keys, wherever its folder is by now.
func (s Seat) Database() string {
	dir := s.Dir()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		dir = filepath.Join(asideDir, s.Folder)
	}
	return filepath.Join(dir, "member", "snap", "db")
}

// Restore makes the node the only member of cluster, from a snapshot or a database
// of the given epoch. It reads no log.
func Restore(ctx context.Context, db string, dataEpoch uint64, node string, cluster resources.ClusterIdentity) (Seat, error) {
	seat := Seat{Folder: fmt.Sprintf("restored-%d", cluster.Epoch), Founder: true, Restored: true, InitialCluster: node + "=" + PeerURL(node)}
	if err := os.RemoveAll(seat.Dir()); err != nil {
		return Seat{}, err
	}
	jump := max(leastJump, (cluster.Epoch-min(dataEpoch, cluster.Epoch))*jumpPerEpoch)
	_, err := dataTool(ctx, "-db", db, "-data-dir", seat.Dir(), "-name", node, "-peer-url", PeerURL(node),
		"-token", token(cluster), "-bump", strconv.FormatUint(jump, 10))
	if err == nil {
		err = filepath.WalkDir(seat.Dir(), func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chown(path, resources.UserEtcd, resources.UserEtcd), atomicfile.SyncDir(path))
		})
	}
	if err != nil {
		return Seat{}, errors.Join(err, os.RemoveAll(seat.Dir()))
	}
	return seat, atomicfile.SyncDir(layout.EtcdDir)
}

// StoredRevision checks a database that no member has open, and returns its revision.
func StoredRevision(ctx context.Context, db string) (int64, error) {
	out, err := dataTool(ctx, "-db", db)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(out), 10, 64)
}

func dataTool(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, layout.Kube, append([]string{"etcd-data"}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		first, _, _ := strings.Cut(string(exit.Stderr), "\n")
		err = errors.New(first)
	}
	return string(out), err
}

// RunningRevision reads the member's metrics, which it serves even while it refuses every client.
func RunningRevision(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, healthURL+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), "etcd_debugging_mvcc_current_revision "); ok {
			revision, err := strconv.ParseFloat(value, 64)
			return int64(revision), err
		}
	}
	return 0, errors.New("etcd does not report its revision")
}
