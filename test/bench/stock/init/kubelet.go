package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	unitsAddress = "127.0.0.1:9346"
	// restartPause is that of the kubelet's unit in Kubernetes' packages.
	restartPause = 10 * time.Second
)

// systemctl knows what kubeadm asks of it.
func systemctl(args []string) int {
	switch line := strings.Join(args, " "); line {
	case "daemon-reload", "status kubelet", "is-enabled kubelet":
		return 0
	case "start kubelet", "restart kubelet", "stop kubelet":
		answer, err := http.Post("http://"+unitsAddress+"/"+args[0], "", nil)
		if err == nil {
			err = answer.Body.Close()
		}
		if err == nil {
			return 0
		}
		fmt.Println(err)
	default:
		fmt.Println("Unit could not be found.")
	}
	return 1
}

// kubelet is the one unit.
type kubelet struct {
	mu      sync.Mutex
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (k *kubelet) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stop != nil {
		k.stop()
		k.running.Wait()
	}
	if r.URL.Path == "/stop" {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	k.stop = stop
	k.running.Go(func() {
		for ctx.Err() == nil {
			log.Println("the kubelet has ended:", runKubelet(ctx))
			select {
			case <-ctx.Done():
			case <-time.After(restartPause):
			}
		}
	})
}

func runKubelet(ctx context.Context) error {
	variable, err := os.ReadFile("/var/lib/kubelet/kubeadm-flags.env")
	if err != nil {
		return err
	}
	_, flags, ok := strings.Cut(string(variable), "=")
	if !ok {
		return errors.New("kubeadm has written no flags")
	}
	cmd := command("kubelet", append([]string{
		"--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf", "--kubeconfig=/etc/kubernetes/kubelet.conf",
		"--config=/var/lib/kubelet/config.yaml",
	}, strings.Fields(strings.Trim(flags, "\"\n"))...)...)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	return cmd.Wait()
}
