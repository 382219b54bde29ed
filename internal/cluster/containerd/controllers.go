package containerd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	startPoll = 50 * time.Millisecond
	// programPoll is for a runtime that a pod is about to install.
	programPoll = 5 * time.Second
	// importTimeout allows for emulation, and for a sync of a busy disk.
	importTimeout = 2 * time.Minute
)

// SystemImage holds the digest of layout.SystemImage, once pods can start from it.
var SystemImage = graph.Kind[string]{Name: "systemimages", Awaited: "the system image in containerd"}

// Controllers returns the controllers of containerd, the system image and the pods' end.
func Controllers(p platform.Platform) []graph.Controller {
	return []graph.Controller{daemon(p, layout.DataDir), systemImage(Socket, layout.SystemImageFile), pods(Socket)}
}

func daemon(p platform.Platform, dataDir string) graph.Controller {
	return graph.Controller{
		Name:    resources.Containerd,
		Inputs:  graph.Kinds{resources.Config, resources.Settings, resources.Refused, resources.Volume, resources.Modules, resources.Service, podsEnded},
		Outputs: graph.Kinds{resources.ServiceSpec},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			if run, err := node.Wanted(tx); err != nil {
				return err
			} else if !run {
				// Pods would outlive containerd, with nothing left to end them.
				if _, err := podsEnded.Need(tx); err != nil {
					return err
				}
				resources.ServiceSpec.SetID(tx, resources.Containerd, resources.Spec{Off: true})
				return nil
			}
			if err := prepare(tx, p, dataDir); err != nil {
				return err
			}
			settings, _ := resources.Settings.Get(tx)
			s, err := adjust(spec(p), settings.Spec.Containerd)
			if err == nil {
				s, err = forPulls(tx, s)
			}
			if err != nil {
				return err
			}
			resources.ServiceSpec.SetID(tx, resources.Containerd, s)
			if err = needPrograms(settings.Spec.Containerd.Runtimes); err != nil {
				tx.After(programPoll)
			}
			return err
		},
		Stop:     func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, resources.Containerd) },
		Outlasts: []string{podsController},
	}
}

func prepare(tx *graph.Tx, p platform.Platform, dataDir string) error {
	if _, err := resources.Volume.NeedID(tx, layout.PartitionData); err != nil {
		return err
	}
	// containerd tests for overlayfs once, as it starts.
	if _, err := resources.Modules.Need(tx); err != nil && p.Hardware {
		return err
	}
	// /etc/cni and /opt are links to these, and containerd cannot make a link's target.
	return errors.Join(
		os.MkdirAll(filepath.Join(dataDir, "lib/keelson/etc-cni/net.d"), 0o755),
		os.MkdirAll(filepath.Join(dataDir, "opt/cni/bin"), 0o755),
	)
}

func systemImage(socket, file string) graph.Controller {
	// checked is the process in which the image was last found whole.
	var checked int
	return graph.Controller{
		Name:    "system-image",
		Inputs:  graph.Kinds{resources.Settings, resources.Refused, resources.Service},
		Outputs: graph.Kinds{SystemImage},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			if run, err := node.Wanted(tx); !run {
				checked = 0
				SystemImage.Delete(tx)
				return err
			}
			status, _ := resources.Service.GetID(tx, resources.Containerd)
			if !status.Healthy || status.PID == checked {
				// The service's own wait says why it is not healthy.
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, importTimeout)
			defer cancel()
			conn, err := connect(socket)
			if err != nil {
				return err
			}
			defer conn.close()
			// A kubelet exits if it meets a CRI that is still recovering its pods.
			if !conn.criReady(ctx) {
				tx.After(startPoll)
				return wait.For("containerd to recover its containers")
			}
			digest, err := ensureSystemImage(ctx, conn.Client, file)
			if err != nil {
				return fmt.Errorf("cannot import the system image: %w", err)
			}
			checked = status.PID
			SystemImage.Set(tx, digest.String())
			return nil
		},
	}
}
