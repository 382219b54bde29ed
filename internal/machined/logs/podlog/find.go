package podlog

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Root is where the kubelet has the logs written.
const Root = "/var/log/pods"

// The errors of a name that picks no log, or several.
var (
	ErrNotFound  = errors.New("no such log")
	ErrAmbiguous = errors.New("the pod has several containers")
)

// Name is a container of a pod.
type Name struct{ Namespace, Pod, Container string }

func (n Name) String() string {
	return strings.TrimSuffix(n.Namespace+"/"+n.Pod+"/"+n.Container, "/")
}

// Run is the log of a container from one start to its exit.
type Run struct {
	Name
	// Path is the file that is written to.
	Path string

	number int
	// pod tells the pods apart that have had one name, by when a container last started or rotated in them.
	pod time.Time
}

// Runs lists the logs under root whose names match, oldest first for each name. An empty part of the name matches all.
func Runs(root string, want Name) (runs []Run) {
	// Pods come and go meanwhile, and a folder that cannot be read has no logs to offer.
	pods, _ := os.ReadDir(root)
	for _, pod := range pods {
		parts := strings.Split(pod.Name(), "_")
		if len(parts) != 3 || cmp.Or(want.Namespace, parts[0]) != parts[0] || cmp.Or(want.Pod, parts[1]) != parts[1] {
			continue
		}
		containers, _ := os.ReadDir(filepath.Join(root, pod.Name()))
		for _, container := range containers {
			info, err := container.Info()
			if err == nil && cmp.Or(want.Container, container.Name()) == container.Name() {
				name := Name{parts[0], parts[1], container.Name()}
				runs = append(runs, runsIn(filepath.Join(root, pod.Name(), container.Name()), Run{Name: name, pod: info.ModTime()})...)
			}
		}
	}
	slices.SortFunc(runs, func(a, b Run) int {
		return cmp.Or(cmp.Compare(a.String(), b.String()), a.pod.Compare(b.pod), cmp.Compare(a.number, b.number))
	})
	return runs
}

func runsIn(dir string, run Run) (runs []Run) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		// A run counts even in the moment of rotation, when it has only older files.
		stem, _, isLog := strings.Cut(file.Name(), ".log")
		number, err := strconv.Atoi(stem)
		run.Path, run.number = filepath.Join(dir, stem+".log"), number
		if isLog && err == nil && !slices.Contains(runs, run) {
			runs = append(runs, run)
		}
	}
	return runs
}

// find returns the runs of one container. The name may leave that out if the pod has only one.
func find(root string, want Name) ([]Run, error) {
	var containers []string
	runs := Runs(root, Name{Namespace: want.Namespace, Pod: want.Pod})
	for _, run := range runs {
		containers = append(containers, run.Container)
	}
	containers = slices.Compact(containers)
	switch {
	case len(runs) == 0 || want.Namespace == "" || want.Pod == "":
		return nil, fmt.Errorf("%w: no pod %s/%s has left one; list the containers with: osctl containers", ErrNotFound, want.Namespace, want.Pod)
	case want.Container == "" && len(containers) > 1:
		return nil, fmt.Errorf("%w: %s; add one to the name, as in %s/%s", ErrAmbiguous, strings.Join(containers, ", "), want, containers[0])
	case want.Container != "" && !slices.Contains(containers, want.Container):
		return nil, fmt.Errorf("%w: %s; the pod has %s", ErrNotFound, want, strings.Join(containers, ", "))
	}
	return slices.DeleteFunc(runs, func(run Run) bool { return run.Container != cmp.Or(want.Container, containers[0]) }), nil
}

// rotated lists the run's older files, oldest first.
func (r Run) rotated() (paths []string) {
	files, _ := os.ReadDir(filepath.Dir(r.Path))
	for _, file := range files {
		path := filepath.Join(filepath.Dir(r.Path), file.Name())
		// While the kubelet compresses a file there is a ".tmp", and then for a moment both forms.
		if strings.HasPrefix(path, r.Path+".") && !strings.HasSuffix(path, ".tmp") && !slices.Contains(paths, strings.TrimSuffix(path, ".gz")) {
			paths = append(paths, path)
		}
	}
	return paths
}
