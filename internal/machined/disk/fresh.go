package disk

import (
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/layout"
)

// MinSize is the least that has room for every partition, with 2 MiB for the tables.
const MinSize = 2*mib + layout.EFISize + 2*layout.SlotSize + metaSize + stateSize + minEtcdSize + minDataSize

// Extent is where a partition lies.
type Extent struct {
	Number       int
	ID           uuid.UUID
	Start, Bytes int64
}

// Table is what a disk's partition table says.
type Table struct {
	// Names lists all partitions, in the table's order.
	Names []string
	// Ours means that it has Keelson's partitions, and Unfinished that they have never booted.
	Ours, Unfinished bool
	// State is zero before the first boot.
	EFI, RootA, State Extent
}

// ReadTable fails for a disk that has no GPT.
func ReadTable(dev gpt.Device) (Table, error) {
	table, err := gpt.Read(dev)
	if err != nil {
		return Table{}, err
	}
	extent := func(name string) Extent {
		i := indexOf(table, name)
		if i < 0 {
			return Extent{}
		}
		p, sector := table.Partitions()[i], int64(dev.GetSectorSize())
		return Extent{Number: i + 1, ID: p.PartGUID, Start: int64(p.FirstLBA) * sector, Bytes: int64(p.LastLBA-p.FirstLBA+1) * sector}
	}
	t := Table{EFI: extent(layout.PartitionEFI), RootA: extent(layout.PartitionRootA), State: extent(layout.PartitionState)}
	for _, p := range table.Partitions() {
		if p != nil {
			t.Names = append(t.Names, p.Name)
		}
	}
	// Other systems use these names too.
	if t.EFI.Bytes == layout.EFISize && t.RootA.Bytes == layout.SlotSize && extent(layout.PartitionRootB).Bytes == layout.SlotSize {
		t.Ours, t.Unfinished = true, table.Partitions()[t.RootA.Number-1].Flags&blankFlag != 0
	}
	return t, nil
}

// NewTable gives a disk the partitions of a disk image, whatever it had. They
// count as unfinished until MarkFinished, or until a node boots from them.
func NewTable(dev gpt.Device, rootHash string) (Table, error) {
	id, err := slotID(rootHash)
	if err != nil {
		return Table{}, err
	}
	table, err := gpt.New(dev)
	if err != nil {
		return Table{}, err
	}
	root := uuid.MustParse(layout.RootType)
	_, _, efiErr := table.AllocatePartition(layout.EFISize, layout.PartitionEFI, uuid.MustParse(layout.EFIType))
	_, _, aErr := table.AllocatePartition(layout.SlotSize, layout.PartitionRootA, root, func(o *gpt.PartitionOptions) { o.UniqueGUID, o.Flags = id, blankFlag })
	_, _, bErr := table.AllocatePartition(layout.SlotSize, layout.PartitionRootB, root)
	if err = errors.Join(efiErr, aErr, bErr); err == nil {
		err = table.Write()
	}
	if err != nil {
		return Table{}, fmt.Errorf("writing the partition table: %w", err)
	}
	return ReadTable(dev)
}

// MarkFinished ends what NewTable began.
func MarkFinished(dev gpt.Device) error {
	_, err := markFormatted(dev, layout.PartitionRootA)
	return err
}
