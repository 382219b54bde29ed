// Package figures turns the benchmark's samples into medians, a table and a chart.
package figures

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The names in bench.json.
const (
	FirstPod           = "first_pod_seconds"
	HA                 = "ha_seconds"
	ControlPlaneMemory = "control_plane_mib"
	WorkerMemory       = "worker_mib"
	IdleCPU            = "idle_cpu_cores"
	PodStart           = "pod_start_p99_seconds"
	// Ready has the floor as its baseline: a bare etcd and apiserver.
	Ready = "ready_seconds"
)

type figure struct {
	name, title, unit string
	decimals          int
	// target is the highest share of the baseline that Keelson should take.
	target float64
}

var all = []figure{
	{FirstPod, "Blank node to a running pod", "s", 1, 0.5},
	{HA, "Three blank nodes to three Ready voters", "s", 1, 0.4},
	{ControlPlaneMemory, "Memory of an idle node with all roles", "MiB", 0, 0.7},
	{WorkerMemory, "Memory of an idle worker", "MiB", 0, 0.7},
	{IdleCPU, "CPU of an idle node with all roles", "cores", 3, 0.8},
	{PodStart, "Starting 50 pods, 99th percentile", "s", 1, 1},
	{Ready, "Blank node to Ready, against the floor", "s", 1, 1.5},
}

func (f figure) number(value float64) string { return strconv.FormatFloat(value, 'f', f.decimals, 64) }

func (f figure) text(value float64) string { return f.number(value) + " " + f.unit }

// Side is one of the two systems.
type Side string

// The sides.
const (
	Keelson  Side = "keelson"
	Baseline Side = "baseline"
)

// Pair has something of each side.
type Pair[T any] struct {
	Keelson  T `json:"keelson"`
	Baseline T `json:"baseline"`
}

// Samples holds every measurement, by the figure's name.
type Samples map[string]Pair[[]float64]

// Add takes one more.
func (s Samples) Add(name string, side Side, value float64) {
	pair := s[name]
	if side == Keelson {
		pair.Keelson = append(pair.Keelson, value)
	} else {
		pair.Baseline = append(pair.Baseline, value)
	}
	s[name] = pair
}

// medians leaves out a figure that lacks a side.
func (s Samples) medians() map[string]Pair[float64] {
	medians := map[string]Pair[float64]{}
	for name, pair := range s {
		if len(pair.Keelson) > 0 && len(pair.Baseline) > 0 {
			medians[name] = Pair[float64]{median(pair.Keelson), median(pair.Baseline)}
		}
	}
	return medians
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s Samples) table() string {
	var text strings.Builder
	text.WriteString("| Figure | Keelson | Baseline | Share | Target | Runs |\n|---|---|---|---|---|---|\n")
	medians := s.medians()
	for _, f := range all {
		middle, ok := medians[f.name]
		if !ok {
			continue
		}
		cell := func(values []float64) string {
			return fmt.Sprintf("%s (%s to %s)", f.text(median(values)), f.number(slices.Min(values)), f.number(slices.Max(values)))
		}
		pair, share, verdict := s[f.name], middle.Keelson/middle.Baseline, ""
		if share > f.target {
			verdict = ", **missed**"
		}
		fmt.Fprintf(&text, "| %s | %s | %s | %.2f | %.1f%s | %d |\n",
			f.title, cell(pair.Keelson), cell(pair.Baseline), share, f.target, verdict, min(len(pair.Keelson), len(pair.Baseline)))
	}
	return text.String()
}

// Write brings bench.json, bench-samples.json and bench.svg in dir up to date, and returns the
// table. Figures that fresh lacks keep their earlier samples, so parts can be run one by one.
func Write(dir string, fresh Samples) (table string, err error) {
	samples, samplesFile := Samples{}, filepath.Join(dir, "bench-samples.json")
	earlier, err := os.ReadFile(samplesFile)
	if err == nil {
		err = json.Unmarshal(earlier, &samples)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s: %w; remove it", samplesFile, err)
	}
	maps.Copy(samples, fresh)
	return samples.table(), errors.Join(
		writeJSON(samplesFile, samples),
		writeJSON(filepath.Join(dir, "bench.json"), samples.medians()),
		os.WriteFile(filepath.Join(dir, "bench.svg"), chart(samples.medians()), 0o644))
}

func writeJSON[T any](file string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(data, '\n'), 0o644)
}
