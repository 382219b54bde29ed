package disk

import (
	"encoding/hex"
	"fmt"

	"github.com/google/uuid"
	"github.com/siderolabs/go-blockdevice/v2/block"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"
)

// NameSlot gives a root partition the UUID by which init finds the root with that
// hash. The disk may be in use: the kernel is not told, as init reads the table itself.
func NameSlot(disk, slot, rootHash string) error {
	return With(disk, func(dev gpt.Device) error { return nameSlot(dev, slot, rootHash) }, block.OpenForWrite())
}

func slotID(rootHash string) (id uuid.UUID, err error) {
	hash, err := hex.DecodeString(rootHash)
	if err != nil || copy(id[:], hash) != len(id) {
		return id, fmt.Errorf("%q is not a root hash", rootHash)
	}
	return id, nil
}

func nameSlot(dev gpt.Device, slot, rootHash string) error {
	id, err := slotID(rootHash)
	if err != nil {
		return err
	}
	_, err = editTable(dev, func(table *gpt.Table) (bool, error) {
		i := indexOf(table, slot)
		if i < 0 {
			return false, fmt.Errorf("the disk has no %s partition", slot)
		}
		p := table.Partitions()[i]
		changed := p.PartGUID != id
		p.PartGUID = id
		return changed, nil
	})
	return err
}
