package boot

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// BlockSize is the size of the root's data blocks and hash blocks.
const BlockSize = 4096

const (
	// hashSize is that of SHA-256. Importing it would link the crypto packages into init.
	hashSize = 32

	hashParameter   = "keelson.roothash"
	blocksParameter = "keelson.rootblocks"
)

// Root identifies a root image: Blocks blocks of erofs, a dm-verity superblock,
// and an unsalted SHA-256 tree whose top is Hash.
type Root struct {
	Hash   [hashSize]byte
	Blocks uint32
}

// Cmdline returns the kernel parameters that ParseRoot reads.
func (r Root) Cmdline() string {
	return fmt.Sprintf("%s=%x %s=%d", hashParameter, r.Hash, blocksParameter, r.Blocks)
}

// PartitionUUID returns the GPT UUID of the partition that holds the root: the
// first half of the hash, as in the Discoverable Partitions Specification. So
// one UKI boots from either slot.
func (r Root) PartitionUUID() string {
	h := r.Hash
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

// ParseRoot reads a kernel command line. As in the kernel, the last value counts.
func ParseRoot(cmdline string) (Root, error) {
	var hashText, blocksText string
	for field := range strings.FieldsSeq(cmdline) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case hashParameter:
			hashText = value
		case blocksParameter:
			blocksText = value
		}
	}
	const advice = "boot the image's own UKI, with its command line unchanged"
	hash, err := hex.DecodeString(hashText)
	if err != nil || len(hash) != hashSize {
		return Root{}, fmt.Errorf("kernel parameter %s=%q is not a SHA-256 hash; %s", hashParameter, hashText, advice)
	}
	blocks, err := strconv.ParseUint(blocksText, 10, 32)
	if err != nil || blocks == 0 {
		return Root{}, fmt.Errorf("kernel parameter %s=%q is not a number of blocks; %s", blocksParameter, blocksText, advice)
	}
	return Root{Hash: [hashSize]byte(hash), Blocks: uint32(blocks)}, nil
}
