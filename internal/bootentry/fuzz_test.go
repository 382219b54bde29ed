package bootentry

import (
	"reflect"
	"strings"
	"testing"
)

// FuzzEntry reads the same text as an entry's name and as a report, the two things
// that init takes from a partition that others may have written to.
func FuzzEntry(f *testing.F) {
	for _, suffix := range []string{".staged", "+1.efi", "+0-1.efi", "+0-7.efi", ".efi", ".efi.old"} {
		f.Add("keelson-12-0123456789abcdef-600s"+suffix, int64(1))
	}
	f.Add("keelson-9223372036854775807-0123456789abcdef-4294967295s.efi", int64(0))
	f.Add(Report{3, "its root has been altered", map[string]string{"init": "one\ntwo\n"}}.encode(), int64(1))
	f.Fuzz(func(t *testing.T, text string, size int64) {
		if report, ok := decodeReport(text); ok {
			if again, ok := decodeReport(report.encode()); !ok || !reflect.DeepEqual(again, report) {
				t.Fatalf("%+v reads back as %+v", report, again)
			}
		}
		e, ok := Parse(File{text, size})
		if !ok {
			return
		}
		if e.Timeout < 0 || e.Serial+1 < e.Serial || (e.State == Empty) != (size == 0) {
			t.Fatalf("%q is %+v", text, e)
		}
		if e.State != Empty && (e.State == Staged) == strings.HasSuffix(text, ".efi") {
			t.Fatalf("the loader and init disagree on whether %q can boot", text)
		}
		// Every step of a trial renames the entry, which must remain the same one.
		for state := range suffixes {
			e.State = state
			e.File = File{e.Name(), 1}
			if again, ok := Parse(e.File); !ok || again != e {
				t.Fatalf("%+v reads back as %+v", e, again)
			}
		}
	})
}
