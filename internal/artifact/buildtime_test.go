package artifact

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestBuildTime(t *testing.T) {
	path, built := filepath.Join(t.TempDir(), "build-time"), time.Unix(1_800_000_000, 0)
	for content, want := range map[string]int{
		string(MarshalBuildTime(built.In(time.FixedZone("", 3600)))): 2027,
		string(MarshalBuildTime(time.Unix(0, 0))):                    2025,
		"": 2025,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadBuildTime(path); got.Year() != want || (err == nil) != got.Equal(built) {
			t.Errorf("%q: got %s, %v", content, got, err)
		}
	}
}
