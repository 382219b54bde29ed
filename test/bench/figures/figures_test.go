package figures

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestPartsAddUpToOneReport(t *testing.T) {
	dir := t.TempDir()
	first := Samples{HA: {[]float64{99}, []float64{99}}, WorkerMemory: {[]float64{90, 70}, []float64{100, 100}}}
	second := Samples{}
	for _, seconds := range []float64{30, 10, 11} {
		second.Add(HA, Keelson, seconds)
		second.Add(HA, Baseline, 4*seconds)
	}
	second.Add(PodStart, Keelson, 1)
	if _, err := Write(dir, first); err != nil {
		t.Fatal(err)
	}
	table, err := Write(dir, second)
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{
		"| 11.0 s (10.0 to 30.0) | 44.0 s (40.0 to 120.0) | 0.25 | 0.4 | 3 |",
		"| 80 MiB (70 to 90) | 100 MiB (100 to 100) | 0.80 | 0.7, **missed** | 2 |",
	} {
		if !strings.Contains(table, row) {
			t.Errorf("the table lacks %q:\n%s", row, table)
		}
	}

	var got map[string]map[string]float64
	data, _ := os.ReadFile(filepath.Join(dir, "bench.json"))
	want := map[string]map[string]float64{"ha_seconds": {"keelson": 11, "baseline": 44}, "worker_mib": {"keelson": 80, "baseline": 100}}
	if err := json.Unmarshal(data, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("bench.json is %s (%v)", data, err)
	}

	var picture struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	data, _ = os.ReadFile(filepath.Join(dir, "bench.svg"))
	if err := xml.Unmarshal(data, &picture); err != nil || len(picture.Bars) != 5 || picture.Bars[1].Width != "120" || picture.Bars[2].Width != "480" {
		t.Errorf("bench.svg is %s (%v)", data, err)
	}
}
