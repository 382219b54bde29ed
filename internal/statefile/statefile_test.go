package statefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoad(t *testing.T) {
	file := File[string]{Path: filepath.Join(t.TempDir(), "state.json"), Version: 1}
	if value, err := file.Load(); value != "" || err != nil {
		t.Errorf("with no file: %q, %v", value, err)
	}
	if err := file.Save("kept"); err != nil {
		t.Fatal(err)
	}
	if data, _ := os.ReadFile(file.Path); string(data) != `{"version":1,"value":"kept"}` {
		t.Errorf("the format changed: %s", data)
	}
	if value, err := file.Load(); value != "kept" || err != nil {
		t.Errorf("after a save: %q, %v", value, err)
	}
	for content, want := range map[string]string{"": "damaged", "{}": "damaged", `{"version":1,"val`: "damaged", `{"version":2,"value":7}`: "format 2"} {
		if err := os.WriteFile(file.Path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := file.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
