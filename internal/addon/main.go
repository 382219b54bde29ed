package addon

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/internal/addon/handover"
)

// Main runs the add-ons until SIGTERM, and returns the exit code.
func Main(addons []Addon) int {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "Usage: kube addons SETTINGS REPORT\n\nmachined writes the first file and reads the second.")
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	h, err := load(addons, os.Args[1], os.Args[2])
	if err != nil {
		slog.Error("cannot start", "error", err)
		return 1
	}
	h.run(ctx)
	return 0
}

func load(addons []Addon, settingsFile, reportFile string) (*host, error) {
	data, err := os.ReadFile(settingsFile)
	if err != nil {
		return nil, err
	}
	h := &host{addons: addons, board: newBoard(reportFile, handover.Digest(data))}
	if err := json.Unmarshal(data, &h.settings); err != nil {
		return nil, fmt.Errorf("%s: %w", settingsFile, err)
	}
	files := h.settings.Kubeconfigs
	if h.node, err = connect(files.Node); err != nil || files.Cluster == "" {
		return h, err
	}
	if h.cluster, err = connect(files.Cluster); err != nil {
		return nil, err
	}
	h.admin, err = connect(files.Admin)
	return h, err
}

// connect returns a client that follows the renewals of its certificate.
func connect(kubeconfig string) (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 50, 100
	return kubernetes.NewForConfig(config)
}
