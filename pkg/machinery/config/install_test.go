package config

import "testing"

func TestDiskSize(t *testing.T) {
	for text, want := range map[DiskSize]uint64{
		"480GB": 480e9, "1.92 TB": 1920e9, "10GiB": 10 << 30, "512MiB": 512 << 20, "": 0, "480": 0, "480G": 0, "-1GB": 0, "1e3GB": 0,
	} {
		if got := text.Bytes(); got != want {
			t.Errorf("%q is %d; want %d", text, got, want)
		}
	}
}
