package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/vishvananda/netlink"
)

const seaweedPort = "8333"

// seaweedFS is an S3 server in a network namespace with nothing but loopback, as
// it opens a dozen ports and can report to its makers.
type seaweedFS struct {
	netns string
	log   lockedBuffer
}

// startSeaweedFS returns before the server answers, and kills it when the test ends.
func startSeaweedFS(t T, accessKey, secretKey string) *seaweedFS {
	t.Helper()
	dir := tempDir(t)
	program, err := os.Open(madeBy(t, "seaweedfs", "tools", "seaweedfs", "bin", "weed"))
	must(t, err)
	defer func() { _ = program.Close() }()
	must(t, os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil,
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "List", "Write"]}]}`,
		accessKey, secretKey), 0o600))

	s := new(seaweedFS)
	// Its sockets have fixed names in /tmp, so its folder takes that place, and may then hide the program's path.
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `mount --bind . /tmp && exec /proc/self/fd/3 "$@"`, "weed", "-logtostderr", "server",
		"-dir", "/tmp", "-ip", "127.0.0.1", "-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout", "1s",
		"-master.volumeSizeLimitMB", "1024", "-volume.max", "32", "-volume.minFreeSpace", "0",
		"-s3", "-s3.port", seaweedPort, "-s3.config", "/tmp/s3.json")
	cmd.Dir, cmd.Env, cmd.ExtraFiles = dir, []string{"HOME=/tmp", "PATH=" + os.Getenv("PATH")}, []*os.File{program}
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // A killed command reports failure.
		if t.Failed() {
			t.Logf("$ weed server\n%s", tail(s.log.String(), diagnosisLines))
		}
	})
	s.netns = fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid)
	must(t, inNetns(s.netns, func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	}))
	return s
}

func (s *seaweedFS) dial(ctx context.Context) (conn net.Conn, err error) {
	err = inNetns(s.netns, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+seaweedPort)
		return err
	})
	return conn, err
}
