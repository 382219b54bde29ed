package bootentry

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestNamesAreFinal(t *testing.T) {
	const image = "0123456789abcdef"
	if got := First(image + "0000"); got != "keelson-1-"+image+"-0s.efi" {
		t.Errorf("the first entry is %s", got)
	}
	for suffix, state := range map[string]State{".staged": Staged, "+1.efi": Pending, "+0-1.efi": Spent, "+0-7.efi": Spent, ".efi": Good} {
		file := File{"keelson-12-" + image + "-600s" + suffix, 1}
		if got, ok := Parse(file); !ok || got != (Entry{12, image, 10 * time.Minute, state, file}) {
			t.Errorf("%s is %+v", file.Name, got)
		}
	}
	for _, name := range []string{"", reportFile, "debian.efi", "keelson-v1.0.0.efi", "keelson-x-" + image + "-0s.efi", "keelson-1-" + image + "-0s.efi.old"} {
		if got, ok := Parse(File{name, 1}); ok {
			t.Errorf("%s is taken for %+v", name, got)
		}
	}
}

func TestReportIsWholeOrAbsent(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab \n\x00é")), 0, 20, -1)
	rapid.Check(t, func(t *rapid.T) {
		want := Report{rapid.Uint64().Draw(t, "serial"), text.Draw(t, "reason"), rapid.MapOfN(text, text, 0, 4).Draw(t, "logs")}
		encoded := want.encode()
		if got, ok := decodeReport(encoded); !ok || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v", got)
		}
		if got, ok := decodeReport(encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "length")]); ok {
			t.Fatalf("a torn report reads as %+v", got)
		}
	})
}

func TestFilesLargerThanTheWindow(t *testing.T) {
	dir, want := Dir(t.TempDir()), strings.Repeat("0123456", window/3)
	if err := dir.Create("uki", strings.NewReader(want)); err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	err := dir.Read("uki", func(r io.Reader) error {
		_, err := got.ReadFrom(r)
		return err
	})
	if err != nil || got.String() != want {
		t.Errorf("read %d of %d bytes: %v", got.Len(), len(want), err)
	}
}
