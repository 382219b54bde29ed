package disk

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/google/uuid"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/layout"
)

// blankFlag is the GPT attribute, from the bits left to each partition type, of
// a partition that we made and have not yet finished formatting, or installing.
const blankFlag = 1 << 48

var linuxFilesystem = uuid.MustParse("0fc63daf-8483-4772-8e79-3d69d8477de4")

// partition is an entry of the table.
type partition struct {
	number       int
	start, bytes uint64
	blank        bool
}

// tableLock keeps an upgrade and a disk that has grown from undoing each other's edit.
var tableLock sync.Mutex

// editTable runs edit, writes the table if edit changed it or one of its two
// copies is damaged, and returns the partitions by name.
func editTable(dev gpt.Device, edit func(*gpt.Table) (changed bool, err error)) (map[string]partition, error) {
	tableLock.Lock()
	defer tableLock.Unlock()
	staged := &stagedDevice{Device: dev}
	table, err := gpt.Read(staged)
	if err != nil {
		return nil, fmt.Errorf("reading the partition table: %w", err)
	}
	if indexOf(table, layout.PartitionRootA) < 0 {
		return nil, errors.New("the boot disk has no " + layout.PartitionRootA + " partition, so it is left alone")
	}
	_, primaryErr := gpt.Read(hiddenSector{dev, int64(dev.GetSize()/uint64(dev.GetSectorSize())) - 1})
	_, backupErr := gpt.Read(hiddenSector{dev, 1})
	changed, err := edit(table)
	if err != nil {
		return nil, err
	}
	if changed || primaryErr != nil || backupErr != nil {
		if err = table.Write(); err == nil {
			err = staged.commit(primaryErr == nil)
		}
		if err != nil {
			return nil, fmt.Errorf("writing the partition table: %w", err)
		}
	}
	sector := uint64(dev.GetSectorSize())
	partitions := map[string]partition{}
	for i, p := range slices.Backward(table.Partitions()) {
		if p != nil {
			blank := p.Flags&blankFlag != 0 && p.TypeGUID == linuxFilesystem
			partitions[p.Name] = partition{number: i + 1, start: p.FirstLBA * sector, bytes: (p.LastLBA - p.FirstLBA + 1) * sector, blank: blank}
		}
	}
	return partitions, nil
}

// complete adds the missing partitions, and grows DATA to the end of the disk.
func complete(dev gpt.Device) (map[string]partition, error) {
	return editTable(dev, func(table *gpt.Table) (bool, error) {
		var have []string
		for _, p := range table.Partitions() {
			if p != nil {
				have = append(have, p.Name)
			}
		}
		add := plan(dev.GetSize(), table.LargestContiguousAllocatable(), have)
		// An install that lost power in its last step has booted all the same. This is
		// stored with the first partitions that can hold data.
		table.Partitions()[indexOf(table, layout.PartitionRootA)].Flags &^= blankFlag
		for _, p := range add {
			// A disk may want a coarser alignment than the plan's.
			if p.name == layout.PartitionData {
				p.bytes = min(p.bytes, table.LargestContiguousAllocatable())
			}
			slog.Info("adding partition", "partition", p.name, "bytes", p.bytes)
			if _, _, err := table.AllocatePartition(p.bytes, p.name, linuxFilesystem, func(o *gpt.PartitionOptions) { o.Flags = blankFlag }); err != nil {
				return false, fmt.Errorf("adding %s: %w", p.name, err)
			}
		}
		data := indexOf(table, layout.PartitionData)
		if data < 0 {
			return len(add) > 0, nil
		}
		growth, err := table.AvailablePartitionGrowth(data)
		if err != nil || growth < mib {
			return len(add) > 0, err
		}
		slog.Info("growing partition", "partition", layout.PartitionData, "bytes", growth)
		return true, table.GrowPartition(data, growth)
	})
}

// markFormatted clears a partition's blankFlag.
func markFormatted(dev gpt.Device, name string) (map[string]partition, error) {
	return editTable(dev, func(table *gpt.Table) (bool, error) {
		i := indexOf(table, name)
		if i < 0 {
			return false, fmt.Errorf("the partition %s has gone", name)
		}
		table.Partitions()[i].Flags &^= blankFlag
		return true, nil
	})
}

func indexOf(table *gpt.Table, name string) int {
	return slices.IndexFunc(table.Partitions(), func(p *gpt.Partition) bool { return p != nil && p.Name == name })
}

// hiddenSector reads one sector as zeros, which makes gpt.Read judge the other copy of the table.
type hiddenSector struct {
	gpt.Device
	lba int64
}

func (h hiddenSector) ReadAt(p []byte, offset int64) (int, error) {
	if offset == h.lba*int64(h.GetSectorSize()) {
		clear(p)
		return len(p), nil
	}
	return h.Device.ReadAt(p, offset)
}

// stagedDevice holds back what gpt.Table.Write does. That puts no barrier between
// the table's two copies, and drops and adds again every idle partition in the kernel.
type stagedDevice struct {
	gpt.Device
	writes []stagedWrite
}

type stagedWrite struct {
	offset int64
	data   []byte
}

func (s *stagedDevice) WriteAt(p []byte, offset int64) (int, error) {
	s.writes = append(s.writes, stagedWrite{offset, slices.Clone(p)})
	return len(p), nil
}

func (*stagedDevice) Sync() error                                     { return nil }
func (*stagedDevice) GetKernelLastPartitionNum() (int, error)         { return 0, nil }
func (*stagedDevice) KernelPartitionAdd(int, uint64, uint64) error    { return nil }
func (*stagedDevice) KernelPartitionResize(int, uint64, uint64) error { return nil }
func (*stagedDevice) KernelPartitionDelete(int) error                 { return nil }

// commit overwrites the copy that was read last, so that one is whole at every moment.
func (s *stagedDevice) commit(readPrimary bool) error {
	slices.SortFunc(s.writes, func(a, b stagedWrite) int { return cmp.Compare(a.offset, b.offset) })
	if readPrimary {
		slices.Reverse(s.writes)
	}
	for _, w := range s.writes {
		if _, err := s.Device.WriteAt(w.data, w.offset); err != nil {
			return err
		}
		if err := s.Device.Sync(); err != nil {
			return err
		}
	}
	return nil
}
