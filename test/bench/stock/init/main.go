// Command init is the least of a distribution that kubeadm needs, on a machine of the
// namespace provider. It runs containerd with its images loaded, keeps the kubelet for
// kubeadm as systemd would, and starts programs for the benchmark. Under the name
// systemctl it is that program's stand-in.
package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

func main() {
	switch {
	case filepath.Base(os.Args[0]) == "systemctl":
		os.Exit(systemctl(os.Args[1:]))
	case os.Getenv(layout.PlatformEnv) != layout.PlatformNamespace:
		log.Fatal("this program runs only on a machine of the namespace provider; see: make bench")
	case os.Getpid() == 1:
		log.Fatal(reap())
	}
	if err := errors.Join(furnish(), startContainerd()); err != nil {
		log.Fatal(err)
	}
	log.Fatal(serve())
}

// reap leaves the work to a child, as waiting for any process would confuse os/exec.
func reap() error {
	child := command(layout.Init)
	if err := child.Start(); err != nil {
		return err
	}
	for {
		if pid, _ := syscall.Wait4(-1, nil, 0, nil); pid == child.Process.Pid {
			return errors.New("the machine has failed")
		}
	}
}

func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

func furnish() error {
	name, errName := os.Hostname()
	nameserver, errSeed := os.ReadFile(filepath.Join(layout.SeedDir, layout.SeedNameserver))
	err := errors.Join(errName, errSeed)
	for _, dir := range []string{layout.EtcDir, "/var/etc/kubernetes", "/var/lib/keelson/etc-cni/net.d", "/var/opt", "/var/log"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	err = errors.Join(err, os.Symlink("/run", "/var/run"))
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	for file, text := range map[string]string{
		layout.EtcDir + "/hostname":    name,
		layout.EtcDir + "/hosts":       "127.0.0.1 localhost " + name,
		layout.EtcDir + "/machine-id":  fmt.Sprintf("%x", id),
		layout.EtcDir + "/resolv.conf": "nameserver " + string(nameserver),
		// This one is the machine's own, as all of /proc/sys/net is.
		"/proc/sys/net/ipv4/ip_forward": "1",
	} {
		err = errors.Join(err, os.WriteFile(file, []byte(text+"\n"), 0o644))
	}
	return err
}

// startContainerd returns once the images are unpacked and on the disk, so that no timed step pays for them.
func startContainerd() error {
	if err := command("containerd").Start(); err != nil {
		return err
	}
	for start := time.Now(); exec.Command("ctr", "version").Run() != nil; time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			return errors.New("containerd does not answer")
		}
	}
	images, err := filepath.Glob("/usr/share/images/*.tar")
	for _, image := range append(images, layout.SystemImageFile) {
		err = errors.Join(err, command("ctr", "--namespace", "k8s.io", "images", "import", "--local", image).Run())
	}
	data, errOpen := os.Open(layout.DataDir)
	if err := errors.Join(err, errOpen); err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(data.Fd())), data.Close())
}
