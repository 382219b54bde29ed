package provision

// What machines can boot from, besides a disk image.
const (
	BootISO  = "iso"
	BootUSB  = "usb"
	BootPXE  = "pxe"
	BootHTTP = "http"
)

// The devices besides virtio's.
const (
	BusNVMe   = "nvme"
	BusSATA   = "sata"
	NICe1000e = "e1000e"
)

// Where a machine has its medium in the boot order.
const (
	MediumLast  = "last"
	MediumFirst = "first"
	MediumNone  = "none"
)

// Hardware is what a cluster's QEMU machines have. Zero is virtio, and one disk with the image on it.
type Hardware struct {
	Boot         string `json:"boot,omitempty"`
	DiskBus      string `json:"diskBus,omitempty"`
	LargeSectors bool   `json:"largeSectors,omitempty"`
	ExtraDisks   int    `json:"extraDisks,omitempty"`
	SecureBoot   bool   `json:"secureBoot,omitempty"`
	TPM          bool   `json:"tpm,omitempty"`
	NICModel     string `json:"nicModel,omitempty"`
}

// FromNetwork reports whether the gateway has to serve the medium.
func (h Hardware) FromNetwork() bool { return h.Boot == BootPXE || h.Boot == BootHTTP }

// Media returns the folder of the stamped ISO. No machine can have its name.
func (d Dir) Media() string { return d.Machines("_media") }
