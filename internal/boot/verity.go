package boot

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapperRequest is an ioctl's header followed by a table of one target.
type mapperRequest struct {
	header unix.DmIoctl
	target unix.DmTargetSpec
	params [256]byte
}

// verityTable leaves dm-verity in its default mode, in which a read of an
// altered block fails and the rest of the root stays usable. The tree starts one
// block after the data, behind its superblock.
func verityTable(root Root, device string) string {
	return fmt.Sprintf("1 %[1]s %[1]s %[2]d %[2]d %d %d sha256 %x -",
		device, BlockSize, root.Blocks, uint64(root.Blocks)+1, root.Hash)
}

// openVerity returns a device that reads part and checks each block against root.
func openVerity(root Root, part partition) (device string, err error) {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, control.Close()) }()

	var create, load, resume mapperRequest
	if err := create.send(control, unix.DM_DEV_CREATE); err != nil {
		return "", fmt.Errorf("create the device: %w", err)
	}
	load.header.Flags = unix.DM_READONLY_FLAG
	load.header.Target_count = 1
	load.target.Length = uint64(root.Blocks) * (BlockSize / 512)
	copy(load.target.Target_type[:], "verity")
	copy(load.params[:], verityTable(root, part.device))
	if err := load.send(control, unix.DM_TABLE_LOAD); err != nil {
		return "", fmt.Errorf("load the table: %w", err)
	}
	// Without DM_SUSPEND_FLAG this request resumes, which activates the table.
	if err := resume.send(control, unix.DM_DEV_SUSPEND); err != nil {
		return "", fmt.Errorf("activate the table: %w", err)
	}
	return fmt.Sprintf("/dev/dm-%d", unix.Minor(create.header.Dev)), nil
}

func (r *mapperRequest) send(control *os.File, command uintptr) error {
	r.header.Version = [3]uint32{unix.DM_VERSION_MAJOR, 0, 0}
	r.header.Data_size = uint32(unsafe.Sizeof(*r))
	r.header.Data_start = uint32(unsafe.Offsetof(r.target))
	copy(r.header.Name[:], "root")
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), command, uintptr(unsafe.Pointer(r))); errno != 0 {
		return errno
	}
	return nil
}
