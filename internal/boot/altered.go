package boot

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// watchAlteredBlocks explains each block that dm-verity refuses, for as long as
// the machine runs. The reader of such a block sees only an I/O error or SIGBUS;
// the kernel's log alone has the cause. It calls first for the first such block.
func watchAlteredBlocks(console io.Writer, part partition, first func(block string)) error {
	kmsg, err := os.Open("/dev/kmsg")
	if err != nil {
		return err
	}
	if _, err := kmsg.Seek(0, io.SeekEnd); err != nil {
		return errors.Join(err, kmsg.Close())
	}
	go reportAlteredBlocks(console, kmsg, part, first)
	return nil
}

// reportAlteredBlocks expects one record from each read of kmsg.
func reportAlteredBlocks(console io.Writer, kmsg io.Reader, part partition, first func(block string)) {
	reported := map[string]bool{}
	record := make([]byte, 8192)
	for {
		n, err := kmsg.Read(record)
		if errors.Is(err, syscall.EPIPE) {
			continue // Records were overwritten before they were read.
		}
		if err != nil {
			say(console, "no longer watching the kernel's log: %v", err)
			return
		}
		if block, ok := alteredBlock(string(record[:n]), part.device); ok && !reported[block] {
			reported[block] = true
			say(console, "verity: %s of the root file system on %s has been altered or damaged. "+
				"Its content is refused and will not run. Write the image to the disk again.", block, part)
			if len(reported) == 1 {
				first(block)
			}
		}
	}
}

// alteredBlock returns "data block 7" or "metadata block 7" if the record is
// the kernel's complaint about that block of device.
func alteredBlock(record, device string) (string, bool) {
	header, text, _ := strings.Cut(record, ";")
	priority, _, _ := strings.Cut(header, ",")
	// Only the kernel can log with facility 0, so a pod cannot raise the alarm.
	if n, err := strconv.ParseUint(priority, 10, 32); err != nil || n>>3 != 0 {
		return "", false
	}
	text, ok := strings.CutPrefix(text, "device-mapper: verity: "+device+": ")
	if !ok {
		return "", false
	}
	block, _, ok := strings.Cut(text, " is corrupted")
	return block, ok
}
