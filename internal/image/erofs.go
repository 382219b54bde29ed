package image

import (
	"encoding/hex"
	"fmt"
	"os"
	"strconv"

	"github.com/keelson-os/keelson/internal/boot"
)

// fixedUUID stands where the tools would put a random one. Nothing finds a root
// by it.
const fixedUUID = "6b65656c-736f-4e00-8000-726f6f746673"

// packRoot writes dir to file as erofs, followed by its dm-verity tree.
func packRoot(file, dir string) (boot.Root, error) {
	// Clusters of 64 KiB compress nearly as well as larger ones, and a page fault
	// has to read and hash a whole cluster.
	err := commands([]string{"mkfs.erofs", "--quiet", "-zlz4hc", "-C65536", "-T0", "-U" + fixedUUID, "--all-root", "-x-1", file, dir})
	if err != nil {
		return boot.Root{}, err
	}
	info, err := os.Stat(file)
	if err != nil {
		return boot.Root{}, err
	}
	root := boot.Root{Blocks: uint32(info.Size() / boot.BlockSize)}
	size := strconv.Itoa(boot.BlockSize)
	out, err := command(nil, "veritysetup", "format", "--hash=sha256", "--salt=-", "--uuid="+fixedUUID,
		"--data-block-size="+size, "--hash-block-size="+size,
		fmt.Sprint("--data-blocks=", root.Blocks), fmt.Sprint("--hash-offset=", info.Size()), file, file)
	if err != nil {
		return boot.Root{}, err
	}
	hash, err := hex.DecodeString(field(string(out), "Root hash"))
	if err != nil || len(hash) != len(root.Hash) {
		return boot.Root{}, fmt.Errorf("veritysetup printed no root hash:\n%s", out)
	}
	copy(root.Hash[:], hash)
	return root, nil
}
