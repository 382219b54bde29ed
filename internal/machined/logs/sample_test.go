package logs

import (
	"os"
	"testing"
)

func TestStoredSamplesOpen(t *testing.T) {
	const home = "testdata/v1"
	boots := (&Store{runDir: t.TempDir(), home: home}).past()
	var text string
	for _, dir := range boots {
		for _, file := range filesOf(dir, "etcd") {
			data, _ := os.ReadFile(file) // Not every log has been rotated.
			text += string(data)
		}
	}
	if want := "first\nsecond\nthird\n"; len(boots) != 2 || text != want {
		t.Errorf("the boots %v hold %q; want %q", boots, text, want)
	}
}
