package disk

import (
	"strings"
	"testing"

	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/layout"
)

func TestSlotGetsTheUUIDThatInitLooksFor(t *testing.T) {
	hash := strings.Repeat("00112233445566778899aabbccddeeff", 2)
	root, err := boot.ParseRoot("keelson.rootblocks=1 keelson.roothash=" + hash)
	must(t, err)
	dev := newImage(t, layout.PartitionRootA, layout.PartitionRootB).device()
	before, err := gpt.Read(dev)
	must(t, err)
	must(t, nameSlot(dev, layout.PartitionRootB, hash))
	// Either copy of the table may be the one that is believed.
	for _, hidden := range []int64{1, 10*gib/512 - 1} {
		after, err := gpt.Read(hiddenSector{dev, hidden})
		must(t, err)
		if a, b := after.Partitions()[0], after.Partitions()[1]; *a != *before.Partitions()[0] || b.PartGUID.String() != root.PartitionUUID() {
			t.Errorf("the slots are %+v and %+v", a, b)
		}
	}
}
