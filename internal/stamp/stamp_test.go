package stamp

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestFormat1(t *testing.T) {
	const golden = `{"keelsonStamp":1,"claimCode":"0400-0000-0000-0000-0000-0000","links":{"lan":{"match":{"driver":"igb"},"addresses":["192.0.2.11/24"]}}}`
	s, err := Decode([]byte(golden))
	if err != nil || s.ClaimCode[0] != 1 || s.Links["lan"].Addresses[0].Bits() != 24 {
		t.Fatalf("got %+v, %v", s, err)
	}
	if data, err := s.Encode(); err != nil || len(data) != Size || strings.TrimSpace(string(data)) != golden {
		t.Errorf("got %.200s, %v", data, err)
	}
	// A newer osctl has to find its place in an older image.
	if got := strings.TrimRight(string(Unfilled()), " "); got != `{"keelsonStamp":1}` {
		t.Errorf("the unfilled stamp is %s", got)
	}
}

func TestRefusals(t *testing.T) {
	for text, words := range map[string]string{"": "damaged", "{}": "damaged", `{"keelsonStamp":1,"claimCode":"x"}`: "damaged", `{"keelsonStamp":2,"links":1}`: "format 2"} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gives %v; want %q", text, err, words)
		}
	}
	if _, err := (Stamp{Links: config.Links{strings.Repeat("x", Size): {}}}).Encode(); err == nil {
		t.Error("a stamp that is too large was encoded")
	}
}
