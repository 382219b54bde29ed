package volumes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/install"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestChoose(t *testing.T) {
	disks := []install.Disk{{Path: "/dev/a", Model: "x", Content: install.Keelson}, {Path: "/dev/b", Model: "x"}, {Path: "/dev/c", Model: "y"}}
	for want, matches := range map[string][]config.DiskMatch{
		"[v0 v1] <nil>":                          {{Model: "x"}, {Model: "y"}},
		"[v1] waiting for a disk":                {{Path: "/dev/a"}, {Model: "y"}},
		"[] waiting for volumes.v0 matches 2":    {{Model: "*"}},
		"[] waiting for the volumes [v0 v1] all": {{Model: "x"}, {Path: "/dev/b"}},
	} {
		volumes := map[string]config.Volume{}
		for i, match := range matches {
			volumes[fmt.Sprint("v", i)] = config.Volume{Disk: match}
		}
		chosen, errs := choose(volumes, disks)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(chosen)), errors.Join(errs...)); !strings.HasPrefix(got, want) {
			t.Errorf("%+v gives %s; want %s", matches, got, want)
		}
	}
}

func TestOnlyAnEmptyDiskIsFormatted(t *testing.T) {
	for _, tc := range []struct {
		content        install.Content
		volume         string
		blank          bool
		format, mounts bool
	}{
		{install.Empty, "", false, true, true},
		{install.OtherData, "other", true, true, true},
		{install.OtherData, "data", false, false, true},
		{install.OtherData, "other", false, false, false},
		{install.OtherData, "", false, false, false},
		{install.Keelson, "", false, false, false},
		{install.Medium, "", false, false, false},
		{install.Unreadable, "", false, false, false},
	} {
		if format, err := (content{install.Disk{Content: tc.content}, tc.volume, tc.blank}).judge("data"); format != tc.format || (err == nil) != tc.mounts {
			t.Errorf("%+v gives %v, %v", tc, format, err)
		}
	}
}
